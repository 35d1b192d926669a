"""A sender's connection: it makes one request at a time, and starts afresh after any fault."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

import zmq

from subframes.errors import InputError
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.keys import for_zmq

_POLL_MS = 100


class Connection:
    def __init__(self, params: wire.LinkParams, while_waiting: Callable[[], None]) -> None:
        self._params, self._while_waiting = params, while_waiting
        self._context, self._numbers = zmq.Context(), count(1)
        self._socket = self._connect()

    def request(self, request: wire.Request, payload: Sequence[memoryview] = ()) -> wire.Reply | None:
        """The last answer, or None if the link is cut."""
        number, size = next(self._numbers), wire.CHUNK_BYTES
        packet = wire.pack(wire.REQUEST, number, request)
        chunks = [piece[at : at + size] for piece in payload for at in range(0, len(piece), size)]
        with suppress(TimeoutError, InputError, zmq.Again):
            self._send(packet)
            sent = received = 0
            while True:
                while sent < min(len(chunks), received + wire.CHUNKS_IN_FLIGHT):
                    self._send(wire.pack(wire.CHUNK, number, chunks[sent]))
                    sent += 1
                if (reply := self._next_reply(number)).answer != "progress":
                    return reply
                received = reply.chunks
        # TCP would back off for minutes, and after an oversized packet ZeroMQ never connects again.
        self._socket.close()
        self._socket = self._connect()
        return None

    def close(self) -> None:
        self._context.destroy()

    def _connect(self) -> zmq.Socket[bytes]:
        socket = wire.curve_socket(self._context, zmq.DEALER, self._params)
        socket.curve_serverkey = for_zmq(self._params.peer_key)
        socket.immediate = True  # Nothing is queued while there is no connection.
        socket.connect(self._params.endpoint)
        return socket

    def _send(self, packet: bytes) -> None:
        self._await(lambda: self._socket.poll(_POLL_MS, zmq.POLLOUT))
        self._socket.send(packet, zmq.NOBLOCK)

    def _next_reply(self, number: int) -> wire.Reply:
        while True:
            self._await(lambda: self._socket.poll(_POLL_MS) or not self._socket.poll(0, zmq.POLLOUT))
            if not self._socket.poll(0):  # The receiver has hung up, as when it is replaced.
                return wire.Reply(answer="greet")
            answered, reply = wire.unpack(wire.next_packet(self._socket))
            if not isinstance(reply, wire.Reply):
                raise InputError("a request came in place of a reply")
            if answered in (number, 0):  # The receiver speaks unasked only as it leaves.
                return reply

    def _await(self, has_come: Callable[[], object]) -> None:
        deadline = time.monotonic() + wire.SILENCE_SECONDS
        self._while_waiting()
        while not has_come():
            self._while_waiting()
            if time.monotonic() > deadline:
                raise TimeoutError
