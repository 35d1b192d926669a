"""A recorder's folder. One process holds it at a time, and it is never made anew on the wrong disk."""

from __future__ import annotations

import errno
import fcntl
import os
import re
import secrets
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

from subframes.errors import InputError
from subframes.imaging.files.atomic import nearest_existing

_LOCK_NAME = ".subframes-recorder"


def device_of(path: Path) -> int:
    """The disk on which a folder lies, or would be made."""
    return nearest_existing(path).stat().st_dev


def segment_number(path: Path) -> int:
    match = re.match(r"\d{6,}", path.name)
    return int(match[0]) if match else 0


def in_order(paths: Iterable[Path]) -> list[Path]:
    """Segments go by their numbers, never by a clock."""
    return sorted(paths, key=lambda path: (segment_number(path), path.name))


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def sync(path: Path) -> None:
    """Of a file, or of the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class RecordingFolder:
    def __init__(self, path: Path, device: int | None, mount: Path | None) -> None:
        """`device` is the disk that it was on when the run began."""
        self.path, self._device, self._mount = path, device, mount
        self._lock: BinaryIO | None = None
        self.recorder = ""
        """Stands in each segment, so that retention can tell this folder's own from copies of others."""

    def is_held(self) -> bool:
        """False once the folder has been deleted or unmounted."""
        lock = self._lock
        try:
            return lock is not None and os.path.samestat(
                os.fstat(lock.fileno()), (self.path / _LOCK_NAME).stat()
            )
        except (OSError, ValueError):
            return False

    def lock(self) -> None:
        """Raises OSError while the disk is not usable."""
        if self.is_held():
            return
        self.release()
        if self._mount and not os.path.ismount(self._mount):
            raise OSError(errno.ENODEV, f"nothing is mounted at {self._mount}")
        if not (self.path / _LOCK_NAME).exists() and not self._mount and device_of(self.path) != self._device:
            raise OSError(errno.ENODEV, "its disk is no longer mounted")
        self.path.mkdir(parents=True, exist_ok=True)
        lock = (self.path / _LOCK_NAME).open("a+b", buffering=0)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.pread(lock.fileno(), 1, 0):
                lock.write(secrets.token_hex(8).encode())
        except OSError as error:
            lock.close()
            if isinstance(error, BlockingIOError):
                raise InputError(
                    f"another recorder is writing to {self.path}; stop it, or choose another"
                ) from error
            raise
        self._lock, self.recorder = lock, os.pread(lock.fileno(), 64, 0).decode(errors="replace")

    def release(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def next_number(self) -> int:
        return 1 + max(map(segment_number, self.path.iterdir()), default=0)

    def stamp(self) -> dict[str, Any]:
        """For a new segment's description."""
        return {
            "recorder": self.recorder,
            "boot": boot_id(),
            "boot_seconds": time.clock_gettime(time.CLOCK_BOOTTIME),
        }
