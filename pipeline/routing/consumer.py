"""The consumer's end of a link: it claims entries in order, and gives credit for those that are done."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from subframes.pipeline.routing.link_state import (
    ASKED,
    CLAIM_START,
    CLAIM_STOP,
    CLOSED,
    CREDIT_WANTED_AT,
    DONE,
    GIVEN_UP,
    HEAD,
    REVISION,
    LinkRules,
    LinkState,
)
from subframes.pipeline.routing.packets import GAP, PACKET, Entry, credit_packet, decode_header
from subframes.pipeline.routing.producer import MOST_SPARE_GAPS, Send
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.transport.shared_memory import HeaderCopies


class Job(NamedTuple):
    """A message or a gap that a consumer has claimed, between two positions of its link."""

    start: int
    stop: int
    slot: int
    item: Header | Gap


class LinkBusy(Exception):
    """Another process holds the link's lock, which it does for some microseconds unless it is frozen."""


class InboundQueue:
    """The replicas of a node claim from one queue, and take turns, in its order, to finish their jobs."""

    def __init__(self, state: LinkState, headers: HeaderCopies, replica: int = 0, replicas: int = 1) -> None:
        self._state, self._words, self._headers = state, state.words, headers
        self._replica, self._replicas = replica, replicas
        self._waiting: deque[Entry] = deque()
        self._received: dict[int, bytes] = {}
        """The headers of waiting messages, by position."""
        self._head = self._cursor = self._words[DONE]
        # The first claim reads the queue, as packets that have waited may be for messages since dropped.
        self._revision: int | None = None
        self._shown: int | None = None
        self._is_first_claim = True
        self._words[ASKED] = 0

    def connect(self, rules: LinkRules, producers: Sequence[Send], other_replicas: Sequence[Send]) -> None:
        self.rules, self._producers, self._other_replicas = rules, producers, other_replicas

    def receive(self, packet: bytes) -> None:
        _, position, length, sequence, slot, part = PACKET.unpack_from(packet)
        waiting = self._waiting
        # Anything else is known already, or will be read from the link's state.
        if position != self._head or len(waiting) > self.rules.capacity + MOST_SPARE_GAPS:
            return
        self._head += length
        if slot != GAP:
            self._received[position] = packet[PACKET.size :]
            waiting.append(Entry(position, 1, sequence, slot, part))
            return
        entry = Entry.of_gap(position, Gap(sequence, length, json.loads(packet[PACKET.size :])))
        if waiting and waiting[-1].dropped_at == entry.dropped_at and (joined := waiting[-1].joined(entry)):
            waiting[-1] = joined
        else:
            waiting.append(entry)

    def ask(self) -> None:
        self._words[ASKED] = 1

    @property
    def is_closed(self) -> bool:
        """Whether the producer has ended. If so and `claim` then gives nothing, the stream has ended."""
        return bool(self._words[CLOSED])

    def claim(self) -> Job | None:
        """The next entry, which from now on cannot be dropped. After `LinkBusy`, it is to be tried again."""
        words = self._words
        if not self._waiting and words[HEAD] <= self._head and not (self._is_first_claim or words[CLOSED]):
            return None
        if self.rules.policy == "on_request" and not words[ASKED] and self._shown is None:
            return None
        # The lock is taken under any policy, since a reload may have changed the producer's already.
        if not self._state.try_lock():
            raise LinkBusy
        try:
            if self._revision != words[REVISION]:
                self._revision = words[REVISION]
                self._reload()
            return self._claim_as_replica() if self._replicas > 1 else self._claim()
        finally:
            self._state.unlock()

    @property
    def has_abandoned_work(self) -> bool:
        """Whether a replica that is not coming back has left a job, which the others must not outlast."""
        words = self._words
        return self._replicas > 1 and any(
            words[GIVEN_UP + n] == words[CLAIM_START + n] + 1 and words[CLAIM_STOP + n] > words[DONE]
            for n in range(self._replicas)
        )

    def is_given_up(self, job: Job) -> bool:
        return self._words[GIVEN_UP + self._replica] == job.start + 1

    def has_turn(self, job: Job) -> bool:
        """Whether every earlier job is done."""
        return self._words[DONE] >= job.start

    def finish(self, job: Job) -> None:
        """Frees the job's slot, and sends a credit to whoever waits for one."""
        self._words[DONE] = job.stop
        is_wanted = job.start < self._words[CREDIT_WANTED_AT] <= job.stop
        for send in (*self._producers, *self._other_replicas) if is_wanted else self._other_replicas:
            send(credit_packet(self.rules.id, job.stop))

    def drop_abandoned(self, drop: Callable[[Job], None]) -> None:
        """Has `drop` deal with the oldest job, if its replica is not coming back for it."""
        words = self._words
        for replica in range(self._replicas):
            start, stop = words[CLAIM_START + replica], words[CLAIM_STOP + replica]
            if words[GIVEN_UP + replica] == start + 1 and start == words[DONE] and self._state.try_lock():
                try:
                    if start == words[DONE] < stop == words[CLAIM_STOP + replica]:
                        drop(job := self._job_between(start, stop))
                        self.finish(job)
                finally:
                    self._state.unlock()

    def _claim(self) -> Job | None:
        waiting, start = self._waiting, self._cursor
        while waiting and waiting[0].position + waiting[0].length <= start:
            self._received.pop(waiting.popleft().position, None)
        if not waiting:
            self._reload()
        self._is_first_claim = False
        if not waiting or (self.rules.policy == "on_request" and not self._is_wanted()):
            return None
        entry = waiting.popleft()
        self._cursor = stop = entry.position + entry.length
        self._words[CLAIM_START + self._replica] = start
        self._words[CLAIM_STOP + self._replica] = max(stop, self._words[CLAIM_STOP + self._replica])
        return self._job(entry, start, stop)

    def _claim_as_replica(self) -> Job | None:
        words = self._words
        start, stop = words[CLAIM_START + self._replica], words[CLAIM_STOP + self._replica]
        if stop <= words[DONE]:
            self._cursor = self._state.claimed
            return self._claim()
        # The process before this one has died over that job.
        is_abandoned = words[GIVEN_UP + self._replica] == start + 1
        return None if is_abandoned else self._job_between(start, stop)

    def _is_wanted(self) -> bool:
        """An observer takes the first part of a result when it has asked, and later parts as they come."""
        waiting = self._waiting
        while waiting and waiting[0].part and waiting[0].sequence != self._shown:
            self._received.pop(waiting.popleft().position, None)
        if waiting and not waiting[0].part:
            self._shown = waiting[0].sequence if self._words[ASKED] else None
            if self._shown is not None:
                self._words[ASKED] = 0
        return bool(waiting) and self._shown is not None

    def _job_between(self, start: int, stop: int) -> Job:
        for entry in self._state.read_queue().entries:
            if entry.position < stop and entry.stop > start:
                return self._job(entry, start, stop)
        return Job(start, stop, GAP, Gap(0, 0, ""))

    def _job(self, entry: Entry, start: int, stop: int) -> Job:
        if entry.slot == GAP:
            return Job(start, stop, GAP, entry.gap_between(start, stop))
        header = self._received.pop(entry.position, None) or self._headers.read(
            entry.slot, entry.header_bytes
        )
        return Job(start, stop, entry.slot, decode_header(header))

    def _reload(self) -> None:
        self._head, _, _, entries = self._state.read_queue()
        self._waiting.clear()
        self._waiting.extend(entry for entry in entries if entry.stop > self._cursor)
        kept = self._received.keys() & {entry.position for entry in self._waiting}
        self._received = {position: self._received[position] for position in kept}
