"""What two hosts say to each other, and the sockets that they say it on.

A request is one ZeroMQ message: a frame of JSON, followed by any payload. The sender keeps several in
flight, and the receiver answers each in order. It also sends beacons, so that silence means a cut link,
however slow the link is.
"""

from __future__ import annotations

import struct
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import zmq
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from subframes.errors import InputError
from subframes.pipeline.node import Params
from subframes.pipeline.remote.keys import read_secret_key
from subframes.pipeline.transport.shared_memory import MAX_HEADER_BYTES

VERSION = 2
MOST_IN_FLIGHT = 128
MAX_TEXT_BYTES = 2 * MAX_HEADER_BYTES
OFFER_FRAME_BYTES = 8 * 2**20
"""A stranger can make a receiver set aside memory for one frame, so a large offer takes several."""
SILENCE_SECONDS = 3.0

_NUMBER = struct.Struct("!Q")  # That of the request, before the JSON.

_Count = Annotated[int, Field(ge=0, lt=2**62)]
_Time = Annotated[int, Field(ge=0, lt=2**63)]
_Words = Annotated[str, Field(max_length=2000)]
Model = TypeVar("Model")


class LinkParams(Params):
    stream: str
    address: str
    port: int
    key_file: Path
    peer: str
    peer_key: str

    @property
    def endpoint(self) -> str:
        return f"tcp://{f'[{self.address}]' if ':' in self.address else self.address}:{self.port}"


class Hello(Params):
    """Opens a connection, and keeps an idle one open."""

    verb: Literal["hello"] = "hello"
    version: int
    stream: _Words
    digest: str = Field(max_length=64)
    """Of the offer."""
    delivered: _Count
    """All before this sequence number has been acknowledged, by this receiver or one before it."""
    is_from_a_file: bool


class Describe(Params):
    """Its payload is the offer."""

    verb: Literal["describe"] = "describe"


class Data(Params):
    """Its payload is the message, of the size that the offer gave."""

    verb: Literal["data"] = "data"
    sequence: _Count
    part: _Count
    host_ns: _Time
    age_ns: _Time
    """The hosts' clocks need not agree."""
    sensor_seconds: float | None
    notes: dict[str, Any]


class Skip(Params):
    verb: Literal["skip"] = "skip"
    first: _Count
    length: int = Field(ge=1, lt=2**62)
    dropped_at: _Words


class End(Params):
    verb: Literal["end"] = "end"
    how: Literal["whole", "stopped", "failed"]
    sequence: _Count
    """The first that was never sent."""


class Reply(Params):
    """Only `alive`, and the last words of a receiver that leaves, come unasked."""

    answer: Literal["alive", "done", "later", "describe", "greet", "refused"]
    reason: _Words = ""


Request = Hello | Describe | Data | Skip | End
_REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="verb")])
_REPLIES = TypeAdapter(Reply)


def pack(number: int, body: BaseModel) -> bytes:
    return _NUMBER.pack(number) + body.model_dump_json().encode()


def unpack_request(frame: bytes) -> tuple[int, Request]:
    """Raises `InputError` if it is malformed."""
    return _unpack(_REQUESTS, frame)


def unpack_reply(frames: list[bytes]) -> tuple[int, Reply]:
    """Raises `InputError` if it is malformed."""
    return _unpack(_REPLIES, frames[0] if len(frames) == 1 else b"")


def _unpack(schema: TypeAdapter[Model], frame: bytes) -> tuple[int, Model]:
    if not _NUMBER.size < len(frame) <= MAX_TEXT_BYTES:
        raise InputError("a packet is too short or too long")
    try:
        return _NUMBER.unpack_from(frame)[0], schema.validate_json(frame[_NUMBER.size :], strict=True)
    except ValidationError as error:
        reason = error.errors()[0]["msg"][:200]
        raise InputError(
            f"a malformed packet ({reason}); install the same subframes on both hosts"
        ) from error


def curve_socket(
    context: zmq.Context[Any], kind: int, params: LinkParams, largest_frame: int
) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.curve_secretkey = secret = read_secret_key(params.key_file)
    socket.curve_publickey = zmq.curve_public(secret)
    # ZeroMQ reads the length first, and cuts the connection rather than take a longer frame.
    socket.maxmsgsize = largest_frame + 64  # With CURVE's own header.
    socket.hwm, socket.linger, socket.ipv6 = 4 * MOST_IN_FLIGHT, 0, ":" in params.address
    socket.handshake_ivl = int(1000 * SILENCE_SECONDS)
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 60  # Clears away what a cut leaves half open.
    return socket
