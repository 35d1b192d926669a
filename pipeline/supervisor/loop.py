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
from subframes.pipeline.monitoring.stats import DropWarnings, RunStats
from subframes.pipeline.monitoring.status_server import StatusSocket
from subframes.pipeline.status import Status
from subframes.pipeline.supervisor.launcher import Launcher
from subframes.pipeline.supervisor.pool import WorkerPool
from subframes.pipeline.supervisor.reload import Reloader
from subframes.pipeline.supervisor.replica import State
from subframes.pipeline.supervisor.sd_notify import Notifier
from subframes.pipeline.transport.server import ControlServer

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
        self.stats = RunStats()
        self._notifier = Notifier()
        self._started_at = 0.0
        self._stop_requests = 0
        self._wants_reload = self._wants_trigger = False
        self._drain_deadline: float | None = None

    def stop(self) -> None:
        """Stops the sources and drains the graph; called again, gives up."""
        self._stop_requests += 1

    def reload(self) -> None:
        self._wants_reload = True

    def on_trigger_signal(self) -> None:
        self._wants_trigger = True

    def run(self, on_progress: Callable[[RunStats], None] = lambda stats: None) -> RunStats:
        """Returns when every node has finished. Whatever happens, no process is left."""
        with (
            closing(ControlServer()) as server,
            closing(Launcher()) as launcher,
            closing(StatusSocket(launcher.run)) as status,
            closing(StatusSocket(launcher.run, "trigger")) as trigger,
            _serving_metrics(self._graph, launcher.run),
        ):
            pool = WorkerPool(self._graph, server, launcher, self.stats)
            reloader = Reloader(self._graph, pool, self._read_again)
            take_snapshot = partial(self._snapshot, launcher.run, pool, reloader)
            server.when_readable(status.fileno(), partial(status.answer, take_snapshot))
            server.when_readable(trigger.fileno(), partial(trigger.answer, pool.on_trigger_signal))
            try:
                self._loop(server, pool, reloader, on_progress)
            finally:
                pool.end_all()
        return self.stats

    def _snapshot(self, run: str, pool: WorkerPool, reloader: Reloader) -> Status:
        if not pool.is_capturing:
            return snapshot(pool, self.stats, run, "starting", 0)
        state = "stopping" if self._stop_requests else "reloading" if reloader.is_busy else "running"
        return snapshot(pool, self.stats, run, state, time.monotonic() - self._started_at)

    def _loop(
        self,
        server: ControlServer,
        pool: WorkerPool,
        reloader: Reloader,
        on_progress: Callable[[RunStats], None],
    ) -> None:
        warnings = DropWarnings(self.stats)
        last_tick = 0.0
        while len(pool.in_state(State.ENDED)) < len(pool.replicas) or reloader.is_busy:
            elapsed, last_tick = time.monotonic() - last_tick, time.monotonic()
            # While this process was held up itself, the silence of the others proves nothing.
            pool.check(min(elapsed, 4 * _TICK_SECONDS), reloader.is_pending_rollback)
            self._check_stop(pool)
            if pool.is_capturing:
                self._serve_requests(pool, reloader)
                warnings.check()
                on_progress(self.stats)
            self._notify(pool, reloader)
            server.serve_until(last_tick + _TICK_SECONDS)
            if pool.is_capturing:
                self.stats.seconds = max(0, server.last_heard - self._started_at)
            elif len(pool.in_state(State.UP)) == len(pool.replicas):
                self._started_at = time.monotonic()
                pool.begin_capture()
                self._notifier.send(READY=1)

    def _serve_requests(self, pool: WorkerPool, reloader: Reloader) -> None:
        if self._wants_trigger:
            self._wants_trigger = False
            pool.on_trigger_signal()
        if reloader.is_busy:
            reloader.advance()
            if not reloader.is_busy:
                self._notifier.send(READY=1)
        elif self._wants_reload and not self._stop_requests:
            self._wants_reload = False
            self._notifier.send(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
            reloader.begin()
        elif pool.new_offers and not self._stop_requests:
            reloader.take_offer(*pool.new_offers.popitem())

    def _notify(self, pool: WorkerPool, reloader: Reloader) -> None:
        if not self._notifier.is_due():
            return
        # Not for a restart, since more time also holds the watchdog off.
        if (not pool.is_capturing or reloader.is_busy) and (starting := pool.in_state(State.STARTING)):
            self._notifier.still_starting(f"starting {', '.join(starting)}")
        if pool.is_capturing:
            self._notifier.send(
                STATUS=self.stats.summary(), **({"WATCHDOG": 1} if pool.has_progressed() else {})
            )

    def _check_stop(self, pool: WorkerPool) -> None:
        if not self._stop_requests:
            return
        if not pool.is_capturing:
            raise KeyboardInterrupt
        if self._drain_deadline is None:
            log.info("stopping; interrupt again to give up what is queued")
            self._notifier.send(STOPPING=1)
            self._drain_deadline = time.monotonic() + _DRAIN_SECONDS
            self.stats.stopped_early = any(pool.replicas[x].plan.has_an_end for x in pool.in_state(State.UP))
            pool.stop_sources()
        if self._stop_requests > 1 or time.monotonic() > self._drain_deadline:
            late = pool.in_state(State.STARTING, State.UP, State.DOWN)
            raise RunError(f"gave up waiting for: {', '.join(sorted(late))}")
