"""What two hosts say to each other, and the sockets that they say it on.

The sender makes one request at a time. A request is a packet of JSON, followed by its payload in chunks. The
receiver answers each chunk, so silence means a cut link however slow it is, and no heartbeat is needed.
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
from subframes.pipeline.remote.stream_info import MAX_OFFER_BYTES

VERSION = 1
CHUNK_BYTES = 2**17
CHUNKS_IN_FLIGHT = 16
MAX_PACKET_BYTES = CHUNK_BYTES + 1024
SILENCE_SECONDS = 3.0

REQUEST, CHUNK, REPLY = b"Q", b"C", b"R"
_PREFIX = struct.Struct("!cQ")  # The kind of packet, and the number of the request that it belongs to.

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
    size: int = Field(ge=1, le=MAX_OFFER_BYTES)


class Data(Params):
    """Its payload is the message, of the size that the offer gave."""

    verb: Literal["data"] = "data"
    size: _Count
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
    place: _Words


class End(Params):
    verb: Literal["end"] = "end"
    how: Literal["whole", "stopped", "failed"]
    sequence: _Count
    """The first that was never sent."""


class Reply(Params):
    answer: Literal["progress", "done", "later", "describe", "greet", "refused"]
    chunks: _Count = 0
    """Received of this request."""
    reason: _Words = ""


Request = Hello | Describe | Data | Skip | End
_REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="verb")])
_REPLIES = TypeAdapter(Reply)


def pack(kind: bytes, number: int, body: BaseModel | memoryview) -> bytes:
    packet = _PREFIX.pack(kind, number) + (
        body if isinstance(body, memoryview) else body.model_dump_json().encode()
    )
    if len(packet) > MAX_PACKET_BYTES:
        raise InputError(
            f"a message's notes take {len(packet)} bytes; between hosts the limit is {CHUNK_BYTES}"
        )
    return packet


def unpack(packet: bytes) -> tuple[int, Request | Reply | memoryview]:
    """Raises `InputError` if it is malformed."""
    if len(packet) <= _PREFIX.size:
        raise InputError("a packet is too short")
    (kind, number), body = _PREFIX.unpack_from(packet), memoryview(packet)[_PREFIX.size :]
    if kind == CHUNK:
        return number, body
    if kind not in (REQUEST, REPLY):
        raise InputError("a packet is of no known kind")
    try:
        return number, (_REQUESTS if kind == REQUEST else _REPLIES).validate_json(bytes(body), strict=True)
    except ValidationError as error:
        raise InputError(f"a malformed packet: {error.errors()[0]['msg'][:200]}") from error


def next_packet(socket: zmq.Socket[bytes]) -> bytes:
    """A packet has one part. One with more is read to its end, and comes back empty, which is malformed."""
    packet = socket.recv()
    while socket.getsockopt(zmq.RCVMORE):
        socket.recv()
        packet = b""
    return packet


def curve_socket(context: zmq.Context[Any], kind: int, params: LinkParams) -> zmq.Socket[bytes]:
    socket = context.socket(kind)
    socket.curve_secretkey = secret = read_secret_key(params.key_file)
    socket.curve_publickey = zmq.curve_public(secret)
    # ZeroMQ reads the length first, and cuts the connection rather than take a longer packet.
    socket.maxmsgsize = MAX_PACKET_BYTES + 64  # With CURVE's own header.
    socket.hwm, socket.linger, socket.ipv6 = 4 * CHUNKS_IN_FLIGHT, 0, ":" in params.address
    socket.handshake_ivl = int(1000 * SILENCE_SECONDS)
    socket.tcp_keepalive, socket.tcp_keepalive_idle = 1, 60  # Clears away what a cut leaves half open.
    return socket
