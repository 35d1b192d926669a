"""Runs a graph: one fresh process per node, from warm-up to the end of the stream."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial

from subframes.errors import RunError
from subframes.logs import log
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.monitoring.snapshot import snapshot
from subframes.pipeline.monitoring.stats import DropWarnings, Tally
from subframes.pipeline.monitoring.status_server import StatusSocket
from subframes.pipeline.status import Status
from subframes.pipeline.supervisor.launcher import Launcher
from subframes.pipeline.supervisor.pool import Crew
from subframes.pipeline.supervisor.reload import Reloader
from subframes.pipeline.supervisor.replica import State
from subframes.pipeline.supervisor.sd_notify import Notifier
from subframes.pipeline.transport.server import Switchboard

_TICK_SECONDS = 0.05
_DRAIN_SECONDS = 60.0


def _serving_metrics(graph: Graph, run: str) -> AbstractContextManager[object]:
    if not graph.metrics:
        return nullcontext()
    from subframes.pipeline.monitoring.http_server import MetricsServer  # Only now, as it slows the start.

    return closing(MetricsServer(graph.metrics, run))


class Supervisor:
    """`stop`, `reload` and `poke` only leave a request, so they are safe in a signal handler."""

    def __init__(self, graph: Graph, read_again: Callable[[], Graph] | None = None) -> None:
        self._graph, self._read_again = graph, read_again or (lambda: graph)
        self.tally = Tally()
        self._notifier = Notifier()
        self._started_at = 0.0
        self._stop_requests = 0
        self._wants_reload = self._wants_poke = False
        self._drain_deadline: float | None = None

    def stop(self) -> None:
        """Stops the sources and drains the graph; called again, gives up."""
        self._stop_requests += 1

    def reload(self) -> None:
        self._wants_reload = True

    def poke(self) -> None:
        self._wants_poke = True

    def run(self, on_progress: Callable[[Tally], None] = lambda tally: None) -> Tally:
        """Returns when every node has finished. Whatever happens, no process is left."""
        with (
            closing(Switchboard()) as switchboard,
            closing(Launcher()) as launcher,
            closing(StatusSocket(launcher.run)) as status,
            _serving_metrics(self._graph, launcher.run),
        ):
            crew = Crew(self._graph, switchboard, launcher, self.tally)
            reloader = Reloader(self._graph, crew, self._read_again)
            take_snapshot = partial(self._snapshot, launcher.run, crew, reloader)
            switchboard.when_readable(status.fileno(), partial(status.answer, take_snapshot))
            try:
                self._loop(switchboard, crew, reloader, on_progress)
            finally:
                crew.end_all()
        return self.tally

    def _snapshot(self, run: str, crew: Crew, reloader: Reloader) -> Status:
        if not crew.is_capturing:
            return snapshot(crew, self.tally, run, "starting", 0)
        state = "stopping" if self._stop_requests else "reloading" if reloader.is_busy else "running"
        return snapshot(crew, self.tally, run, state, time.monotonic() - self._started_at)

    def _loop(
        self, switchboard: Switchboard, crew: Crew, reloader: Reloader, on_progress: Callable[[Tally], None]
    ) -> None:
        warnings = DropWarnings(self.tally)
        last_tick = 0.0
        while len(crew.in_state(State.ENDED)) < len(crew.keepers) or reloader.is_busy:
            elapsed, last_tick = time.monotonic() - last_tick, time.monotonic()
            # While this process was held up itself, the silence of the others proves nothing.
            crew.check(min(elapsed, 4 * _TICK_SECONDS), reloader.is_on_trial)
            self._check_stop(crew)
            if crew.is_capturing:
                self._serve_requests(crew, reloader)
                warnings.check()
                on_progress(self.tally)
            self._notify(crew, reloader)
            switchboard.serve_until(last_tick + _TICK_SECONDS)
            if crew.is_capturing:
                self.tally.seconds = max(0, switchboard.last_heard - self._started_at)
            elif len(crew.in_state(State.UP)) == len(crew.keepers):
                self._started_at = time.monotonic()
                crew.begin_capture()
                self._notifier.send(READY=1)

    def _serve_requests(self, crew: Crew, reloader: Reloader) -> None:
        if self._wants_poke:
            self._wants_poke = False
            crew.poke()
        if reloader.is_busy:
            reloader.advance()
            if not reloader.is_busy:
                self._notifier.send(READY=1)
        elif self._wants_reload and not self._stop_requests:
            self._wants_reload = False
            self._notifier.send(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
            reloader.begin()
        elif crew.new_offers and not self._stop_requests:
            reloader.take_offer(*crew.new_offers.popitem())

    def _notify(self, crew: Crew, reloader: Reloader) -> None:
        if not self._notifier.is_due():
            return
        # Not for a restart, since more time also holds the watchdog off.
        if (not crew.is_capturing or reloader.is_busy) and (starting := crew.in_state(State.STARTING)):
            self._notifier.still_starting(f"starting {', '.join(starting)}")
        if crew.is_capturing:
            self._notifier.send(
                STATUS=self.tally.summary(), **({"WATCHDOG": 1} if crew.has_progressed() else {})
            )

    def _check_stop(self, crew: Crew) -> None:
        if not self._stop_requests:
            return
        if not crew.is_capturing:
            raise KeyboardInterrupt
        if self._drain_deadline is None:
            log.info("stopping; interrupt again to give up what is queued")
            self._notifier.send(STOPPING=1)
            self._drain_deadline = time.monotonic() + _DRAIN_SECONDS
            self.tally.stopped_early = any(crew.keepers[x].plan.has_an_end for x in crew.in_state(State.UP))
            crew.stop_sources()
        if self._stop_requests > 1 or time.monotonic() > self._drain_deadline:
            late = crew.in_state(State.STARTING, State.UP, State.DOWN)
            raise RunError(f"gave up waiting for: {', '.join(sorted(late))}")
