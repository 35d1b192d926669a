"""A worker's connection to its supervisor."""

from __future__ import annotations

import select
import socket
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any

from subframes.pipeline.transport import protocol

_ALIVE_SECONDS = 0.25


class Aborted(BaseException):
    """Another node has failed. Unwinds this one past any `except Exception`, without its `finish`."""


class ControlClient:
    """Sorts what arrives into credits and work, so that waiting for one does not lose the other."""

    def __init__(self, descriptor: int) -> None:
        self._socket, self._send_lock = socket.socket(fileno=descriptor), Lock()
        self._socket.set_inheritable(False)
        self._socket.setblocking(True)
        self._poller, self._decoder = select.poll(), protocol.Decoder()
        self._poller.register(descriptor, select.POLLIN)
        self._credits: defaultdict[str, deque[int]] = defaultdict(deque)
        self._work: deque[list[Any]] = deque()
        self.pending_look_ahead: deque[list[Any]] | None = None
        """If set, each message also goes here as it arrives."""
        self.told_to_end = False
        self.is_interrupted = False
        """Whether the end came from a stop or a reload, so that work which can wait should."""
        self.is_stopping = False
        self.refusal: list[str] | None = None
        self.on_idle: Callable[[], None] | None = None
        """Called each second that there is no work."""
        self.on_tick: Callable[[], None] | None = None
        self._last_sign_of_life = self._tick_due = 0.0
        self.seconds_waited = 0.0
        """For credits, which is not the node's own work."""

    def send(self, *event: Any) -> None:
        """From any thread."""
        encoded = protocol.encode(*event)
        with self._send_lock, suppress(ConnectionError):  # The next read ends this worker.
            self._socket.sendall(encoded, socket.MSG_NOSIGNAL)

    def next_work(self) -> list[Any]:
        while True:
            if self.on_tick and time.monotonic() >= self._tick_due:
                self._tick_due = time.monotonic() + 1
                self.on_tick()
            if self._work:
                break
            if not self.await_event(1) and self.on_idle:
                self.on_idle()
        return self._work.popleft()

    def has_credit(self, port: str) -> bool:
        if not self._credits[port]:
            self.poll()
        return bool(self._credits[port])

    def take_credit(self, port: str) -> int:
        credits = self._credits[port]
        while not credits:
            start = time.perf_counter()
            self._receive()
            self.seconds_waited += time.perf_counter() - start
        return credits.popleft()

    def put_back_credit(self, port: str, slot: int) -> None:
        self._credits[port].appendleft(slot)

    def poll(self) -> None:
        """What has already arrived."""
        while self.await_event(0):
            pass

    def await_event(self, seconds: float) -> bool:
        if has_come := bool(self._poller.poll(1e3 * seconds)):
            self._receive()
        return has_come

    def heartbeat(self) -> None:
        """Shows that a wait is no hang."""
        self.poll()
        if (now := time.monotonic()) > self._last_sign_of_life + _ALIVE_SECONDS:
            self._last_sign_of_life = now
            self.send(protocol.ALIVE)

    def listen(self, seconds: float = 0) -> None:
        """Takes in what has arrived, and what does within that time. Returns early when told to end."""
        deadline = time.monotonic() + seconds
        self.heartbeat()
        while not self.told_to_end and (left := deadline - time.monotonic()) > 0:
            self.await_event(min(left, _ALIVE_SECONDS))
            self.heartbeat()

    def _receive(self) -> None:
        if not (received := self._socket.recv(protocol.READ_BYTES)):
            raise Aborted
        for event in self._decoder.feed(received):
            verb = event[0]
            if verb == protocol.CREDIT:
                self._credits[event[1]].append(event[2])
            elif verb == protocol.ABORT:
                raise Aborted
            elif verb == protocol.STOPPING:
                self.is_stopping = True
            elif verb == protocol.REFUSED:
                self.refusal = event[1:]
            else:
                self._work.append(event)
                if verb == protocol.END:
                    self.told_to_end, self.is_interrupted = True, event[1]
                elif verb == protocol.MESSAGE and self.pending_look_ahead is not None:
                    self.pending_look_ahead.append(event)
