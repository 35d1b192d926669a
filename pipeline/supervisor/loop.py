"""Runs a graph: one fresh process per node, from warm-up to the end of the stream."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from selectors import EVENT_READ, DefaultSelector

from subframes.errors import RunError
from subframes.logs import log
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.monitoring.snapshot import snapshot
from subframes.pipeline.monitoring.stats import DropWarnings, RunStats
from subframes.pipeline.monitoring.status_server import ReloadSocket, RequestSocket
from subframes.pipeline.status import Status
from subframes.pipeline.supervisor.health import Health
from subframes.pipeline.supervisor.policy import may_begin_capture
from subframes.pipeline.supervisor.pool import WorkerPool
from subframes.pipeline.supervisor.reload import Reloader
from subframes.pipeline.supervisor.replica import State
from subframes.pipeline.supervisor.sd_notify import Notifier

_TICK_SECONDS, _BUSY_TICK_SECONDS = 0.25, 0.03
_DRAIN_SECONDS = 60.0
# `timeout` signals a process and then its group, and that is one request.
_SAME_STOP_SECONDS = 0.3


class Supervisor:
    """Starts, watches and rewires the workers. No message passes through it.

    `stop`, `reload` and `on_trigger_signal` only leave a request, so they are safe in a signal handler.
    """

    def __init__(self, graph: Graph) -> None:
        self.stats, self._notifier = RunStats(), Notifier()
        self._run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
        self._selector = DefaultSelector()
        self._pool = WorkerPool(graph, self._run, self._selector, self.stats)
        self._reloader, self._health = (
            Reloader(self._pool, self.stats.graph_problems),
            Health(self._pool, self.stats),
        )
        self._started_at = 0.0
        self._stopped_at: float | None = None
        self._wants_stop = self._wants_reload = self._wants_trigger = False
        self._may_give_up = self._wants_to_give_up = False

    def stop(self) -> None:
        """Stops the sources and drains the graph. If called again after the log has said so, it gives up."""
        self._wants_stop, self._wants_to_give_up = True, self._may_give_up
        self._pool.bell.ring()

    def reload(self) -> None:
        self._wants_reload = True
        self._pool.bell.ring()

    def on_trigger_signal(self) -> None:
        self._wants_trigger = True
        self._pool.bell.ring()

    def run(self, on_progress: Callable[[RunStats], None] = lambda stats: None) -> RunStats:
        """Returns when every node has finished. Whatever happens, no process is left."""
        pool, selector = self._pool, self._selector
        with ExitStack() as stack:
            stack.enter_context(selector)
            selector.register(pool.bell, EVENT_READ, pool.bell.clear)
            for request, answer in (("status", self._snapshot), ("trigger", pool.on_trigger_signal)):
                server = stack.enter_context(closing(RequestSocket(self._run, request)))
                selector.register(server, EVENT_READ, partial(server.answer, answer))
            self._reloads = stack.enter_context(closing(ReloadSocket(self._run, pool.bell.ring)))
            selector.register(self._reloads, EVENT_READ, self._reloads.accept)
            if pool.graph.metrics:
                self._serve_metrics(stack)
            stack.callback(pool.end_all)
            stack.callback(self._reloader.cancel, "the run has ended")
            self._loop(on_progress)
        for name, cause in pool.given_up.items():
            if not self._wants_stop or pool.graph.is_on_raw_path(name):
                raise RunError(cause)
        return self.stats

    def _serve_metrics(self, stack: ExitStack) -> None:
        from subframes.pipeline.monitoring.http_server import MetricsServer  # This slows the start.

        assert self._pool.graph.metrics
        try:
            stack.enter_context(closing(MetricsServer(self._pool.graph.metrics, self._run)))
        except RunError as error:
            if not self._pool.graph.raw_paths:
                raise
            self.stats.graph_problems["metrics"] = f"{error}; restart the graph to serve them"
            log.error("unhealthy", problem=str(error))

    def _snapshot(self) -> Status:
        pool = self._pool
        pool.count()
        self._health.check()
        if not pool.is_capturing:
            return snapshot(pool, self.stats, "starting", 0)
        state = "stopping" if self._wants_stop else "reloading" if self._reloader.is_busy else "running"
        return snapshot(pool, self.stats, state, time.monotonic() - self._started_at)

    def _loop(self, on_progress: Callable[[RunStats], None]) -> None:
        pool, warnings, last_check = self._pool, DropWarnings(self.stats), time.monotonic()
        while True:
            elapsed, last_check = time.monotonic() - last_check, time.monotonic()
            self._check_stop()
            if pool.is_capturing:
                self._serve_requests()
            # While this process was held up itself, the silence of the others proves nothing.
            pool.check(min(elapsed, 2 * _TICK_SECONDS))
            self._health.check()
            if pool.is_capturing:
                self.stats.seconds = max(0, self.stats.last_activity - self._started_at)
                warnings.check()
                on_progress(self.stats)
            elif may_begin_capture(pool):
                self._started_at = time.monotonic()
                pool.begin_capture()
                self._notifier.send(READY=1)
            if pool.has_ended:
                self._announce_stop()
                return
            self._notify()
            is_steady = pool.is_steady and not (self._wants_stop or self._reloader.is_busy)
            for key, _ in self._selector.select(_TICK_SECONDS if is_steady else _BUSY_TICK_SECONDS):
                key.data()

    def _serve_requests(self) -> None:
        pool, reloader, was_busy = self._pool, self._reloader, self._reloader.is_busy
        if self._wants_trigger:
            self._wants_trigger = False
            pool.on_trigger_signal()
        if self._wants_stop:
            return
        reloader.advance()
        if was_busy and not reloader.is_busy:
            self._notifier.send(READY=1)
        if reloader.may_begin and (self._wants_reload or self._reloads.requests):
            self._notifier.send(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
            if self._reloads.requests:
                reloader.begin(*self._reloads.requests.popleft())
            else:
                self._wants_reload = False
                reloader.begin()
        elif pool.new_offers and not reloader.is_busy and reloader.may_begin:
            reloader.take_offer(*pool.new_offers.popitem())

    def _notify(self) -> None:
        pool = self._pool
        if not self._notifier.is_due():
            return
        # This is not done for a restart, since more time also holds the watchdog off.
        if (not pool.is_capturing or self._reloader.is_busy) and (starting := pool.in_state(State.STARTING)):
            self._notifier.still_starting(f"starting {', '.join(starting)}")
        if pool.is_capturing:
            watchdog = {"WATCHDOG": 1} if pool.has_progressed() else {}
            self._notifier.send(STATUS=self.stats.summary(), **watchdog)

    def _check_stop(self) -> None:
        pool, now = self._pool, time.monotonic()
        if not self._wants_stop:
            return
        if not pool.is_capturing:
            raise KeyboardInterrupt
        if self._stopped_at is None:
            self._stopped_at = now
            self._notifier.send(STOPPING=1)
            self.stats.stopped_early = any(
                x.plan.has_an_end and not x.is_over for x in pool.replicas.values()
            )
            self._reloader.cancel("the graph is being stopped")
            pool.stop_sources()
        if now > self._stopped_at + _SAME_STOP_SECONDS:
            self._announce_stop()
        if self._wants_to_give_up or now > self._stopped_at + _DRAIN_SECONDS:
            late = set(pool.in_state(State.STARTING, State.UP, State.DOWN))
            raise RunError(f"gave up waiting for: {', '.join(sorted(late))}")

    def _announce_stop(self) -> None:
        if self._wants_stop and not self._may_give_up:
            self._may_give_up = True
            log.info("stopping; interrupt again to give up what is queued")
