"""What a link keeps in shared memory, so that a process at either end can die and lose nothing.

The producer writes the queue, and the consumer writes how far it has got. Neither ever waits for the other
to let go of anything, except that a consumer may wait while its producer drops a message.
"""

from __future__ import annotations

import fcntl
import json
import os
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from subframes.pipeline.routing.packets import GAP, Entry
from subframes.pipeline.transport.shared_memory import Descriptor, SharedState

MAX_REPLICAS = 32

# The producer writes these words.
HEAD = 0  # The position after the last entry.
REVISION = 1  # It changes whenever a waiting message is taken back.
DROPPED = 2  # The messages that found no room, or were taken back.
CREDIT_WANTED_AT = 3  # It waits for room, and wants to be woken once the consumer has passed this position.
# The consumer writes these.
DONE = 4  # Everything before this position has been dealt with.
ASKED = 5  # An observer wants the newest result.
CLAIM_START = 6  # For each replica, the positions that it has in hand.
CLAIM_STOP = CLAIM_START + MAX_REPLICAS
# The supervisor writes these.
GIVEN_UP = CLAIM_STOP + MAX_REPLICAS  # For each replica, 1 + the position of work that is to be dropped.
CLOSED = GIVEN_UP + MAX_REPLICAS  # The producer will add nothing more.
PAUSED = CLOSED + 1  # A new link gets nothing until every replica of its producer knows of it.


@dataclass(frozen=True)
class LinkRules:
    """How a link's queue behaves."""

    id: int
    consumer: str
    policy: str
    capacity: int
    """The messages that may be waiting or in hand."""
    applies_backpressure: bool


class QueueRecord(NamedTuple):
    head: int
    next_sequence: int
    """The one after the last whole message or gap."""
    marks: dict[str, list[int]]
    """By the producer's input, what the last message was made from, so that none is sent twice."""
    entries: list[Entry]


class LinkState(SharedState):
    def __init__(self, descriptor: Descriptor) -> None:
        super().__init__(descriptor, PAUSED + 1)

    @property
    def claimed(self) -> int:
        """The position after everything that the consumer has dealt with or has in hand."""
        return max(self.words[DONE], *self.words[CLAIM_STOP:GIVEN_UP])

    def read_queue(self) -> QueueRecord:
        (head, next_sequence, marks), *entries = json.loads(self.load() or "[[0,0,{}]]")
        return QueueRecord(head, next_sequence, marks, [Entry(*entry) for entry in entries])

    def messages_from(self, position: int) -> list[Entry]:
        return [x for x in self.read_queue().entries if x.slot != GAP and x.position >= position]

    def try_lock(self) -> bool:
        """The lock keeps a message from being claimed twice, or claimed while it is dropped."""
        try:
            fcntl.flock(self._own_descriptor.number, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(self) -> None:
        fcntl.flock(self._own_descriptor.number, fcntl.LOCK_UN)

    @cached_property
    def _own_descriptor(self) -> Descriptor:
        # Opened anew, since all who were passed one descriptor would share its lock.
        return Descriptor(os.open(f"/proc/self/fd/{self.descriptor.number}", os.O_RDWR))
