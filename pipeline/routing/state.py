"""A node as the router keeps it: a desk for each replica, and the work on them in stream order."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from subframes.pipeline.graph.model import NodePlan
from subframes.pipeline.routing.queues import Output, Queue, SlotMessage
from subframes.pipeline.streams import Gap

# With a second message at hand, a replica need not wait for the supervisor, and can look ahead.
_MOST_WORK_PER_REPLICA = {"block": 2, "drop_oldest": 1}


@dataclass(eq=False)
class Job:
    queue: Queue
    item: SlotMessage | Gap
    replica_id: str
    reorder_buffer: list[tuple[Output, SlotMessage]] = field(default_factory=list)
    """Results that wait for those of another replica."""
    is_done: bool = False


@dataclass(eq=False)
class ReplicaState:
    """What a replica has been handed. It outlives the process, so that the next one gets it again."""

    replica_id: str
    node_state: NodeState
    work: deque[Job] = field(default_factory=deque)
    is_open: bool = False
    told_to_end: bool = False
    attempts: int = 0
    """Processes that have died over the oldest job."""
    sent: dict[str, int] = field(default_factory=dict)
    """By port, what has been published for the oldest job."""
    duplicates_to_discard: dict[str, int] = field(default_factory=dict)
    """How much of that the present process has yet to send again, to be thrown away."""

    def start_afresh(self) -> None:
        self.attempts, self.sent, self.duplicates_to_discard = 0, {}, {}


@dataclass(eq=False)
class NodeState:
    plan: NodePlan
    replicas: list[ReplicaState] = field(default_factory=list)
    jobs: deque[Job] = field(default_factory=deque)
    queues: list[Queue] = field(default_factory=list)
    outputs: dict[str, Output] = field(default_factory=dict)
    is_retiring: bool = False
    has_finished: bool = False

    def free_desk(self, queue: Queue) -> ReplicaState | None:
        """Where the queue's next item should go, if anywhere now."""
        if len(self.replicas) == 1:
            return self.replicas[0] if self.replicas[0].is_open else None
        most = _MOST_WORK_PER_REPLICA[queue.link.policy]
        free = [replica for replica in self.replicas if replica.is_open and len(replica.work) < most]
        return min(free, key=lambda replica: len(replica.work), default=None)
