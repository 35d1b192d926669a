"""What a worker tells the supervisor of its work. It is shared memory, so telling never waits."""

from __future__ import annotations

import json
import time
from enum import IntEnum
from typing import Any

from subframes.pipeline.node import Resume
from subframes.pipeline.transport.shared_memory import Descriptor, SharedState

BEATS = 0  # It grows for as long as the node's own thread gets on.
ACTIVITY = 1
BUSY_SINCE_NS = 2  # When the work on the message in hand began, or 0.
JOB_LINK = 3  # The id of the link whose oldest entry is in hand, or 0.
JOBS = 4  # Messages and gaps that were dealt with or captured.
CAPTURED, PROCESSED, DROPPED = 5, 6, 7  # In sequence numbers.
BUSY_NS, LONGEST_NS = 8, 9
IS_FINISHING = 10
_RESUME_NS, _RESUME_PART, _RESUME_SEQUENCE = 11, 12, 13
_SAMPLES, _RING = 14, 15
_RING_LENGTH = 1024  # Only its newer half is read, so the worker cannot overtake the reader.

Sample = tuple[float, float, float]
"""When a sequence number was done, its latency, and the work on it, all in seconds."""


class Activity(IntEnum):
    WORKING = 0
    WAITING_FOR_INPUT = 1
    WAITING_FOR_OTHERS = 2


class Vitals(SharedState):
    """The counts of one process. Its record holds the node's problems and figures."""

    def __init__(self, descriptor: Descriptor) -> None:
        super().__init__(descriptor, _RING + 3 * _RING_LENGTH)
        self._busy_ns_sampled = self._samples_read = 0

    @property
    def resume(self) -> Resume | None:
        words = self.words
        position = words[_RESUME_SEQUENCE], words[_RESUME_NS], words[_RESUME_PART]
        return Resume(*position) if words[_RESUME_NS] else None

    def note_resume(self, sequence: int, monotonic_ns: int, part: int = 0) -> None:
        words = self.words
        words[_RESUME_SEQUENCE], words[_RESUME_PART], words[_RESUME_NS] = sequence, part, monotonic_ns or 1

    def note_sample(self, captured_ns: int) -> None:
        words, now = self.words, time.monotonic_ns()
        at = _RING + 3 * (words[_SAMPLES] % _RING_LENGTH)
        words[at], words[at + 1], words[at + 2] = (
            now,
            now - captured_ns,
            words[BUSY_NS] - self._busy_ns_sampled,
        )
        self._busy_ns_sampled = words[BUSY_NS]
        words[_SAMPLES] += 1

    def new_samples(self) -> list[Sample]:
        words, first, self._samples_read = self.words, self._samples_read, self.words[_SAMPLES]
        numbers = range(max(first, self._samples_read - _RING_LENGTH // 2), self._samples_read)
        places = [_RING + 3 * (number % _RING_LENGTH) for number in numbers]
        return [(words[at] / 1e9, words[at + 1] / 1e9, words[at + 2] / 1e9) for at in places]

    def write_report(self, problems: dict[str, str], figures: dict[str, Any]) -> None:
        self.save(json.dumps([problems, figures]).encode())

    def read_report(self) -> tuple[dict[str, str], dict[str, Any]]:
        problems, figures = json.loads(self.load() or "[{},{}]")
        return problems, figures
