"""The supervisor's decisions: when capture begins, who is started again, and what ends a run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from subframes.errors import InputError, RunError
from subframes.pipeline.supervisor.replica import MOST_ATTEMPTS, Replica, State

if TYPE_CHECKING:
    from subframes.pipeline.supervisor.pool import WorkerPool

START_SECONDS = 20.0
"""How long a camera that is recorded raw waits for the other nodes to start."""
# Once capture has ended, a node that cannot be brought back must not hold the run up for ever.
_MOST_FAILURES_AT_THE_END, _MOST_FAILED_STARTS_AT_THE_END = 8, 2


def may_begin_capture(pool: WorkerPool) -> bool:
    """Whether every node has started or, beside a raw recorder that is ready, has had its chance to."""
    missing = {replica.name for replica in pool.replicas.values() if replica.state is not State.UP}
    if not missing:
        return True
    ready = [path for path in pool.graph.raw_paths if not path & missing]
    waited = max((min(pool.replicas[name].in_state_for for name in path) for path in ready), default=None)
    have_failed = all(any(x.outage for x in pool.replicas_of(name)) for name in missing)
    return waited is not None and (have_failed or waited > START_SECONDS)


def may_start(pool: WorkerPool, replica: Replica) -> bool:
    if replica.is_pending_rollback and replica.failure:
        return False
    if replica in pool.outgoing or replica in pool.standby:
        return True
    # The first replica starts alone, so that the others find its compiled kernels and engines.
    is_next = replica.number == 0 or pool.replicas[replica.name].has_been_ready
    return is_next and not pool.is_being_replaced(replica.name)


def has_no_work_left(pool: WorkerPool, replica: Replica) -> bool:
    """Whether a replica that is down has nothing left to be started for."""
    if replica in pool.outgoing:
        return not must_drain(replica)
    if replica.plan.is_source:
        return pool.is_stopping
    if replica.plan.observes:
        return all(x.state is State.ENDED for x in pool.everyone() if not x.plan.observes)
    has_job = any(
        x.position_in_hand(replica.number, replica.plan.replicas) is not None for x in replica.inputs
    )
    return not has_job and any(other.state is State.ENDED for other in pool.replicas_of(replica.name))


def is_hopeless(pool: WorkerPool, replica: Replica) -> bool:
    """Whether capture is over, and the node has failed too often to be waited for."""
    if not replica.outage or not all(x.is_over for x in pool.everyone() if x.plan.is_source):
        return False
    return all(
        x.failed_starts >= _MOST_FAILED_STARTS_AT_THE_END or x.failures_in_a_row >= _MOST_FAILURES_AT_THE_END
        for x in pool.everyone()
        if x.name == replica.name and (x.worker or x.failure)
    )


def will_not_start(pool: WorkerPool, replica: Replica) -> bool:
    """Whether a stop need not wait for it, since it has been starting for long and has never run."""
    is_late = replica.state is State.STARTING and replica.in_state_for > START_SECONDS
    has_never_run = not any(x.has_been_ready for x in pool.everyone() if x.name == replica.name)
    return is_late and has_never_run and not pool.graph.is_on_raw_path(replica.name)


def is_fatal(pool: WorkerPool, replica: Replica, failure: InputError | RunError) -> bool:
    """Whether a failure ends the run. None does while a live source can be recorded raw."""
    if replica in pool.outgoing:
        return not replica.plan.is_restarted and not pool.graph.raw_paths
    failed = {x.name for x in pool.replicas.values() if x.outage}
    if any(not path & failed for path in pool.graph.raw_paths):
        return False
    if not pool.is_capturing:
        return True
    if pool.has_reloaded and any(plan.live for plan in pool.graph.nodes.values()):
        return False
    has_captured = replica.resume or (replica.worker and replica.worker.vitals.resume)
    is_misconfigured = isinstance(failure, InputError) and replica.plan.is_source and not has_captured
    return is_misconfigured or not (replica.plan.is_restarted or pool.graph.raw_paths)


def must_drain(replica: Replica) -> bool:
    """Whether it is a raw recorder that is started once more, for what was captured before a reload."""
    has_data = any(not (link.is_closed and link.is_empty) for link in replica.links_to_drain or ())
    return replica.plan.is_raw_recorder and has_data and replica.failures_in_a_row <= MOST_ATTEMPTS
