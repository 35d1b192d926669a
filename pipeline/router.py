"""The book-keeping of every link: queues, credits, slots and drops. It does no input or output itself.

All headers pass through here, in the supervisor. Since that is never busy with pixels, a queue can drop
its oldest message however long its consumer is stuck, and every slot has one owner at all times.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from subframes.pipeline import protocol
from subframes.pipeline.graph import Graph, Link
from subframes.pipeline.queues import ObservedQueue, Output, Parcel, Queue
from subframes.pipeline.streams import Gap, Header

MOST_ATTEMPTS = 3


@dataclass
class _Desk:
    """What a node has been handed. It outlives the node's process, so that the next one gets it again."""

    work: deque[tuple[Queue, Parcel | Gap]] = field(default_factory=deque)
    is_open: bool = False
    is_retiring: bool = False
    told_to_end: bool = False
    attempts: int = 0
    """Processes that have died over the oldest item."""
    sent: Counter[str] = field(default_factory=Counter)
    """By port, what has been published for the oldest item."""
    repeats: Counter[str] = field(default_factory=Counter)
    """How much of that the present process has yet to send again, to be thrown away."""

    def forget_oldest(self) -> tuple[Queue, Parcel | Gap]:
        self.attempts, self.sent, self.repeats = 0, Counter(), Counter()
        return self.work.popleft()


