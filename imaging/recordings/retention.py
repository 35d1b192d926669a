"""Deletes a recorder's own oldest closed segments, by age, total size and free space."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from subframes.errors import InputError
from subframes.imaging.files.sidecar import sidecar_path
from subframes.imaging.recordings.folder import RecordingFolder, boot_id, in_order
from subframes.logs import log
from subframes.settings import Duration, Settings, Size


class RetentionSettings(Settings):
    max_age: Duration | None = None
    max_size: Size | None = None
    min_free: Size | None = None


class ClosedSegment(NamedTuple):
    path: Path
    size: int
    closed_at: float
    description: Mapping[str, Any]


class Retention:
    def __init__(
        self,
        settings: RetentionSettings,
        folder: RecordingFolder,
        suffixes: tuple[str, ...],
        describe: Callable[[Path], Mapping[str, Any]],
    ) -> None:
        self._settings, self._folder, self._suffixes, self._describe = settings, folder, suffixes, describe
        self._known: dict[Path, ClosedSegment | None] = {}  # Closed segments do not change.
        self._boot = boot_id()

    def enforce(self, spare: Callable[[list[ClosedSegment]], set[Path]] = lambda segments: set()) -> None:
        limits = self._settings
        if not (limits.max_age or limits.max_size or limits.min_free) or not self._folder.is_held():
            return
        paths = [path for path in self._folder.path.iterdir() if path.suffix in self._suffixes]
        unfinished = [path for path in paths if ".open." in path.name or ".partial-" in path.name]
        closed = in_order(set(paths) - set(unfinished))
        self._known = {
            path: self._known[path] if path in self._known else self._read(path) for path in closed
        }
        segments = [segment for segment in self._known.values() if segment]
        size = sum(segment.size for segment in segments)
        with suppress(FileNotFoundError):  # It has just been closed.
            size += sum(path.stat().st_size for path in unfinished)
        free = shutil.disk_usage(self._folder.path).free
        excess = max(size - (limits.max_size or size), (limits.min_free or 0) - free)
        spared = spare(segments)
        for segment in segments:
            is_old = limits.max_age and self._age(segment) > limits.max_age
            if segment.path not in spared and (excess > 0 or is_old):
                segment.path.unlink(missing_ok=True)
                sidecar_path(segment.path).unlink(missing_ok=True)
                excess -= segment.size
                log.info("deleted", path=str(segment.path), reason="age" if is_old else "space")

    def _read(self, path: Path) -> ClosedSegment | None:
        try:
            description, status = self._describe(path), path.lstat()
        except (InputError, OSError):
            return None
        is_own = description.get("recorder") == self._folder.recorder and path.name == description.get("name")
        return ClosedSegment(path, status.st_size, status.st_mtime, description) if is_own else None

    def _age(self, segment: ClosedSegment) -> float:
        """The wall clock may have jumped, as a Jetson's does when it first reaches a time server."""
        age = time.time() - segment.closed_at
        if segment.description.get("boot") != self._boot:
            return age
        return min(age, time.clock_gettime(time.CLOCK_BOOTTIME) - segment.description["boot_seconds"])
