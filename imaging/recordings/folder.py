"""A recorder's folder: its lock, its disk, and segment numbers that are never used twice."""

from __future__ import annotations

import errno
import hashlib
import os
import re
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from subframes.errors import InputError
from subframes.imaging.files.atomic import exclusive_lock, is_open_at, nearest_existing

_LOCK_NAME, _COUNTER_NAME = ".subframes-recorder", ".subframes-number"
_NUMBER = re.compile(r"[0-9]{6,}")

Describe = Callable[[Path], Mapping[str, Any]]
"""Reads what a segment says of itself. Raises InputError or OSError for any other file."""


def segment_number(name: str) -> int:
    """The first run of six or more digits in a file's name, or 0."""
    match = _NUMBER.search(name)
    return int(match[0]) if match else 0


def file_names(folder: Path) -> list[str]:
    """The names of the plain files in a folder, which may be missing."""
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_file()]
    except (FileNotFoundError, NotADirectoryError):
        return []


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def mount_point_of(path: Path) -> Path:
    """Where the disk is mounted on which a folder lies, or would be made."""
    existing = nearest_existing(path).resolve()
    return next(place for place in (existing, *existing.parents) if os.path.ismount(place))


def check_mounted(mount: Path | None) -> None:
    """Raises OSError unless a disk is mounted there."""
    if mount and not os.path.ismount(mount.resolve()):
        raise OSError(errno.ENODEV, f"nothing is mounted at {mount}")


def recorder_of(folder: Path) -> str | None:
    """The identity that the folder's own segments carry, or None if no recorder has used it."""
    try:
        return (folder / _LOCK_NAME).read_bytes()[:64].decode(errors="replace") or None
    except (FileNotFoundError, NotADirectoryError):
        return None


def last_number_in(folder: Path) -> int:
    """The number of the last segment that was begun in the folder, by its counter. Without one it is 0."""
    return _read_counter(folder / _COUNTER_NAME)


class RecordingFolder:
    """One process holds the folder at a time, and it is never made anew on the wrong disk."""

    def __init__(
        self, path: Path, describe: Describe, mount: Path | None = None, is_removable: bool = False
    ) -> None:
        """Nothing is written unless a disk is mounted at `mount`.

        If that disk `is_removable`, the last number is also kept off it, for the disk that replaces it.
        """
        self.path, self._describe, self._mount = path, describe, mount
        self._lock: BinaryIO | None = None
        self._recorder = secrets.token_hex(8)
        self._counters = [path / _COUNTER_NAME, *([_counter_on_system_disk(path)] if is_removable else [])]
        self.next_number = 1

    def is_held(self) -> bool:
        """False once the folder has been moved, deleted or unmounted."""
        lock = self._lock
        return lock is not None and is_open_at(lock, self.path / _LOCK_NAME)

    def lock(self) -> None:
        """Raises OSError while the disk is not usable, and InputError while another recorder has it."""
        if self.is_held():
            return
        self.release()
        check_mounted(self._mount)
        self.path.mkdir(parents=True, exist_ok=True)
        refusal = f"another recorder is writing to {self.path}; stop it, or choose another folder"
        lock = exclusive_lock(self.path / _LOCK_NAME, refusal)
        try:
            if not (recorder := recorder_of(self.path)):
                lock.write(self._recorder.encode())
                os.fsync(lock.fileno())  # Without it, a power cut would make strangers of the first segments.
            self._recorder = recorder or self._recorder
            self.next_number = max(self.next_number, 1 + self._last_number())
        except OSError:
            lock.close()
            raise
        self._lock = lock

    def release(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.close()

    def use_number(self) -> None:
        """Moves `next_number` on, for good: the segment that has it may be moved away."""
        for counter in self._counters:
            with suppress(OSError):  # The segments' own names still tell, and recording matters more.
                if counter.parent != self.path:
                    counter.parent.mkdir(parents=True, exist_ok=True)
                # It is overwritten in place, which needs no free space and never leaves it empty.
                with os.fdopen(os.open(counter, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                    file.write(b"%012d\n" % self.next_number)
        self.next_number += 1

    def give_back(self, number: int) -> None:
        """Frees the number of a segment that came to nothing, if it was the latest."""
        if number == self.next_number - 1:
            self.next_number = number

    def stamp(self) -> dict[str, Any]:
        """Who writes a new segment and when, by a clock that cannot jump."""
        return {
            "recorder": self._recorder,
            "boot": boot_id(),
            "boot_seconds": time.clock_gettime(time.CLOCK_BOOTTIME),
        }

    def _last_number(self) -> int:
        last = max(map(_read_counter, self._counters))
        # A counter can be behind after a loss of power. A stray file's number must not count.
        later = [(number, name) for name in file_names(self.path) if (number := segment_number(name)) > last]
        for number, name in sorted(later, reverse=True):
            if number > last:
                with suppress(InputError, OSError):
                    last = max(last, segment_number(str(self._describe(self.path / name).get("name"))))
        return last


def _read_counter(path: Path) -> int:
    with suppress(OSError, ValueError):
        return int(path.read_bytes())
    return 0


def _counter_on_system_disk(folder: Path) -> Path:
    state = os.environ.get("STATE_DIRECTORY") or os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    name = hashlib.sha256(os.fsencode(folder.absolute())).hexdigest()[:16]
    return Path(os.path.expanduser(state), "subframes", f"last-segment-{name}")  # noqa: PTH111  No home is fine.