class Router:
    def __init__(self, graph: Graph, send: Callable[..., None], dropped: Counter[str]) -> None:
        """`send(node, verb, *arguments)` reaches that node's worker. `dropped` counts drops by node."""
        self._send, self._dropped = send, dropped
        self._queues: dict[tuple[str, str], Queue] = {}
        self._outputs: dict[tuple[str, str], Output] = {}
        self._desks: defaultdict[str, _Desk] = defaultdict(_Desk)
        self._finished: set[str] = set()
        self.is_stopping = False
        self.rewire(graph, kept_outputs=())

    def rewire(self, graph: Graph, kept_outputs: Collection[tuple[str, str]]) -> None:
        """Takes on a new graph. Whatever is not kept belongs to nodes that have retired."""
        for key, queue in list(self._queues.items()):
            if not is_carried_over(queue.link, graph, kept_outputs):
                self._discard(self._queues.pop(key))
        self._outputs = {key: output for key, output in self._outputs.items() if key in kept_outputs}
        self._graph = graph
        for name, plan in graph.nodes.items():
            self._desks[name].is_retiring = False
            for port in plan.context.outputs:
                output = self._outputs.setdefault((name, port), Output(name, port))
                output.resize(graph.slots(name, port), plan.credits)
        for link in graph.links:
            output = self._outputs[link.producer, link.port]
            fresh = (ObservedQueue if link.is_observed else Queue)(link, output)
            queue = self._queues.setdefault((link.consumer, link.input), fresh)
            queue.link, queue.holds_back, queue.is_paused = link, graph.holds_back(link), False
            output.queues = [*(other for other in output.queues if other is not queue), queue]
        for output in self._outputs.values():
            self._grant_credits(output)

    def open(self, node: str) -> None:
        """The node's process is ready for work."""
        desk = self._desks[node]
        desk.is_open, desk.told_to_end = True, False
        for output in self._outputs_of(node):
            self._grant_credits(output)
        for queue, item in desk.work:
            self._deliver(queue, item)
        for queue in self._queues_of(node):
            self._hand_over(queue)
        self._end_if_drained(node)

    def close(self, node: str, has_failed: bool) -> Gap | None:
        """The node's process is dead. Returns what is given up, for having killed it once too often."""
        desk = self._desks[node]
        was_open, desk.is_open = desk.is_open, False
        for output in self._outputs_of(node):
            output.take_credits_back()
        if not self._graph.nodes[node].own_pace:
            desk.repeats = desk.sent.copy()
        desk.attempts += was_open and has_failed and bool(desk.work)
        if desk.attempts < MOST_ATTEMPTS:
            return None
        queue, item = desk.forget_oldest()
        if isinstance(item, Gap):
            self._pass_on(queue, item)
            return item
        self._return_parcel(queue, item)
        if queue.link.is_observed:
            return None
        desk.work.appendleft((queue, gap := Gap(item.header.sequence, 1, node)))
        self._dropped[node] += 1
        return gap

    def retire(self, node: str, is_kept: Callable[[Link], bool]) -> None:
        """Ends the node once it has done its work in hand. What waits in a kept link is left for the next."""
        self._desks[node].is_retiring = True
        for queue in self._queues_of(node):
            queue.is_paused = is_kept(queue.link)
            if not queue.is_paused:
                queue.output.queues.remove(queue)
                self._grant_credits(queue.output)
        self._end_if_drained(node)

    def publish(self, node: str, port: str, slot: int, header: Header) -> None:
        output, desk = self._outputs[node, port], self._desks[node]
        output.credits.remove(slot)
        output.readers[slot] = 1  # Held while it is handed out.
        if desk.repeats[port]:
            desk.repeats[port] -= 1
        else:
            desk.sent[port] += bool(desk.work)
            for queue in output.queues:
                if queue.push(Parcel(slot, header)):
                    self._dropped[queue.link.consumer] += 1
                self._hand_over(queue)
        output.release(slot)
        self._grant_credits(output)

    def skip(self, node: str, gap: Gap) -> None:
        """Sends a gap through all of a node's outputs."""
        for output in self._outputs_of(node):
            for queue in output.queues:
                queue.push_gap(gap)
                self._hand_over(queue)

    def done(self, node: str, is_dropped: bool = False) -> tuple[str, Header | Gap]:
        """The node has dealt with its oldest item. Returns that item's input, and the item."""
        queue, item = self._desks[node].forget_oldest()
        if isinstance(item, Gap):
            self._pass_on(queue, item)
        else:
            self._return_parcel(queue, item)
            if is_dropped and not queue.link.is_observed:
                self._dropped[node] += 1
                self._pass_on(queue, Gap(item.header.sequence, 1, node))
        self._hand_over(queue)
        self._end_if_drained(node)
        return queue.link.input, item if isinstance(item, Gap) else item.header

    def ask(self, node: str, input_name: str) -> None:
        queue = self._queues[node, input_name]
        assert isinstance(queue, ObservedQueue)
        queue.is_asked = True
        if not self._desks[node].told_to_end:
            self._hand_over(queue)

    def waiting(self, link: Link) -> int:
        """Messages behind the one being worked on."""
        return 0 if link.is_observed else max(0, self._queues[link.consumer, link.input].parcels - 1)

    def finished(self, node: str) -> None:
        """The node will publish no more. Its consumers end once they have emptied their queues."""
        self._finished.add(node)
        for output in self._outputs_of(node):
            for queue in output.queues:
                self._end_if_drained(queue.link.consumer)

    def is_waiting(self, node: str) -> bool:
        """Whether the node has a reason for silence: no work, or no room for its results."""
        desk, plan = self._desks[node], self._graph.nodes[node]
        has_work = desk.is_open and (plan.is_source or bool(desk.work) or desk.told_to_end)
        return not has_work or not (plan.live or all(output.credits for output in self._outputs_of(node)))

    def _queues_of(self, node: str) -> list[Queue]:
        return [self._queues[node, name] for name in self._graph.nodes[node].context.inputs]

    def _outputs_of(self, node: str) -> list[Output]:
        return [self._outputs[node, port] for port in self._graph.nodes[node].context.outputs]

    def _pass_on(self, queue: Queue, gap: Gap) -> None:
        plan = self._graph.nodes[queue.link.consumer]
        if queue.link.input == next(iter(plan.context.inputs)) and not plan.own_pace:
            self.skip(queue.link.consumer, gap)

    def _return_parcel(self, queue: Queue, parcel: Parcel) -> None:
        queue.forget(parcel)
        self._grant_credits(queue.output)

    def _discard(self, queue: Queue) -> None:
        """It holds anything only if its node was down when it retired."""
        desk = self._desks[queue.link.consumer]
        left = [*(item for owner, item in desk.work if owner is queue), *queue.waiting]
        for parcel in (item for item in left if isinstance(item, Parcel)):
            queue.output.release(parcel.slot)
            if not queue.link.is_observed:
                self._dropped[queue.link.consumer] += 1
        queue.output.queues = [other for other in queue.output.queues if other is not queue]
        self._desks[queue.link.consumer] = _Desk(deque(pair for pair in desk.work if pair[0] is not queue))

    def _hand_over(self, queue: Queue) -> None:
        desk = self._desks[queue.link.consumer]
        while desk.is_open and (item := queue.pop()) is not None:
            desk.work.append((queue, item))
            self._deliver(queue, item)

    def _deliver(self, queue: Queue, item: Parcel | Gap) -> None:
        if isinstance(item, Gap):
            self._send(queue.link.consumer, protocol.GAP, queue.link.input, item)
        else:
            self._send(queue.link.consumer, protocol.MESSAGE, queue.link.input, *item)

    def _grant_credits(self, output: Output) -> None:
        if self._desks[output.node].is_open:
            for slot in output.new_credits():
                self._send(output.node, protocol.CREDIT, output.port, slot)

    def _end_if_drained(self, node: str) -> None:
        desk, queues = self._desks[node], self._queues_of(node)
        if desk.work or desk.told_to_end or not desk.is_open or not queues:
            return
        if desk.is_retiring or all(queue.link.producer in self._finished for queue in queues):
            desk.told_to_end = True
            self._send(node, protocol.END, desk.is_retiring or self.is_stopping)


def is_carried_over(link: Link, graph: Graph, kept_outputs: Collection[tuple[str, str]]) -> bool:
    """Whether the new graph has the link too, with the same kind of message."""
    return (link.producer, link.port) in kept_outputs and any(
        (other.consumer, other.input, other.is_observed) == (link.consumer, link.input, link.is_observed)
        for other in graph.links_from(link.producer, link.port)
    )
