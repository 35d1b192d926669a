"""Tells systemd how the run is going, if it was started as a service."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

_STATUS_SECONDS = 2.0
_START_EXTENSION_MICROSECONDS = 60_000_000


class Notifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        watchdog_seconds = int(os.environ.get("WATCHDOG_USEC", "0")) / 1e6
        self._interval = min(_STATUS_SECONDS, watchdog_seconds / 4 or _STATUS_SECONDS)
        self._due = 0.0

    def is_due(self) -> bool:
        if not self._address or time.monotonic() < self._due:
            return False
        self._due = time.monotonic() + self._interval
        return True

    def still_starting(self, status: str) -> None:
        self.send(EXTEND_TIMEOUT_USEC=_START_EXTENSION_MICROSECONDS, STATUS=status)

    def send(self, **values: object) -> None:
        # A line break in a value would start a command of its own.
        lines = (f"{key}={' '.join(str(value).split())[:1000]}" for key, value in values.items())
        if self._address:
            # Recording matters more than a message that systemd has no room for.
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address)
