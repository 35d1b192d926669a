"""The book-keeping of every link: queues, credits, slots and drops. It does no input or output itself.

All headers pass through here, in the supervisor. Since that is never busy with pixels, a queue can drop
its oldest message however long its consumer is stuck, and every slot has one owner at all times.

A seat names one replica of a node. The first has the node's own name.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Collection

from subframes.pipeline.graph.model import Graph, Link
from subframes.pipeline.routing.queues import ObservedQueue, Output, Queue, SlotMessage
from subframes.pipeline.routing.state import Job, NodeState, ReplicaState
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.transport import protocol

MOST_ATTEMPTS = 3


class Router:
    def __init__(self, graph: Graph, send: Callable[..., None], dropped: Counter[str]) -> None:
        """`send(seat, verb, *arguments)` reaches that worker. `dropped` counts drops by node."""
        self._send, self._dropped = send, dropped
        self._queues: dict[tuple[str, str], Queue] = {}
        self._node_states: dict[str, NodeState] = {}
        self._desks: dict[str, ReplicaState] = {}
        self.is_stopping = False
        self.rewire(graph, kept_outputs=())

    def rewire(self, graph: Graph, kept_outputs: Collection[tuple[str, str]]) -> None:
        """Takes on a new graph. Whatever is not kept belongs to nodes that have retired."""
        for key, queue in list(self._queues.items()):
            if not is_carried_over(queue.link, graph, kept_outputs):
                self._discard(self._queues.pop(key))
        self._node_states = {
            name: self._node_states.get(name) or NodeState(plan) for name, plan in graph.nodes.items()
        }
        for name, node_state in self._node_states.items():
            node_state.plan, node_state.is_retiring, node_state.queues = graph.nodes[name], False, []
            node_state.replicas = [
                self._desks.get(replica_id) or ReplicaState(replica_id, node_state)
                for replica_id in node_state.plan.replica_ids
            ]
            node_state.outputs = {
                port: node_state.outputs[port] if (name, port) in kept_outputs else Output(name, port)
                for port in node_state.plan.context.outputs
            }
            for port, output in node_state.outputs.items():
                output.resize(graph.slots(name, port), node_state.plan.credits)
        self._desks = {
            replica.replica_id: replica
            for node_state in self._node_states.values()
            for replica in node_state.replicas
        }
        for link in graph.links:
            output = self._node_states[link.producer].outputs[link.port]
            fresh = (ObservedQueue if link.is_observed else Queue)(link, output)
            queue = self._queues.setdefault((link.consumer, link.input), fresh)
            queue.link, queue.applies_backpressure, queue.is_paused = (
                link,
                graph.applies_backpressure(link),
                False,
            )
            queue.consumer_replicas = graph.nodes[link.consumer].replicas
            output.queues = [*(other for other in output.queues if other is not queue), queue]
            self._node_states[link.consumer].queues.append(queue)
        for node_state in self._node_states.values():
            for output in node_state.outputs.values():
                self._grant_credits(output)

    def open(self, replica_id: str) -> None:
        """The process is ready for work."""
        replica = self._desks[replica_id]
        replica.is_open, replica.told_to_end = True, False
        for output in replica.node_state.outputs.values():
            self._grant_credits(output)
        for job in replica.work:
            self._deliver(job)
        self._move_on(replica.node_state)

    def close(self, replica_id: str, has_failed: bool) -> Gap | None:
        """The process is dead. Returns what is given up, for having killed it once too often."""
        replica = self._desks[replica_id]
        was_open, replica.is_open, node_state = replica.is_open, False, replica.node_state
        for output in node_state.outputs.values():
            output.take_credits_back(replica_id)
        if not node_state.plan.is_decoupled:
            replica.duplicates_to_discard = replica.sent.copy()
        if len(node_state.replicas) > 1 and (node_state.is_retiring or not was_open):
            self._clear(replica)
        replica.attempts += was_open and has_failed and bool(replica.work)
        if replica.attempts < MOST_ATTEMPTS:
            return None
        job = replica.work[0]
        if isinstance(job.item, Gap) or job.queue.link.is_observed:
            self.done(replica_id)
            return job.item if isinstance(job.item, Gap) else None
        replica.start_afresh()
        return self._drop(job, job.item)

    def retire(self, node: str, is_kept: Callable[[Link], bool]) -> None:
        """Ends the node once it has done its work in hand. What waits in a kept link is left for the next."""
        node_state = self._node_states[node]
        node_state.is_retiring = True
        for queue in node_state.queues:
            queue.is_paused = is_kept(queue.link)
            if not queue.is_paused:
                queue.output.queues.remove(queue)
                self._grant_credits(queue.output)
        for replica in node_state.replicas:
            if len(node_state.replicas) > 1 and not replica.is_open:
                self._clear(replica)
        self._end_if_drained(node_state)

    def publish(self, replica_id: str, port: str, slot: int, header: Header) -> None:
        replica = self._desks[replica_id]
        output = replica.node_state.outputs[port]
        output.spend_credit(replica_id, slot)
        if replica.duplicates_to_discard.get(port):
            replica.duplicates_to_discard[port] -= 1
            output.release(slot)
        elif not replica.work:
            self._distribute(output, SlotMessage(slot, header))
        else:
            replica.sent[port] = replica.sent.get(port, 0) + 1
            if replica.work[0] is replica.node_state.jobs[0]:
                self._distribute(output, SlotMessage(slot, header))
            else:
                output.reorder_buffer[replica_id] += 1
                replica.work[0].reorder_buffer.append((output, SlotMessage(slot, header)))
        self._grant_credits(output)

    def skip(self, node: str, gap: Gap) -> None:
        """Sends a gap through all of a node's outputs."""
        for output in self._node_states[node].outputs.values():
            for queue in output.queues:
                queue.push_gap(gap)
                self._hand_over(queue)

    def done(self, replica_id: str, is_dropped: bool = False) -> tuple[str, Header | Gap]:
        """The replica has dealt with its oldest item. Returns that item's input, and the item."""
        replica = self._desks[replica_id]
        job = replica.work.popleft()
        item, job.is_done = job.item, True
        replica.start_afresh()
        if isinstance(item, SlotMessage):
            if is_dropped and not job.queue.link.is_observed:
                self._drop(job, item)
            else:
                self._return_parcel(job.queue, item)
        self._move_on(replica.node_state)
        return job.queue.link.input, item if isinstance(item, Gap) else item.header

    def ask(self, node: str, input_name: str) -> None:
        queue = self._queues[node, input_name]
        assert isinstance(queue, ObservedQueue)
        queue.is_asked = True
        if not self._desks[node].told_to_end:
            self._hand_over(queue)

    def waiting(self, link: Link) -> int:
        """Messages behind those being worked on."""
        queue = self._queues[link.consumer, link.input]
        return 0 if link.is_observed else min(max(0, queue.parcels - queue.consumer_replicas), link.size)

    def finished(self, node: str) -> None:
        """The node will publish no more. Its consumers end once they have emptied their queues."""
        self._node_states[node].has_finished = True
        for output in self._node_states[node].outputs.values():
            for queue in output.queues:
                self._end_if_drained(self._node_states[queue.link.consumer])

    def is_waiting(self, replica_id: str) -> bool:
        """Whether the replica has a reason for silence: no work, or no room for its results."""
        replica = self._desks[replica_id]
        plan, outputs = replica.node_state.plan, replica.node_state.outputs.values()
        has_work = replica.is_open and (plan.is_source or bool(replica.work) or replica.told_to_end)
        return not has_work or not (plan.live or all(output.credits[replica_id] for output in outputs))

    def _distribute(self, output: Output, slot_message: SlotMessage) -> None:
        for queue in output.queues:
            if queue.push(slot_message):
                self._dropped[queue.link.consumer] += 1
            self._hand_over(queue)
        output.release(slot_message.slot)

    def _move_on(self, node_state: NodeState) -> None:
        """Passes on all that no earlier job holds up, and hands over more."""
        jobs = node_state.jobs
        while jobs:
            job = jobs[0]
            while job.reorder_buffer:
                output, slot_message = job.reorder_buffer.pop(0)
                output.reorder_buffer[job.replica_id] -= 1
                self._distribute(output, slot_message)
                self._grant_credits(output)
            if not job.is_done:
                break
            jobs.popleft()
            if (
                isinstance(job.item, Gap)
                and job.queue is node_state.queues[0]
                and not node_state.plan.is_decoupled
            ):
                self.skip(job.queue.link.consumer, job.item)
        for queue in node_state.queues:
            self._hand_over(queue)
        self._end_if_drained(node_state)

    def _drop(self, job: Job, slot_message: SlotMessage) -> Gap:
        node = job.queue.link.consumer
        self._return_parcel(job.queue, slot_message)
        self._dropped[node] += 1
        job.item = Gap(slot_message.header.sequence, 1, node)
        return job.item

    def _clear(self, replica: ReplicaState) -> None:
        """Gives up the work of a replica that is not coming back soon, since the others wait for it."""
        for _ in range(len(replica.work)):
            self.done(replica.replica_id, is_dropped=True)

    def _return_parcel(self, queue: Queue, slot_message: SlotMessage) -> None:
        queue.forget(slot_message)
        self._grant_credits(queue.output)

    def _discard(self, queue: Queue) -> None:
        """It holds anything only if its node was down when it retired."""
        node_state = self._node_states[queue.link.consumer]
        left = [*(job.item for job in node_state.jobs if job.queue is queue), *queue.waiting]
        for slot_message in (item for item in left if isinstance(item, SlotMessage)):
            queue.output.release(slot_message.slot)
            if not queue.link.is_observed:
                self._dropped[queue.link.consumer] += 1
        queue.output.queues = [other for other in queue.output.queues if other is not queue]
        node_state.jobs = deque(job for job in node_state.jobs if job.queue is not queue)
        for replica in node_state.replicas:
            replica.work = deque(job for job in replica.work if job.queue is not queue)
            replica.start_afresh()

    def _hand_over(self, queue: Queue) -> None:
        node_state = self._node_states[queue.link.consumer]
        while (
            queue.waiting and (replica := node_state.free_desk(queue)) and (item := queue.pop()) is not None
        ):
            replica.work.append(job := Job(queue, item, replica.replica_id))
            node_state.jobs.append(job)
            self._deliver(job)

    def _deliver(self, job: Job) -> None:
        if isinstance(job.item, Gap):
            self._send(job.replica_id, protocol.GAP, job.queue.link.input, job.item)
        else:
            self._send(job.replica_id, protocol.MESSAGE, job.queue.link.input, *job.item)

    def _grant_credits(self, output: Output) -> None:
        for replica in self._node_states[output.node].replicas:
            if replica.is_open:
                for slot in output.new_credits(replica.replica_id):
                    self._send(replica.replica_id, protocol.CREDIT, output.port, slot)

    def _end_if_drained(self, node_state: NodeState) -> None:
        if node_state.jobs or not node_state.queues:
            return
        if node_state.is_retiring or all(
            self._node_states[x.link.producer].has_finished for x in node_state.queues
        ):
            for replica in node_state.replicas:
                if replica.is_open and not replica.told_to_end:
                    replica.told_to_end = True
                    self._send(replica.replica_id, protocol.END, node_state.is_retiring or self.is_stopping)


def is_carried_over(link: Link, graph: Graph, kept_outputs: Collection[tuple[str, str]]) -> bool:
    """Whether the new graph has the link too, with the same kind of message."""
    return (link.producer, link.port) in kept_outputs and any(
        (other.consumer, other.input, other.is_observed) == (link.consumer, link.input, link.is_observed)
        for other in graph.links_from(link.producer, link.port)
    )
