"""A receiver's socket: it admits one key, and puts each request together from its packets."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

import zmq
from zmq.auth.thread import ThreadAuthenticator

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.keys import for_zmq

_POLL_MS = 100
_FAREWELL_MS = 2000
_WARNING_SECONDS = 5.0


@dataclass
class PendingRequest:
    caller: bytes
    number: int
    request: wire.Request
    payload: bytearray = field(default_factory=bytearray)
    chunks: int = 0

    @property
    def missing_bytes(self) -> int:
        return getattr(self.request, "size", 0) - len(self.payload)


class Listener:
    def __init__(self, params: wire.LinkParams, message_bytes: int | None) -> None:
        """`message_bytes` is the one size that data may have, once the stream is known."""
        self._peer_key, self._message_bytes = for_zmq(params.peer_key), message_bytes
        self._caller: bytes | None = None
        self._call: PendingRequest | None = None
        self._warning_due = 0.0
        self.refusals, self.last_heard = 0, time.monotonic()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        # Before the socket is bound: CURVE alone admits anyone who knows this host's public key.
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.configure_curve_callback("*", self)
        self._authenticator.start()
        try:
            self._socket = wire.curve_socket(self._context, zmq.ROUTER, params)
            self._socket.curve_server = True
            self._socket.bind(params.endpoint)
        except zmq.ZMQError as error:
            self.close()
            reason = zmq.strerror(error.errno or 0)
            raise RunError(f"cannot listen on {params.address} port {params.port}: {reason}") from error

    def callback(self, domain: str, key: bytes) -> bool:
        """For the authenticator."""
        if key != self._peer_key:
            self._count_refusal("a caller's key is not that of the host which sends this stream")
        return key == self._peer_key

    def next_call(self) -> PendingRequest | None:
        """Takes at most one packet, and returns the request that it completes."""
        if not self._socket.poll(_POLL_MS):
            return None
        caller, packet, number = self._socket.recv(), wire.next_packet(self._socket), 0
        self.last_heard = time.monotonic()
        try:
            number, content = wire.unpack(packet)
            return self._take(caller, number, content)
        except InputError as error:
            self._refuse(caller, number, str(error))
            return None

    def reply(self, call: PendingRequest, answer: str) -> None:
        if isinstance(call.request, wire.Hello):
            self._caller, self._call = call.caller, None
        self._send(call.caller, call.number, answer=answer, chunks=call.chunks)

    def refuse(self, call: PendingRequest, reason: str) -> None:
        self._refuse(call.caller, call.number, reason)

    def close_gracefully(self, **reply: str) -> None:
        """Waits for the caller to hang up. If this end did, ZeroMQ would throw the unread reply away."""
        if self._caller:
            with self._socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
                self._send(self._caller, 0, **reply)
                monitor.poll(_FAREWELL_MS)
                self._socket.disable_monitor()
        self._caller = None

    def close(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.close()
        self._authenticator.stop()
        self._context.term()

    def _take(
        self, caller: bytes, number: int, content: wire.Request | wire.Reply | memoryview
    ) -> PendingRequest | None:
        if isinstance(content, wire.Hello):
            return PendingRequest(caller, number, content)
        if caller != self._caller:
            self._send(caller, number, answer="greet")
            return None
        if isinstance(content, memoryview):
            call = self._call
            if not call or call.number != number or len(content) > call.missing_bytes:
                raise InputError("more bytes came than were announced")
            call.payload += content
            call.chunks += 1
        elif isinstance(content, wire.Reply):
            raise InputError("a reply came in place of a request")
        elif isinstance(content, wire.Data) and content.size != self._message_bytes:
            raise InputError(f"a message has {content.size} bytes, where {self._message_bytes or 0} are due")
        else:
            call = PendingRequest(caller, number, content)
        self._call = call if call.missing_bytes else None
        if self._call:
            self.reply(call, "progress")
        return None if self._call else call

    def _refuse(self, caller: bytes, number: int, reason: str) -> None:
        if caller == self._caller:
            self._caller = self._call = None
        self._send(caller, number, answer="refused", reason=reason[:2000])
        self._count_refusal(reason)

    def _count_refusal(self, reason: str) -> None:
        self.refusals += 1
        if time.monotonic() >= self._warning_due:
            self._warning_due = time.monotonic() + _WARNING_SECONDS
            log.warning("refused", cause=reason, so_far=self.refusals)

    def _send(self, caller: bytes, number: int, **fields: object) -> None:
        self._socket.send_multipart(
            [caller, wire.pack(wire.REPLY, number, wire.Reply.model_validate(fields))]
        )
