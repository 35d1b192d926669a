"""The two ends of a link, as the router keeps them: an output's slots, and an input's bounded queue."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from subframes.pipeline.graph.model import Link
from subframes.pipeline.streams import Gap, Header


class SlotMessage(NamedTuple):
    slot: int
    header: Header


@dataclass(eq=False)
class Output:
    """Each slot is free, held by the producer as a credit, or held by readers."""

    node: str
    port: str
    queues: list[Queue] = field(default_factory=list)
    credits: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    """By seat."""
    reorder_buffer: Counter[str] = field(default_factory=Counter)
    """By seat, results that wait their turn. They count as credits, so no replica takes another's slots."""
    readers: Counter[int] = field(default_factory=Counter)
    _free: list[int] = field(default_factory=list)
    _slots: int = 0
    _most_credits: int = 0

    def resize(self, slots: int, most_credits: int) -> None:
        self._free[:0] = range(self._slots, slots)
        self._slots, self._most_credits = max(self._slots, slots), most_credits

    def release(self, slot: int) -> None:
        self.readers[slot] -= 1
        if not self.readers[slot]:
            self._free.append(slot)

    def new_credits(self, replica_id: str) -> list[int]:
        most, credits, granted = self._most_credits, self.credits[replica_id], []
        for queue in self.queues:
            if (
                queue.applies_backpressure
            ):  # One more than it holds: the message that the producer is still writing.
                most = min(most, queue.link.size + queue.consumer_replicas + 1 - queue.parcels)
        while len(credits) + self.reorder_buffer.get(replica_id, 0) < most and self._free:
            slot = self._free.pop()  # The one last used is the likeliest to be in the cache.
            credits.add(slot)
            granted.append(slot)
        return granted

    def spend_credit(self, replica_id: str, slot: int) -> None:
        """The slot is then held until it has been handed out."""
        self.credits[replica_id].remove(slot)
        self.readers[slot] = 1

    def take_credits_back(self, replica_id: str) -> None:
        self._free += self.credits.pop(replica_id, ())


@dataclass(eq=False)
class Queue:
    link: Link
    output: Output
    applies_backpressure: bool = False
    is_paused: bool = False
    consumer_replicas: int = 1
    """The consumer's replicas."""
    waiting: deque[SlotMessage | Gap] = field(default_factory=deque)
    parcels: int = 0
    """Waiting, or handed over."""
    _handed_over: int = 0

    def push(self, slot_message: SlotMessage) -> bool:
        """Returns whether a message had to be dropped."""
        is_full = not self.applies_backpressure and self.parcels >= self.link.size + self.consumer_replicas
        # A live source cannot wait, so under `block` it is the newest that gives way.
        if is_full and (self.link.policy == "block" or self.parcels == self._handed_over):
            self.push_gap(Gap(slot_message.header.sequence, 1, self.link.consumer))
            return True
        if is_full:
            self._drop_oldest()
        self.waiting.append(slot_message)
        self.parcels += 1
        self.output.readers[slot_message.slot] += 1
        return is_full

    def push_gap(self, gap: Gap) -> None:
        _append_gap(self.waiting, gap)

    def pop(self) -> SlotMessage | Gap | None:
        """The next item to hand over, if there is room. What is handed over can no longer be dropped."""
        window = self.consumer_replicas + (self.link.size if self.link.policy == "block" else 0)
        # Gaps take no room in the window, or a node that always lags would be handed nothing else.
        if not self.waiting or self.is_paused or self._handed_over >= window:
            return None
        self._handed_over += isinstance(self.waiting[0], SlotMessage)
        return self.waiting.popleft()

    def forget(self, slot_message: SlotMessage) -> None:
        """Of one that was handed over."""
        self.parcels -= 1
        self._handed_over -= 1
        self.output.release(slot_message.slot)

    def _drop_oldest(self) -> None:
        gaps: deque[SlotMessage | Gap] = deque()
        while isinstance(oldest := self.waiting.popleft(), Gap):
            _append_gap(gaps, oldest)
        _append_gap(gaps, Gap(oldest.header.sequence, 1, self.link.consumer))
        self.waiting.extendleft(reversed(gaps))
        self.parcels -= 1
        self.output.release(oldest.slot)


@dataclass(eq=False)
class ObservedQueue(Queue):
    """Holds on to the newest result until its observer asks for one."""

    is_asked: bool = False
    _newest: Header | None = None
    _shown: int | None = None

    def push(self, slot_message: SlotMessage) -> bool:
        header, newest = slot_message.header, self._newest
        if header.part == 0:
            while self.waiting:
                stale = self.waiting.pop()
                assert isinstance(stale, SlotMessage)
                self.parcels -= 1
                self.output.release(stale.slot)
        follows = newest is not None and (newest.sequence, newest.part + 1) == header[:2]
        if (header.part == 0 or follows) and self.parcels <= self.link.size:
            self._newest = header
            super().push(slot_message)
        return False

    def push_gap(self, gap: Gap) -> None:
        pass

    def pop(self) -> SlotMessage | Gap | None:
        if (
            not self.waiting
            or not self._newest
            or not (self.is_asked or self._newest.sequence == self._shown)
        ):
            return None
        if (slot_message := super().pop()) and self._newest.sequence != self._shown:
            self.is_asked, self._shown = False, self._newest.sequence
        return slot_message


def _append_gap(items: deque[SlotMessage | Gap], gap: Gap) -> None:
    last = items[-1] if items else None
    if isinstance(last, Gap) and last.dropped_at == gap.dropped_at and last.first + last.length == gap.first:
        items[-1] = last._replace(length=last.length + gap.length)
    else:
        items.append(gap)
