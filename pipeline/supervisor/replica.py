"""The life of one replica of a node across its processes: start, hang, death and back-off."""

from __future__ import annotations

import time
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.graph.model import NodePlan
from subframes.pipeline.monitoring import vitals
from subframes.pipeline.monitoring.vitals import Activity
from subframes.pipeline.node import Resume
from subframes.pipeline.supervisor.wiring import LinkMemory, Wiring
from subframes.pipeline.supervisor.worker_process import WorkerProcess
from subframes.pipeline.transport import control
from subframes.pipeline.transport.shared_memory import Descriptor

_FIRST_DELAY, _LONGEST_DELAY = 0.05, 10.0
_HEALTHY_SECONDS = 5.0
_LIVE_HANG_SECONDS, _FILE_HANG_SECONDS = 10.0, 600.0
_WAKE_SECONDS = 0.3  # A worker that waits shows life a little more often than this.
EXIT_SECONDS = 3.0
MOST_ATTEMPTS = 3


class State(Enum):
    STARTING = auto()
    UP = auto()
    LEAVING = auto()
    """It has finished, or has been killed, but its process is not yet gone."""
    DOWN = auto()
    ENDED = auto()


class Replica:
    def __init__(self, wiring: Wiring, name: str, number: int) -> None:
        self.wiring, self.name, self.number = wiring, name, number
        self.replica_id = self.plan.replica_ids[number]
        self.state = State.DOWN
        self.worker: WorkerProcess | None = None
        self.resume: Resume | None = None
        self.has_been_ready = self.is_wired = False
        self.unconfirmed_wirings = 0
        self.failure: InputError | RunError | None = None
        """Why its last process ended, until the next one starts."""
        self.outage: str | None = None
        """Why it last failed, until it works again."""
        self.failures_in_a_row = self.failed_starts = 0
        self.restart_at = 0.0
        self.is_pending_rollback = False
        """Whether it is new, and its failure to start would undo the reload."""
        self.links_to_drain: list[LinkMemory] | None = None
        """This is set once a reload replaces it."""
        self.drained_for = 0.0
        self.has_progressed = False
        """Whether it has shown life since the watchdog was last pinged."""
        self.silence = self.since_job = self.in_state_for = self.start_seconds = 0.0
        """These seconds count only while the supervisor itself runs."""
        self._beats = self._jobs = self._cpu_ticks = 0
        self._longest_work = 0.0
        self._fatal_job: tuple[int, int] | None = None
        self._attempts = 0
        self._has_hung = False

    @property
    def plan(self) -> NodePlan:
        return self.wiring.graph.nodes[self.name]

    @property
    def inputs(self) -> list[LinkMemory]:
        return self.wiring.inputs_of(self.name)

    @property
    def is_over(self) -> bool:
        return self.state is State.ENDED or (self.state is State.LEAVING and not self.failure)

    @property
    def has_work(self) -> bool:
        if self.plan.is_source or (self.worker and self.worker.vitals.words[vitals.JOB_LINK]):
            return True
        return not self.plan.observes and not all(link.is_empty for link in self.inputs)

    def launch(self, run: str, bell: control.Bell) -> WorkerProcess:
        self.worker = WorkerProcess(self.wiring.graph, self.name, self.number, run, self.resume, bell)
        self.failure, self.is_wired, self.unconfirmed_wirings = None, False, 0
        self._beats = self._jobs = 0
        self._enter(State.STARTING)
        return self.worker

    def send(self, *event: Any, descriptors: Sequence[Descriptor] = ()) -> bool:
        return bool(self.worker and self.worker.channel.send(*event, descriptors=descriptors))

    def send_wiring(self) -> None:
        self.is_wired, self.unconfirmed_wirings = True, self.unconfirmed_wirings + 1
        descriptors = self.wiring.for_worker(self.name, self.replica_id, self.resume)
        if not self.send(control.WIRING, descriptors=descriptors) and self.worker:
            self.worker.kill()  # It has stopped reading long ago, and would keep its old links.

    def ready(self) -> None:
        # Start-up includes a warm-up, and so bounds the time for a message until one has been seen.
        self.start_seconds = self.in_state_for
        self._longest_work = min(self._longest_work or 60, self.start_seconds / 3)
        self.has_been_ready, self.is_pending_rollback, self.failed_starts = True, False, 0
        self._enter(State.UP)

    def finished(self) -> None:
        self._enter(State.LEAVING)

    def kill(self) -> None:
        """Ends it for good, through no fault of its own."""
        if self.is_over:
            return
        self.failure = None
        if self.worker:
            self.worker.kill()
        self._enter(State.LEAVING if self.worker else State.ENDED)

    def fail(self, failure: InputError | RunError) -> None:
        has_worked = self.state is State.UP and self.in_state_for > _HEALTHY_SECONDS
        self.failures_in_a_row = 1 if has_worked else self.failures_in_a_row + 1
        self.failed_starts += self.state is not State.UP
        self.failure, self.outage = failure, str(failure)
        self.restart_at = time.monotonic() + min(
            _FIRST_DELAY * 2 ** min(self.failures_in_a_row, 10), _LONGEST_DELAY
        )
        self.resume = self.resume and self.resume._replace(is_seamless=False)
        if self.worker:
            self.worker.kill()
        self._enter(State.LEAVING if self.worker else State.DOWN)

    def watch(self, elapsed: float) -> str | None:
        """Notes its signs of life. Returns how it has hung, if it has."""
        assert self.worker
        self.in_state_for += elapsed
        if self.state is State.LEAVING:
            if self.in_state_for > EXIT_SECONDS:
                self.worker.kill()
            return None
        words = self.worker.vitals.words
        self._longest_work = max(self._longest_work, words[vitals.LONGEST_NS] / 1e9)
        least = _LIVE_HANG_SECONDS if self.plan.is_restarted else _FILE_HANG_SECONDS
        limit = patience = self.plan.hang_seconds or max(least, 10 * self._longest_work)
        if self.state is State.STARTING:
            # Building an engine takes minutes, so here only a process that does nothing counts as hung.
            before, self._cpu_ticks = self._cpu_ticks, self.worker.cpu_ticks()
            # On a busy machine, a node of low priority can wait seconds for a core.
            is_alive = self._cpu_ticks != before or self.worker.is_computing()
            limit = patience = 3 * limit
        else:
            is_alive = self._note_progress(elapsed)
            if words[vitals.ACTIVITY] == Activity.WAITING_FOR_INPUT and self.has_work:
                patience += _WAKE_SECONDS
            elif words[vitals.ACTIVITY] != Activity.WORKING or not self.has_work:
                limit = patience = max(limit, _LIVE_HANG_SECONDS)
        self.silence = 0 if is_alive else self.silence + elapsed
        if self.silence <= patience:
            return None
        self._has_hung = True
        return f"hung for {limit:.3g} s; if it needs longer, set `hang_seconds`"

    def bury(self) -> None:
        """Takes note of what its process, which is gone, has left."""
        assert self.worker
        self.resume = self.worker.vitals.resume or self.resume
        link_id = self.worker.vitals.words[vitals.JOB_LINK]
        self.worker.channel.close()
        self.worker, self.state, self.is_wired = None, State.DOWN if self.failure else State.ENDED, False
        for link in self.inputs:
            position = link.position_in_hand(self.number, self.plan.replicas)
            if position is not None and link.id == link_id and self.failure:
                self._count_attempt(link, position)
        if self.failed_starts or self.links_to_drain is not None:
            self.release_other_replicas()

    def release_other_replicas(self) -> None:
        """Gives up the job of a replica that is not coming back soon, since the others wait for it."""
        for link in self.inputs if self.plan.replicas > 1 else []:
            if (position := link.position_in_hand(self.number, self.plan.replicas)) is not None:
                link.give_up(self.number, position)

    def _count_attempt(self, link: LinkMemory, position: int) -> None:
        self._attempts = self._attempts + 1 if self._fatal_job == (link.id, position) else 1
        self._fatal_job = link.id, position
        if self._attempts == MOST_ATTEMPTS:
            sequence = link.give_up(self.number, position)
            log.error("skipped what keeps crashing the node", node=self.replica_id, sequence=sequence)

    def _note_progress(self, elapsed: float) -> bool:
        assert self.worker
        words = self.worker.vitals.words
        beats, jobs = words[vitals.BEATS], words[vitals.JOBS]
        is_alive, self._beats = beats != self._beats, beats
        self.since_job = self.since_job + elapsed if jobs == self._jobs and self.is_wired else 0
        # Merely starting again is no progress, or a node that always hangs would keep the watchdog quiet.
        if jobs or (is_alive and self.in_state_for > _LIVE_HANG_SECONDS):
            self._has_hung = False
        self._jobs, self.has_progressed = jobs, self.has_progressed or (is_alive and not self._has_hung)
        is_idle = self.plan.may_be_idle if self.plan.is_source else not self.has_work
        if self.outage and self.is_wired and (jobs or is_idle):
            self.outage = None
        return is_alive

    def _enter(self, state: State) -> None:
        self.state, self.in_state_for, self.silence, self.since_job = state, 0, 0, 0
