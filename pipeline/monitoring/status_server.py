"""The supervisor's end of the requests in `subframes.pipeline.status`. They cost nothing until one comes."""

from __future__ import annotations

import json
import os
import socket
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from subframes.pipeline.status import MAX_STATUS_BYTES, address_of, peer_user

_PATIENCE_SECONDS = 1.0


class RequestSocket:
    """Each connection is one request."""

    def __init__(self, run: str, request: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(address_of(run, request))
        self._socket.listen()
        self._socket.setblocking(False)
        self._thread = ThreadPoolExecutor(1, request)  # A client that stalls must not hold the supervisor up.

    def fileno(self) -> int:
        return self._socket.fileno()

    def answer(self, result: Callable[[], object]) -> None:
        if connection := self._accept():
            self._reply(connection, result())

    def close(self) -> None:
        self._socket.close()
        self._thread.shutdown()

    def _accept(self) -> socket.socket | None:
        try:
            connection, _ = self._socket.accept()
        except OSError:
            return None
        if peer_user(connection) not in (0, os.geteuid()):  # An abstract name has no permissions.
            connection.close()
            return None
        connection.settimeout(_PATIENCE_SECONDS)
        return connection

    def _reply(self, connection: socket.socket, result: object) -> None:
        self._thread.submit(_send, connection, json.dumps(result).encode())


class ReloadSocket(RequestSocket):
    def __init__(self, run: str, on_request: Callable[[], None]) -> None:
        super().__init__(run, "reload")
        self._on_request = on_request
        self.requests: deque[tuple[list[str] | None, Callable[[str | None], None]]] = deque()
        """The overrides of each, and the function that answers it."""

    def accept(self) -> None:
        if connection := self._accept():
            self._thread.submit(self._read, connection)

    def _read(self, connection: socket.socket) -> None:
        with suppress(OSError, ValueError), connection.makefile("rb") as reader:
            overrides = json.loads(reader.read(MAX_STATUS_BYTES))
            if overrides is None or (
                isinstance(overrides, list) and all(isinstance(x, str) for x in overrides)
            ):
                self.requests.append((overrides, partial(self._reply, connection)))
                self._on_request()
                return
        connection.close()

    def close(self) -> None:
        while self.requests:
            self.requests.popleft()[1]("the run has ended")
        super().close()


def _send(connection: socket.socket, encoded: bytes) -> None:
    with connection, suppress(OSError):
        connection.sendall(encoded)
