"""The life of one replica of a node across its processes: start, hang, death and back-off."""

from __future__ import annotations

import time
from enum import Enum, auto

from subframes.errors import InputError, RunError
from subframes.pipeline.graph.model import NodePlan
from subframes.pipeline.node import Resume
from subframes.pipeline.supervisor.worker_process import WorkerProcess

_FIRST_DELAY, _LONGEST_DELAY = 0.05, 10.0
_HEALTHY_SECONDS = 5.0
_LIVE_HANG_SECONDS, _FILE_HANG_SECONDS = 10.0, 600.0
EXIT_SECONDS = 3.0


class State(Enum):
    STARTING = auto()
    UP = auto()
    LEAVING = auto()
    """It has finished, or has been killed, but its process is not yet gone."""
    DOWN = auto()
    ENDED = auto()


class Replica:
    def __init__(self, plan: NodePlan, replica_id: str, resume: Resume | None = None) -> None:
        self.plan, self.name, self.replica_id, self.resume = plan, plan.context.name, replica_id, resume
        self.state = State.DOWN
        self.worker: WorkerProcess | None = None
        self.has_been_ready = False
        self.has_progressed = False
        """Since the watchdog was last fed."""
        self.failure: InputError | RunError | None = None
        self.failures_in_a_row = 0
        self.restart_at = 0.0
        self.offer = bytearray()
        """What a receiver has passed on so far."""
        self._longest_work = self._silence = self._changed_at = 0.0
        self._cpu_ticks = 0

    @property
    def is_over(self) -> bool:
        return self.state is State.ENDED or (self.state is State.LEAVING and not self.failure)

    def started(self, worker: WorkerProcess) -> None:
        self.worker, self.failure, self.offer = worker, None, bytearray()
        self._enter(State.STARTING)

    def ready(self) -> None:
        # Start-up includes a warm-up, and so bounds the time for a message until one has been seen.
        self._longest_work = min(self._longest_work or 60, (time.monotonic() - self._changed_at) / 3)
        self.has_been_ready = True
        self._enter(State.UP)

    def heard(self, work_seconds: float = 0) -> None:
        self._silence, self.has_progressed = 0, self.state is State.UP
        self._longest_work = max(self._longest_work, work_seconds)

    def finished(self) -> None:
        self._enter(State.LEAVING)

    def kill(self) -> None:
        """Kills it, through no fault of its own."""
        if self.worker and self.state is not State.LEAVING:
            self.worker.kill()
            self.finished()

    def fail(self, failure: InputError | RunError) -> None:
        assert self.worker
        is_fresh = self.state is State.UP and time.monotonic() - self._changed_at > _HEALTHY_SECONDS
        self.failures_in_a_row = 1 if is_fresh else self.failures_in_a_row + 1
        self.failure = failure
        self.worker.kill()
        self._enter(State.LEAVING)

    def check(self, elapsed: float, is_waiting: bool) -> bool:
        """Returns True once, when the process is gone. Only then may its slots be used again."""
        if not self.worker:
            return False
        if self.state is not State.LEAVING:
            if cause := self.worker.cause_of_death() or self._hang(elapsed, is_waiting):
                self.fail(RunError(f"node `{self.replica_id}` {cause}"))
        elif time.monotonic() - self._changed_at > EXIT_SECONDS:
            self.worker.kill()
        if self.state is not State.LEAVING or not self.worker.is_gone:
            return False
        self.worker, self.state = None, State.DOWN if self.failure else State.ENDED
        delay = _FIRST_DELAY * 2 ** min(self.failures_in_a_row, 10)
        self.restart_at = time.monotonic() + min(delay, _LONGEST_DELAY)
        return True

    def _hang(self, elapsed: float, is_waiting: bool) -> str | None:
        assert self.worker
        least = _LIVE_HANG_SECONDS if self.plan.is_restarted else _FILE_HANG_SECONDS
        limit = self.plan.hang_seconds or max(least, 10 * self._longest_work)
        if self.state is State.STARTING and not self.worker.is_gone:
            # Building an engine takes minutes, so here only a process that does nothing counts as hung.
            before, self._cpu_ticks = self._cpu_ticks, self.worker.cpu_ticks()
            is_waiting, limit = self._cpu_ticks != before, 3 * limit
        self._silence = 0 if is_waiting else self._silence + elapsed
        return (
            f"hung for {limit:.3g} s; if it needs longer, set `hang_seconds`"
            if self._silence > limit
            else None
        )

    def _enter(self, state: State) -> None:
        self.state, self._changed_at, self._silence = state, time.monotonic(), 0
