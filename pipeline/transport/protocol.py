"""What the supervisor and its workers tell each other: JSON lists, one a line, a verb first. Never pixels."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

MAX_EVENT_BYTES = 2**20
READ_BYTES = 2**16

# To a worker.
GO = "go"  # Sources may capture.
CREDIT = "credit"  # port, slot: free to be filled.
MESSAGE = "message"  # input, slot, header
GAP = "gap"  # input, gap
TRIGGER = "trigger"
END = "end"  # is_hurried: the inputs have ended; or, to a source, stop capturing.
STOPPING = "stopping"  # The sources have been told to end.
REFUSED = "refused"  # digest, reason: to a receiver, whose offer cannot be planned.
ABORT = "abort"  # The run has failed: close without finishing.

# To the supervisor.
READY = "ready"
PUBLISH = "publish"  # port, slot, header
SKIPPED = "skipped"  # gap: to send through all outputs.
DONE = "done"  # seconds of work, is_dropped: the oldest message or gap is dealt with.
ALIVE = "alive"  # From a source that is idle.
HEALTH = "health"  # a problem in words, or null.
FIGURES = "figures"  # values by name, in place of those before.
ASK = "ask"  # input: an observer wants the newest result.
OFFER_PIECE = "offer piece"  # base64: from a receiver, of what another host offers.
OFFERED = "offered"  # Those pieces are whole. If there were none, the stream has gone.
FINISHED = "finished"
FAILED = "failed"  # whether the input is at fault, message


def encode(*event: Any) -> bytes:
    encoded = _ENCODER.encode(event).encode()
    if len(encoded) > MAX_EVENT_BYTES:
        raise ValueError(f"a message's notes take {len(encoded)} bytes; the limit is {MAX_EVENT_BYTES}")
    return encoded + b"\n"


class Decoder:
    """Events from a stream of bytes, however it is cut."""

    def __init__(self) -> None:
        self._rest = ""

    def feed(self, received: bytes) -> list[list[Any]]:
        *lines, self._rest = (self._rest + received.decode("ascii")).split("\n")
        return [_DECODER.raw_decode(line)[0] for line in lines]


def _plain(value: object) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a message's notes hold JSON values, not {type(value).__name__}")


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain)
_DECODER = json.JSONDecoder()
