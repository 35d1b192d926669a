"""The book-keeping of every link: queues, credits, slots and drops. It does no input or output itself.

All headers pass through here, in the supervisor. Since that is never busy with pixels, a queue can drop
its oldest message however long its consumer is stuck, and every slot has one owner at all times.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from subframes.pipeline import protocol
from subframes.pipeline.graph import Graph, Link
from subframes.pipeline.streams import Gap, Header


class _Parcel(NamedTuple):
    slot: int
    header: Header


@dataclass
class _Queue:
    link: Link
    holds_back: bool
    waiting: deque[_Parcel | Gap] = field(default_factory=deque)
    handed_over: deque[_Parcel | Gap] = field(default_factory=deque)
    parcels: int = 0
    """In either of the two."""
    has_ended: bool = False

    @property
    def has_room(self) -> bool:
        return self.parcels <= self.link.size

    @property
    def window(self) -> int:
        # What has been handed over can no longer be dropped.
        return self.link.size + 1 if self.link.policy == "block" else 1


@dataclass
class _Output:
    node: str
    port: str
    most_credits: int
    free: list[int]
    queues: list[_Queue]
    credits: set[int] = field(default_factory=set)
    readers: Counter[int] = field(default_factory=Counter)


class Router:
    def __init__(self, graph: Graph, send: Callable[..., None], dropped: Counter[str]) -> None:
        """`send(node, verb, *arguments)` reaches that node's worker. `dropped` counts drops by node."""
        self._send, self._dropped = send, dropped
        self._queues = {
            (link.consumer, link.input): _Queue(link, graph.holds_back(link)) for link in graph.links
        }
        self._outputs = {
            (name, port): _Output(
                name,
                port,
                plan.credits,
                free=list(range(graph.slots(name, port))),
                queues=[self._queues[link.consumer, link.input] for link in graph.links_from(name, port)],
            )
            for name, plan in graph.nodes.items()
            for port in plan.context.outputs
        }

    def start(self) -> None:
        for output in self._outputs.values():
            self._grant_credits(output)

    def publish(self, node: str, port: str, slot: int, header: Header) -> None:
        output = self._outputs[node, port]
        output.credits.remove(slot)
        output.readers[slot] = 1  # Held while it is handed out.
        for queue in output.queues:
            self._enqueue(queue, output, _Parcel(slot, header))
            self._hand_over(queue)
        self._release(output, slot)
        self._grant_credits(output)

    def skip(self, node: str, gap: Gap) -> None:
        """Passes a gap on through all of a node's outputs."""
        for queue in self._queues.values():
            if queue.link.producer == node:
                _append_gap(queue.waiting, gap)
                self._hand_over(queue)

    def done(self, node: str, input_name: str) -> Header | None:
        """The node has dealt with the oldest item from that input. Returns its header, if it had one."""
        queue = self._queues[node, input_name]
        item = queue.handed_over.popleft()
        if isinstance(item, _Parcel):
            output = self._outputs[queue.link.producer, queue.link.port]
            queue.parcels -= 1
            self._release(output, item.slot)
            self._grant_credits(output)
        self._hand_over(queue)
        self._end_if_drained(node)
        return item.header if isinstance(item, _Parcel) else None

    def finished(self, node: str) -> None:
        """The node will publish no more. Its consumers end once they have emptied their queues."""
        for queue in self._queues.values():
            if queue.link.producer == node:
                queue.has_ended = True
                self._end_if_drained(queue.link.consumer)

    def _enqueue(self, queue: _Queue, output: _Output, parcel: _Parcel) -> None:
        consumer = queue.link.consumer
        if not queue.holds_back and not queue.has_room:
            self._dropped[consumer] += 1
            if queue.link.policy == "block":  # A live source cannot wait, so the newest is what gives way.
                _append_gap(queue.waiting, Gap(parcel.header.sequence, 1, consumer))
                return
            self._drop_oldest(queue, output)
        queue.waiting.append(parcel)
        queue.parcels += 1
        output.readers[parcel.slot] += 1

    def _drop_oldest(self, queue: _Queue, output: _Output) -> None:
        gaps: deque[_Parcel | Gap] = deque()
        while isinstance(oldest := queue.waiting.popleft(), Gap):
            _append_gap(gaps, oldest)
        _append_gap(gaps, Gap(oldest.header.sequence, 1, queue.link.consumer))
        queue.waiting.extendleft(reversed(gaps))
        queue.parcels -= 1
        self._release(output, oldest.slot)

    def _hand_over(self, queue: _Queue) -> None:
        link = queue.link
        # Gaps take no room in the window, or a node that always lags would be handed nothing else.
        while queue.waiting and sum(isinstance(item, _Parcel) for item in queue.handed_over) < queue.window:
            item = queue.waiting.popleft()
            queue.handed_over.append(item)
            event: tuple[Any, ...] = (
                (protocol.GAP, link.input, item)
                if isinstance(item, Gap)
                else (protocol.MESSAGE, link.input, *item)
            )
            self._send(link.consumer, *event)

    def _release(self, output: _Output, slot: int) -> None:
        output.readers[slot] -= 1
        if not output.readers[slot]:
            output.free.append(slot)

    def _grant_credits(self, output: _Output) -> None:
        # One more than a queue holds: the message that the producer is still writing.
        room = min(
            (q.link.size + 2 - q.parcels for q in output.queues if q.holds_back), default=output.most_credits
        )
        while len(output.credits) < min(room, output.most_credits) and output.free:
            slot = output.free.pop()  # The one last used is the likeliest to be in the cache.
            output.credits.add(slot)
            self._send(output.node, protocol.CREDIT, output.port, slot)

    def _end_if_drained(self, node: str) -> None:
        queues = (queue for (consumer, _), queue in self._queues.items() if consumer == node)
        if all(queue.has_ended and not queue.waiting and not queue.handed_over for queue in queues):
            self._send(node, protocol.END)


def _append_gap(items: deque[_Parcel | Gap], gap: Gap) -> None:
    last = items[-1] if items else None
    if isinstance(last, Gap) and last.place == gap.place and last.first + last.length == gap.first:
        items[-1] = last._replace(length=last.length + gap.length)
    else:
        items.append(gap)
