"""The supervisor's socket, which every worker connects to."""

from __future__ import annotations

import os
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import zmq

from subframes.pipeline import protocol

_BATCH = 256


class Switchboard:
    def __init__(self) -> None:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.linger = 0
        self._socket.hwm = 0  # Credits bound the traffic; at a limit, this socket would drop silently.
        self._socket.maxmsgsize = protocol.MAX_EVENT_BYTES
        # An abstract name leaves no file behind, but has no permissions. The filter keeps other users out.
        self._socket.setsockopt(zmq.IPC_FILTER_UID, os.geteuid())
        self.address = f"ipc://@subframes-{secrets.token_hex(8)}"
        self._socket.bind(self.address)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._callbacks: dict[int, Callable[[], None]] = {}

    def when_readable(self, descriptor: int, callback: Callable[[], None]) -> None:
        """It is called from within `receive`."""
        self._poller.register(descriptor, zmq.POLLIN)
        self._callbacks[descriptor] = callback

    @staticmethod
    def new_identity() -> str:
        return secrets.token_hex(8)

    def send(self, identity: bytes, *event: Any) -> None:
        self._socket.send(identity, zmq.SNDMORE)
        self._socket.send(protocol.encode(*event))

    def receive(self, timeout: float) -> Iterator[tuple[bytes, list[Any]]]:
        """What has arrived, or else what does within the timeout."""
        for ready, _ in self._poller.poll(int(timeout * 1000)):
            if ready in self._callbacks:
                self._callbacks[ready]()
        for _ in range(_BATCH):
            try:
                identity = self._socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                return
            yield identity.removesuffix(protocol.ASIDE), protocol.decode(self._socket.recv())

    def close(self) -> None:
        self._socket.close()
        self._context.term()
