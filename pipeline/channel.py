"""A worker's connection to its supervisor."""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from threading import Lock
from typing import Any

import zmq

from subframes.pipeline import protocol

_LINGER_MS = 5000
_ALIVE_SECONDS = 0.25


class Aborted(BaseException):
    """Another node has failed. Unwinds this one past any `except Exception`, without its `finish`."""


class Channel:
    """Sorts what arrives into credits and work, so that waiting for one does not lose the other."""

    def __init__(self, address: str, identity: str) -> None:
        self._context = zmq.Context()
        self._socket = self._connect(address, identity.encode())
        self._aside, self._aside_lock = self._connect(address, identity.encode() + protocol.ASIDE), Lock()
        self._credits: defaultdict[str, deque[int]] = defaultdict(deque)
        self._work: deque[list[Any]] = deque()
        self._unannounced: deque[list[Any]] = deque()
        self.told_to_end = False
        self.is_hurried = False
        """Whether the end came from a stop or a reload, so that work which can wait should."""
        self._last_sent = 0.0
        self.seconds_waited = 0.0
        """For credits, which is not the node's own work."""

    def send(self, *event: Any) -> None:
        self._socket.send(protocol.encode(*event))
        self._last_sent = time.monotonic()

    def send_from_any_thread(self, *event: Any) -> None:
        with self._aside_lock:
            if not self._aside.closed:
                self._aside.send(protocol.encode(*event))

    def next_work(self) -> list[Any]:
        while not self._work:
            self._receive()
        return self._work.popleft()

    def newly_arrived(self) -> Iterator[list[Any]]:
        """The messages not yet given here, whether they still wait or have just been taken as work."""
        while self._socket.poll(0):
            self._receive()
        while self._unannounced:
            yield self._unannounced.popleft()

    def has_credit(self, port: str) -> bool:
        return bool(self._credits[port])

    def take_credit(self, port: str) -> int:
        start = time.perf_counter()
        while not self._credits[port]:
            self._receive()
        self.seconds_waited += time.perf_counter() - start
        return self._credits[port].popleft()

    def put_back_credit(self, port: str, slot: int) -> None:
        self._credits[port].appendleft(slot)

    def listen(self, seconds: float = 0) -> None:
        """Takes in what has arrived, and what does within that time. Returns early when told to end."""
        deadline = time.monotonic() + seconds
        while not self.told_to_end:
            now = time.monotonic()
            if now > self._last_sent + _ALIVE_SECONDS:
                self.send(protocol.ALIVE)
            if self._socket.poll(math.ceil(1e3 * min(max(deadline - now, 0), _ALIVE_SECONDS))):
                self._receive()
            elif time.monotonic() >= deadline:
                return

    def close(self) -> None:
        self._socket.close()
        with self._aside_lock:
            self._aside.close()
        self._context.term()

    def _connect(self, address: str, identity: bytes) -> zmq.Socket[bytes]:
        socket = self._context.socket(zmq.DEALER)
        socket.routing_id = identity
        socket.linger = _LINGER_MS
        socket.hwm = 0  # Credits bound the traffic; a limit here could only lose some.
        socket.connect(address)
        return socket

    def _receive(self) -> None:
        event = protocol.decode(self._socket.recv())
        if event[0] == protocol.ABORT:
            raise Aborted
        if event[0] == protocol.CREDIT:
            self._credits[event[1]].append(event[2])
        else:
            if event[0] == protocol.END:
                self.told_to_end, self.is_hurried = True, event[1]
            elif event[0] == protocol.MESSAGE:
                self._unannounced.append(event)
            self._work.append(event)
