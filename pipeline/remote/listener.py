"""A receiver's socket: it admits one key, checks each request, and keeps telling its caller that it lives."""

from __future__ import annotations

import time
from typing import NamedTuple

import zmq

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.keys import admit_only

_POLL_MS = 100
_FAREWELL_MS = 2000
_WARNING_SECONDS = 5.0
_SLOWEST_BYTES_PER_SECOND = 50_000


class Call(NamedTuple):
    caller: bytes
    number: int
    request: wire.Request
    payload: memoryview


class Listener:
    def __init__(self, params: wire.LinkParams, message_bytes: int | None) -> None:
        """`message_bytes` is the one size that data may have, once the stream is known."""
        self._message_bytes = message_bytes
        self._caller: bytes | None = None
        self._warning_due = self._beacon_due = 0.0
        self.refusals, self._last_heard = 0, time.monotonic()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        stranger = "a caller's key is not that of the host which sends this stream"
        self._authenticator = admit_only(
            self._context, [params.peer_key], lambda: self._count_refusal(stranger)
        )
        try:
            largest = max(message_bytes or 0, wire.OFFER_FRAME_BYTES)
            self._socket = wire.curve_socket(self._context, zmq.ROUTER, params, largest)
            self._socket.curve_server = self._socket.router_mandatory = True
            # The kernel then ends a connection whose beacons get no answer, and the caller is known as gone.
            self._socket.tcp_maxrt = int(1000 * wire.SILENCE_SECONDS)
            self._socket.bind(params.endpoint)
        except zmq.ZMQError as error:
            self.close()
            reason = zmq.strerror(error.errno or 0)
            raise RunError(f"cannot listen on {params.address} port {params.port}: {reason}") from error

    @property
    def is_silent(self) -> bool:
        """Whether nothing has come for too long. A connected caller may be sending a large message."""
        on_its_way = (self._message_bytes or 0) / _SLOWEST_BYTES_PER_SECOND if self._caller else 0
        return time.monotonic() > self._last_heard + 2 * wire.SILENCE_SECONDS + on_its_way

    def next_call(self) -> Call | None:
        self.send_beacon()
        if not self._socket.poll(_POLL_MS):
            return None
        identity, *frames = self._socket.recv_multipart(copy=False)
        caller, number, self._last_heard = identity.bytes, 0, time.monotonic()
        try:
            number, request = wire.unpack_request(frames[0].bytes)
            payload = (
                frames[1].buffer if len(frames) == 2 else memoryview(b"".join(x.buffer for x in frames[1:]))
            )
            return self._checked(Call(caller, number, request, payload))
        except InputError as error:
            self._refuse(caller, number, str(error))
            return None

    def send_beacon(self) -> None:
        """Lets the caller tell a slow link, or a full queue here, from a cut."""
        if self._caller and time.monotonic() >= self._beacon_due:
            self._beacon_due = time.monotonic() + wire.SILENCE_SECONDS / 4
            self._send(self._caller, 0, answer="alive")

    def reply(self, call: Call, answer: str) -> None:
        # Once a request is put off, none that was sent behind it may overtake it.
        is_welcome = answer == "done" or isinstance(call.request, wire.Hello)
        self._caller, self._last_heard = call.caller if is_welcome else None, time.monotonic()
        self._send(call.caller, call.number, answer=answer)

    def refuse(self, call: Call, reason: str) -> None:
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

    def _checked(self, call: Call) -> Call | None:
        request, size = call.request, call.payload.nbytes
        if not isinstance(request, wire.Hello) and call.caller != self._caller:
            self._send(call.caller, call.number, answer="greet")
            return None
        if isinstance(request, wire.Data) and size != self._message_bytes:
            raise InputError(f"a message has {size} bytes, where {self._message_bytes or 0} are due")
        if size and not isinstance(request, wire.Data | wire.Describe):
            raise InputError(f"a `{request.verb}` came with a payload")
        return call

    def _refuse(self, caller: bytes, number: int, reason: str) -> None:
        if caller == self._caller:
            self._caller = None
        self._send(caller, number, answer="refused", reason=reason[:2000])
        self._count_refusal(reason)

    def _count_refusal(self, reason: str) -> None:
        self.refusals += 1
        if time.monotonic() >= self._warning_due:
            self._warning_due = time.monotonic() + _WARNING_SECONDS
            log.warning("refused", cause=reason, so_far=self.refusals)

    def _send(self, caller: bytes, number: int, **fields: object) -> None:
        try:
            self._socket.send_multipart(
                [caller, wire.pack(number, wire.Reply.model_validate(fields))], zmq.NOBLOCK
            )
        except zmq.ZMQError:  # It has hung up, or has stopped reading.
            if caller == self._caller:
                self._caller = None
