"""The entries of a link's queue, and the packets that carry them and their credits over ZeroMQ."""

from __future__ import annotations

import json
import struct
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from subframes.errors import RunError
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.transport.shared_memory import MAX_HEADER_BYTES

GAP, CREDIT = -1, -2
"""These stand in place of a slot's number."""

PACKET = struct.Struct("6q")
"""A link's id and the first five fields of an `Entry`. A message's header follows, or a gap's place."""


class Entry(NamedTuple):
    """A message or a gap in a link's queue."""

    position: int
    """Positions count up along a link: by one for a message, and by its length for a gap."""
    length: int
    sequence: int
    slot: int
    part: int = 0
    header_bytes: int = 0
    dropped_at: str = ""

    @classmethod
    def of_gap(cls, position: int, gap: Gap) -> Entry:
        return cls(position, gap.length, gap.first, GAP, 0, 0, gap.dropped_at)

    @property
    def stop(self) -> int:
        return self.position + self.length

    def gap_between(self, start: int, stop: int) -> Gap:
        """The gap that covers those of this entry's sequence numbers that lie between two positions."""
        start, stop = max(start, self.position), min(stop, self.stop)
        return Gap(self.sequence + start - self.position, stop - start, self.dropped_at)

    def joined(self, later: Entry) -> Entry | None:
        """One gap for both, if both are gaps and the later one follows directly."""
        follows = later.position == self.stop and later.sequence == self.sequence + self.length
        is_one = self.slot == later.slot == GAP and follows
        return self._replace(length=self.length + later.length) if is_one else None

    def as_json(self) -> bytes:
        return b"[%d,%d,%d,%d,%d,%d]" % self[:6] if self.slot != GAP else json.dumps(self).encode()


def credit_packet(link_id: int, done: int) -> bytes:
    """Tells a producer that everything before the position `done` has been dealt with."""
    return PACKET.pack(link_id, done, 0, 0, CREDIT, 0)


def encode_header(header: Header) -> bytes:
    encoded = _ENCODER.encode(header).encode()
    if len(encoded) > MAX_HEADER_BYTES:
        raise RunError(f"a message's notes take {len(encoded)} bytes; the limit is {MAX_HEADER_BYTES}")
    return encoded


def decode_header(encoded: bytes) -> Header:
    try:
        return Header(*from_json(encoded))
    except ValueError:  # The fast parser refuses the lone surrogates that stand for bytes in a file's name.
        return Header(*json.loads(encoded))


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise RunError(f"a message's notes hold JSON values, not {type(value).__name__}")


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain)
