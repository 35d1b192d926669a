"""The closed segments in a folder that its recorder wrote, and that still have the names it gave them."""

from __future__ import annotations

import os
import re
import sys
import time
from bisect import insort
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from subframes.errors import InputError
from subframes.imaging.files.sidecar import sidecar_path
from subframes.imaging.recordings.folder import Describe, file_names, recorder_of, segment_number
from subframes.logs import log


class SegmentKind(NamedTuple):
    own_name: re.Pattern[str]
    """Matches the names that the recorder gives, with `.open.` in that of a segment being written."""
    describe: Describe
    has_sidecar: bool


class ClosedSegment(NamedTuple):
    number: int
    name: str
    size: int
    modified: float
    """The wall clock when it was closed, which may have been wrong."""
    boot: str
    boot_seconds: float
    """How long that boot had lasted when it was opened."""
    run: str
    first: int
    is_clip: bool
    """Whether it is the video of an event."""


class Inventory:
    """A month's recording has 43,200 segments. So each is looked at once, and many are read bit by bit."""

    def __init__(self, folder: Path, kind: SegmentKind) -> None:
        self.folder, self._kind = folder, kind
        self._recorder: str | None = None
        self._names: set[str] = set()
        self._open: set[str] = set()
        self._unread: dict[str, tuple[int, float]] = {}  # The size and time of each.
        self.segments: list[ClosedSegment] = []
        """Those that have been read, oldest first."""

    @property
    def is_complete(self) -> bool:
        return not self._unread

    def size(self) -> int:
        """In bytes, with open segments. It may be too high until the inventory is complete."""
        size = sum(x.size for x in self.segments) + sum(size for size, _ in self._unread.values())
        for name in self._open:
            with suppress(FileNotFoundError):  # It has just been closed.
                size += self._status(name)[0]
        return size

    def refresh(self) -> None:
        """Lists the folder, to see what has been added and what people have moved or renamed."""
        recorder = recorder_of(self.folder)
        names = set(file_names(self.folder)) if recorder else set()
        gone = self._names - names if recorder == self._recorder else self._names
        if gone:
            self.segments = [segment for segment in self.segments if segment.name not in gone]
            self._unread = {name: status for name, status in self._unread.items() if name not in gone}
            self._open, self._names = self._open - gone, self._names - gone
        for name in filter(self._kind.own_name.fullmatch, names - self._names):
            if ".open." in name:
                self._open.add(name)
            else:
                with suppress(FileNotFoundError):
                    self._unread[name] = self._status(name)
        self._names, self._recorder = names, recorder

    def read(self, cpu_seconds: float = float("inf")) -> None:
        """Reads whose the new segments are, for at most about that long."""
        deadline = time.thread_time() + cpu_seconds
        while self._unread and time.thread_time() < deadline:
            name, (size, modified) = self._unread.popitem()
            if about := self._own_description(name):
                segment = ClosedSegment(
                    segment_number(name),
                    name,
                    size,
                    modified,
                    boot=sys.intern(str(about.get("boot"))),
                    boot_seconds=about.get("boot_seconds", 0),
                    run=sys.intern(str(about.get("run"))),
                    first=about.get("first", 0),
                    is_clip="event" in about,
                )
                insort(self.segments, segment)

    def delete(self, segment: ClosedSegment, reason: str) -> bool:
        """Returns whether it did. It makes sure once more that the file is the recorder's own."""
        self._names.discard(segment.name)
        self.segments.remove(segment)
        if not self._own_description(segment.name):
            return False
        path = self.folder / segment.name
        try:
            path.unlink()
        except FileNotFoundError:
            return False
        except PermissionError:
            if not os.access(self.folder, os.W_OK):
                raise
            log.warning("leaving a protected segment alone", path=str(path))
            self._names.add(segment.name)  # From now on it counts as the user's.
            return False
        if self._kind.has_sidecar:
            sidecar_path(path).unlink(missing_ok=True)
        log.info("deleted", path=str(path), reason=reason)
        return True

    def _status(self, name: str) -> tuple[int, float]:
        status, extra = os.lstat(path := f"{self.folder}/{name}"), 0
        if self._kind.has_sidecar:
            with suppress(FileNotFoundError):
                extra = sidecar_path(Path(path)).stat().st_size
        return status.st_size + extra, status.st_mtime

    def _own_description(self, name: str) -> Mapping[str, Any] | None:
        path = self.folder / name
        with suppress(InputError, OSError):
            description = self._kind.describe(path)
            if (description.get("recorder"), description.get("name")) == (self._recorder, name):
                return None if path.is_symlink() else description
        return None
