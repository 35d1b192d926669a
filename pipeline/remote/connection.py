"""A sender's connection. Requests go out without waiting for replies, and any fault starts it afresh."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

import zmq

from subframes.errors import InputError
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.keys import for_zmq

_POLL_SECONDS = 0.1

Wait = Callable[[float, int], None]
"""Waits at most that many seconds for a descriptor to become readable."""


class Connection:
    def __init__(self, params: wire.LinkParams, wait: Wait) -> None:
        self._params, self._wait = params, wait
        self._context, self._numbers = zmq.Context(), count(1)
        self._unanswered: deque[int] = deque()
        self._socket = self._connect()

    def send(self, request: wire.Request, payload: Sequence[memoryview] = ()) -> None:
        """The payload is copied. If the link is down, `next_reply` says so."""
        self._unanswered.append(number := next(self._numbers))
        with suppress(zmq.Again):
            self._socket.send_multipart([wire.pack(number, request), *payload], zmq.NOBLOCK)

    def next_reply(self) -> wire.Reply | None:
        """Waits for the reply to the oldest request. Returns None if the link is cut.

        After any reply but `done`, the requests that were sent behind that one are void.
        """
        try:
            reply = self._await_reply()
        except (TimeoutError, InputError):
            # TCP would back off for minutes, and after an oversized packet ZeroMQ never connects again.
            self._socket.close()
            self._socket, reply = self._connect(), None
        if reply and reply.answer == "done":
            self._unanswered.popleft()
        else:
            self._unanswered.clear()
        return reply

    def request(self, request: wire.Request, payload: Sequence[memoryview] = ()) -> wire.Reply | None:
        """Makes one request on its own, once there is a connection."""
        self._unanswered.clear()
        deadline = time.monotonic() + wire.SILENCE_SECONDS
        while not self._events() & zmq.POLLOUT and time.monotonic() < deadline:
            self._wait(_POLL_SECONDS, self._socket.fileno())
        if not self._events() & zmq.POLLOUT:
            self._socket.close()
            self._socket = self._connect()
            return None
        self.send(request, payload)
        return self.next_reply()

    def close(self) -> None:
        self._context.destroy()

    def _connect(self) -> zmq.Socket[bytes]:
        socket = wire.curve_socket(self._context, zmq.DEALER, self._params, wire.MAX_TEXT_BYTES)
        socket.curve_serverkey = for_zmq(self._params.peer_key)
        socket.immediate = True  # Nothing is queued while there is no connection.
        socket.connect(self._params.endpoint)
        return socket

    def _events(self) -> int:
        return int(self._socket.events)

    def _await_reply(self) -> wire.Reply:
        deadline = time.monotonic() + wire.SILENCE_SECONDS
        while True:
            # Reading the events clears the descriptor, so they are read once before each wait.
            if (events := self._events()) & zmq.POLLIN:
                number, reply = wire.unpack_reply(self._socket.recv_multipart())
                if reply.answer == "alive":
                    deadline = time.monotonic() + wire.SILENCE_SECONDS
                elif number == self._unanswered[0] or not number:  # It speaks unasked only as it leaves.
                    return reply
                elif number > self._unanswered[0]:  # The oldest was lost as the connection was renewed.
                    return wire.Reply(answer="greet")
            elif not events & zmq.POLLOUT:  # The receiver has hung up, as when it is replaced.
                return wire.Reply(answer="greet")
            elif time.monotonic() > deadline:
                raise TimeoutError
            else:
                self._wait(_POLL_SECONDS, self._socket.fileno())
