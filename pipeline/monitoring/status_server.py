"""The supervisor's end of `status.read_status`. It costs nothing until somebody asks."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from subframes.pipeline.status import address_of, peer_user

_SEND_SECONDS = 1.0


class StatusSocket:
    def __init__(self, run: str, request: str = "status") -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(address_of(run, request))
        self._socket.listen()
        self._socket.setblocking(False)
        self._sender = ThreadPoolExecutor(1, "status")  # So that a reader who stalls holds no message up.

    def fileno(self) -> int:
        return self._socket.fileno()

    def answer(self, snapshot: Callable[[], object]) -> None:
        try:
            connection, _ = self._socket.accept()
        except OSError:
            return
        # An abstract name has no permissions.
        if peer_user(connection) in (0, os.geteuid()):
            self._sender.submit(_send, connection, json.dumps(snapshot()).encode())
        else:
            connection.close()

    def close(self) -> None:
        self._socket.close()
        self._sender.shutdown()


def _send(connection: socket.socket, encoded: bytes) -> None:
    with connection, suppress(OSError):
        connection.settimeout(_SEND_SECONDS)
        connection.sendall(encoded)
