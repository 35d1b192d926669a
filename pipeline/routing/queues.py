"""The two ends of a link, as the router keeps them: an output's slots, and an input's bounded queue."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from subframes.pipeline.graph.model import Link
from subframes.pipeline.streams import Gap, Header


class Parcel(NamedTuple):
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
    early: Counter[str] = field(default_factory=Counter)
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

    def new_credits(self, seat: str) -> list[int]:
        most, credits, granted = self._most_credits, self.credits[seat], []
        for queue in self.queues:
            if queue.holds_back:  # One more than it holds: the message that the producer is still writing.
                most = min(most, queue.link.size + queue.takers + 1 - queue.parcels)
        while len(credits) + self.early.get(seat, 0) < most and self._free:
            slot = self._free.pop()  # The one last used is the likeliest to be in the cache.
            credits.add(slot)
            granted.append(slot)
        return granted

    def spend_credit(self, seat: str, slot: int) -> None:
        """The slot is then held until it has been handed out."""
        self.credits[seat].remove(slot)
        self.readers[slot] = 1

    def take_credits_back(self, seat: str) -> None:
        self._free += self.credits.pop(seat, ())


@dataclass(eq=False)
class Queue:
    link: Link
    output: Output
    holds_back: bool = False
    is_paused: bool = False
    takers: int = 1
    """The consumer's replicas."""
    waiting: deque[Parcel | Gap] = field(default_factory=deque)
    parcels: int = 0
    """Waiting, or handed over."""
    _handed_over: int = 0

    def push(self, parcel: Parcel) -> bool:
        """Returns whether a message had to be dropped."""
        is_full = not self.holds_back and self.parcels >= self.link.size + self.takers
        # A live source cannot wait, so under `block` it is the newest that gives way.
        if is_full and (self.link.policy == "block" or self.parcels == self._handed_over):
            self.push_gap(Gap(parcel.header.sequence, 1, self.link.consumer))
            return True
        if is_full:
            self._drop_oldest()
        self.waiting.append(parcel)
        self.parcels += 1
        self.output.readers[parcel.slot] += 1
        return is_full

    def push_gap(self, gap: Gap) -> None:
        _append_gap(self.waiting, gap)

    def pop(self) -> Parcel | Gap | None:
        """The next item to hand over, if there is room. What is handed over can no longer be dropped."""
        window = self.takers + (self.link.size if self.link.policy == "block" else 0)
        # Gaps take no room in the window, or a node that always lags would be handed nothing else.
        if not self.waiting or self.is_paused or self._handed_over >= window:
            return None
        self._handed_over += isinstance(self.waiting[0], Parcel)
        return self.waiting.popleft()

    def forget(self, parcel: Parcel) -> None:
        """Of one that was handed over."""
        self.parcels -= 1
        self._handed_over -= 1
        self.output.release(parcel.slot)

    def _drop_oldest(self) -> None:
        gaps: deque[Parcel | Gap] = deque()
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

    def push(self, parcel: Parcel) -> bool:
        header, newest = parcel.header, self._newest
        if header.part == 0:
            while self.waiting:
                stale = self.waiting.pop()
                assert isinstance(stale, Parcel)
                self.parcels -= 1
                self.output.release(stale.slot)
        follows = newest is not None and (newest.sequence, newest.part + 1) == header[:2]
        if (header.part == 0 or follows) and self.parcels <= self.link.size:
            self._newest = header
            super().push(parcel)
        return False

    def push_gap(self, gap: Gap) -> None:
        pass

    def pop(self) -> Parcel | Gap | None:
        if (
            not self.waiting
            or not self._newest
            or not (self.is_asked or self._newest.sequence == self._shown)
        ):
            return None
        if (parcel := super().pop()) and self._newest.sequence != self._shown:
            self.is_asked, self._shown = False, self._newest.sequence
        return parcel


def _append_gap(items: deque[Parcel | Gap], gap: Gap) -> None:
    last = items[-1] if items else None
    if isinstance(last, Gap) and last.place == gap.place and last.first + last.length == gap.first:
        items[-1] = last._replace(length=last.length + gap.length)
    else:
        items.append(gap)
