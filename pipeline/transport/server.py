"""The supervisor's end of each worker's socket. It never waits for one of them."""

from __future__ import annotations

import select
import socket
import time
from collections.abc import Callable
from typing import Any

from subframes.pipeline.transport import protocol


class Connection:
    def __init__(self, own_end: socket.socket, on_event: Callable[..., None]) -> None:
        self.socket, self.on_event = own_end, on_event
        self.decoder = protocol.Decoder()
        self.unsent = b""
        self.would_block = False


class ControlServer:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self._lines: dict[int, Connection] = {}
        self._callbacks: dict[int, Callable[[], None]] = {}
        self._to_flush: list[Connection] = []
        self.last_heard = 0.0

    def connect(self, on_event: Callable[..., None]) -> tuple[Connection, socket.socket]:
        """Also returns the worker's end. The pair has no name, so no other process can reach it."""
        own_end, other_end = socket.socketpair()
        own_end.setblocking(False)
        self._lines[own_end.fileno()] = line = Connection(own_end, on_event)
        self._poller.register(own_end, select.EPOLLIN)
        return line, other_end

    def disconnect(self, line: Connection) -> None:
        if self._lines.pop(line.socket.fileno(), None):
            self._poller.unregister(line.socket)
            line.socket.close()

    def when_readable(self, descriptor: int, callback: Callable[[], None]) -> None:
        self._poller.register(descriptor, select.EPOLLIN)
        self._callbacks[descriptor] = callback

    def send(self, line: Connection, *event: Any) -> None:
        """Events gather until `flush`, so that a busy worker is woken once for several."""
        if not line.unsent:
            self._to_flush.append(line)
        line.unsent += protocol.encode(*event)

    def flush(self) -> None:
        for line in self._to_flush:
            self._write(line)
        self._to_flush.clear()

    def serve_until(self, deadline: float) -> None:
        self.flush()
        while True:
            ready, now = self._poller.poll(max(0, deadline - time.monotonic())), time.monotonic()
            for descriptor, flags in ready:
                if not (line := self._lines.get(descriptor)):
                    self._callbacks[descriptor]()
                elif flags == select.EPOLLOUT:
                    self._write(line)
                else:
                    self.last_heard = now
                    self._read(line)
            self.flush()
            if now >= deadline:
                return

    def close(self) -> None:
        for line in list(self._lines.values()):
            self.disconnect(line)
        self._poller.close()

    def _read(self, line: Connection) -> None:
        try:
            received = line.socket.recv(protocol.READ_BYTES)
        except ConnectionError:
            received = b""
        if not received:
            self.disconnect(line)
        for event in line.decoder.feed(received):
            line.on_event(*event)

    def _write(self, line: Connection) -> None:
        try:
            line.unsent = line.unsent[line.socket.send(line.unsent, socket.MSG_NOSIGNAL) :]
        except BlockingIOError:
            pass
        except OSError:  # The worker has died, which its keeper will see.
            line.unsent = b""
        if line.would_block != bool(line.unsent) and line.socket.fileno() in self._lines:
            line.would_block = bool(line.unsent)
            self._poller.modify(line.socket, select.EPOLLIN | (select.EPOLLOUT if line.unsent else 0))
