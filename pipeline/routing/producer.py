"""The producer's end of a link: it queues, drops and counts, and gives out the slots of its output."""

from __future__ import annotations

import json
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from pydantic_core import to_json

from subframes.pipeline.routing.link_state import (
    ASKED,
    CREDIT_WANTED_AT,
    DONE,
    DROPPED,
    HEAD,
    PAUSED,
    REVISION,
    LinkRules,
    LinkState,
)
from subframes.pipeline.routing.packets import GAP, PACKET, Entry, encode_header
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.transport.shared_memory import HeaderCopies

# A consumer that is away for weeks must not make its queue grow.
MOST_SPARE_GAPS = 64

Send = Callable[[bytes], None]
Mark = tuple[str, list[int]]
"""An input's name, and numbers that grow with each message made from that input but repeat on a retry."""


class OutboundQueue:
    """Every change is saved in the link's state before the consumer hears of it."""

    def __init__(
        self, rules: LinkRules, state: LinkState, consumers: Sequence[Send], is_open: bool = True
    ) -> None:
        """A queue that is not open only keeps its slots, until a consumer that is leaving has read them."""
        self.rules, self.is_open = rules, is_open
        self._state, self._words, self._consumers = state, state.words, consumers
        self._next_part = -1, 0

    def load(self, output: Output) -> None:
        self._output, self._version = output, self._state.version
        self._head, self._next_sequence, self._marks, entries = self._state.read_queue()
        self._entries, self._texts = deque(entries), deque(entry.as_json() for entry in entries)
        slots = [entry.slot for entry in entries if entry.slot != GAP]
        self._messages = len(slots)
        for slot in slots:
            output.readers[slot] += 1

    @property
    def is_stale(self) -> bool:
        return self._version != self._state.version

    @property
    def is_full(self) -> bool:
        return self._messages >= self.rules.capacity

    def ask_for_credit(self) -> None:
        """A deep queue may drain by a third first, so that one waking serves several messages."""
        self._words[CREDIT_WANTED_AT] = self._entries[(self._messages - 1) // 3].stop

    def take_credits(self) -> None:
        entries, done = self._entries, self._words[DONE]
        while entries and entries[0].position + entries[0].length <= done:
            self._texts.popleft()
            if (slot := entries.popleft().slot) != GAP:
                self._messages -= 1
                self._output.release(slot)

    def push(self, slot: int, header: Header, encoded: bytes, is_whole: bool, mark: Mark | None) -> None:
        if self._words[PAUSED]:
            return
        if mark:
            if mark[1] <= self._marks.get(mark[0], []):  # The process before this one has sent it.
                return
            self._marks[mark[0]] = mark[1]
        sequence, policy = header.sequence, self.rules.policy
        if policy == "on_request":
            if not self._make_room_for_observer(header):
                return
        elif self.is_full and not self.rules.applies_backpressure and not self._drop_oldest():
            self._append_gap(Gap(sequence, 1, self.rules.consumer))
            self._words[DROPPED] += 1
            return
        entry = Entry(self._head, 1, sequence, slot, header.part, len(encoded))
        self._entries.append(entry)
        self._texts.append(entry.as_json())
        self._messages += 1
        self._output.readers[slot] += 1
        self._head, self._next_sequence = self._head + 1, sequence + is_whole
        self._next_part = sequence, header.part + 1
        self._save()
        if policy != "on_request" or self._is_wanted(entry):
            self._send(entry, encoded)

    def push_gap(self, gap: Gap) -> None:
        end = gap.first + gap.length
        if gap.first < self._next_sequence <= end:  # The process before this one has sent some of it.
            gap = gap._replace(first=self._next_sequence, length=end - self._next_sequence)
        if gap.length > 0 and self.rules.policy != "on_request" and not self._words[PAUSED]:
            self._append_gap(gap)

    def _append_gap(self, gap: Gap) -> None:
        entry = Entry.of_gap(self._head, gap)
        self._entries.append(entry)
        self._texts.append(entry.as_json())
        self._join(len(self._entries) - 1)
        self._head, self._next_sequence = entry.stop, gap.first + gap.length
        self._save()
        self._send(entry, json.dumps(gap.dropped_at).encode())

    def _drop_oldest(self) -> bool:
        """Turns the oldest message that the consumer has not claimed into a gap, however stuck that is."""
        # A live source cannot wait, so under `block` it is the incoming message that is dropped.
        if self.rules.policy == "block" or not self._state.try_lock():
            return False
        try:
            claimed = self._state.claimed
            waiting = (n for n, x in enumerate(self._entries) if x.slot != GAP and x.position >= claimed)
            if (index := next(waiting, None)) is None:
                return False
            oldest = self._entries[index]
            self._words[REVISION] += 1
            self._replace(index, Entry.of_gap(oldest.position, Gap(oldest.sequence, 1, self.rules.consumer)))
            self._join(index)
            self._messages -= 1
            self._output.release(oldest.slot)
            self._save()
            self._words[DROPPED] += 1
            return True
        finally:
            self._state.unlock()

    def _make_room_for_observer(self, header: Header) -> bool:
        """Keeps only the newest result, from its first part on. Returns whether the message is to follow."""
        entries = self._entries
        if header.part:
            return self._next_part == header[:2] and not self.is_full
        if entries and self._state.try_lock():
            try:
                claimed = self._state.claimed
                self._words[REVISION] += 1
                while entries and entries[-1].position >= claimed:
                    self._texts.pop()
                    self._messages -= 1
                    self._output.release(entries.pop().slot)
                self._save()
            finally:
                self._state.unlock()
        return not self.is_full

    def _is_wanted(self, entry: Entry) -> bool:
        """Whether an observer is to be woken: it has asked, or has begun on this result."""
        return bool(self._words[ASKED]) or self._state.claimed > entry.position - entry.part

    def _join(self, index: int) -> None:
        """Makes one gap of this one and the one before, if they say the same or there are too many."""
        entries = self._entries
        is_alike = index and entries[index - 1].dropped_at == entries[index].dropped_at
        if is_alike and (joined := entries[index - 1].joined(entries[index])):
            self._replace(index - 1, joined)
            del entries[index], self._texts[index]
        if len(entries) > 2 * self._messages + MOST_SPARE_GAPS:
            # The counts stay exact. Only the place that an old gap names is lost, or the gap itself.
            index = next(n for n in range(1, len(entries)) if entries[n - 1].slot == entries[n].slot == GAP)
            self._replace(index - 1, entries[index - 1].joined(entries[index]) or entries[index - 1])
            del entries[index], self._texts[index]

    def _replace(self, index: int, entry: Entry) -> None:
        self._entries[index], self._texts[index] = entry, entry.as_json()

    def _save(self) -> None:
        first = b"[%d,%d,%b]" % (self._head, self._next_sequence, to_json(self._marks))
        self._state.save(b"[%b]" % b",".join((first, *self._texts)))
        self._version, self._words[HEAD] = self._state.version, self._head

    def _send(self, entry: Entry, payload: bytes) -> None:
        packet = PACKET.pack(self.rules.id, *entry[:5]) + payload
        for send in self._consumers:
            send(packet)


class Output:
    """The slots of one output and the queues that it feeds. A slot is free while no queue holds it."""

    def __init__(self, headers: HeaderCopies, parts: int) -> None:
        self._headers, self._parts = headers, parts
        self._queues: Sequence[OutboundQueue] = ()
        self._taken: set[int] = set()
        self.readers: defaultdict[int, int] = defaultdict(int)

    def connect(self, queues: Sequence[OutboundQueue], slots: int) -> None:
        self._queues, self._slots = queues, slots
        self._open = [queue for queue in queues if queue.is_open]
        self._blocking = [queue for queue in self._open if queue.rules.applies_backpressure]
        self.readers = defaultdict(int, dict.fromkeys(self._taken, 1))
        for queue in queues:
            queue.load(self)
        # The slot that was freed last is used first, as it is the likeliest to be in the cache.
        self._free = [slot for slot in reversed(range(slots)) if not self.readers[slot]]

    def refresh(self) -> None:
        """Takes in what another replica has sent."""
        if any(queue.is_stale for queue in self._queues):
            self.connect(self._queues, self._slots)

    def has_slot(self) -> bool:
        for queue in self._queues:
            queue.take_credits()
        return bool(self._free)

    def has_room(self) -> bool:
        """Whether no consumer holds the producer back."""
        for queue in self._blocking:
            queue.take_credits()
            if queue.is_full:
                queue.ask_for_credit()
                queue.take_credits()  # The consumer may have passed that position before it was asked.
                if queue.is_full:
                    return False
        return True

    def take_slot(self) -> int:
        self._taken.add(slot := self._free.pop())
        self.readers[slot] = 1
        return slot

    def put_back(self, slot: int) -> None:
        self._taken.remove(slot)
        self.release(slot)

    def release(self, slot: int) -> None:
        self.readers[slot] -= 1
        if not self.readers[slot]:
            self._free.append(slot)

    def publish(self, slot: int, header: Header, mark: Mark | None) -> None:
        try:
            self._headers.write(slot, encoded := encode_header(header))
            for queue in self._open:
                queue.take_credits()
                queue.push(slot, header, encoded, header.part == self._parts - 1, mark)
        finally:
            self.put_back(slot)

    def skip(self, gap: Gap) -> None:
        for queue in self._open:
            queue.take_credits()
            queue.push_gap(gap)
