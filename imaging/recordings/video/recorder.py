"""Records frames into a folder of video segments, and keeps that folder within its limits."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from subframes.imaging.files.atomic import sync
from subframes.imaging.files.frame_writer import FrameFile, claim_first_free
from subframes.imaging.files.sidecar import sidecar_path
from subframes.imaging.recordings.folder import RecordingFolder, segment_number
from subframes.imaging.recordings.housekeeping import Housekeeper
from subframes.imaging.recordings.retention import RetentionSettings
from subframes.imaging.recordings.retention.inventory import Inventory
from subframes.imaging.recordings.retention.policy import Retention
from subframes.imaging.recordings.video.segments import VIDEO_SEGMENTS, closed_name, recover_videos, seal
from subframes.logs import log

_MOST_WAITING_GAPS = 100
_PROBE_BYTES = 2**16


class VideoRecorder:
    """Its methods raise OSError or InputError while the folder cannot be used, and may be tried again."""

    def __init__(
        self,
        folder: RecordingFolder,
        limits: RetentionSettings,
        node: str,
        run: str,
        suffix: str,
        open_file: Callable[[Path, dict[str, Any]], FrameFile],
        gives_way: bool = False,
    ) -> None:
        """`open_file` starts a video at a path, with further keys for its description.

        Video `gives_way` if it can be decoded again from a raw recording that takes its place on the disk.
        """
        self._folder, self._limits, self._node = folder, limits, node
        self._run, self._suffix, self._open_file = run, suffix, open_file
        self._retention = Retention(limits, Inventory(folder.path, VIDEO_SEGMENTS), gives_way=gives_way)
        self._housekeeper: Housekeeper | None = None
        self._needs_recovery = True
        self._gaps: list[tuple[int, int, str]] = []
        self.file: FrameFile | None = None
        """The open segment."""

    def prepare(self) -> None:
        """Takes the folder, and closes what was left open in it."""
        self._needs_recovery |= not self._folder.is_held()
        self._folder.lock()
        if self._limits.is_limited and not self._housekeeper:
            self._housekeeper = Housekeeper("retention", self._keep_house)
        if self._needs_recovery:
            lost, waiting, self._gaps = recover_videos(self._folder, self._node), self._gaps, []
            for gap in [*((x.start, len(x), self._node) for run, x in lost if run == self._run), *waiting]:
                self.skip(*gap)
            self._needs_recovery = False

    def check_writable(self) -> None:
        """Raises OSError unless the disk takes a small file."""
        with TemporaryFile(dir=self._folder.path) as file:
            os.posix_fallocate(file.fileno(), 0, _PROBE_BYTES)

    def wait_for_retention(self) -> None:
        """Returns once retention has had a first chance to make room."""
        if self._housekeeper:
            self._housekeeper.wait_for_first_pass()

    def segment(self, about: Mapping[str, Any]) -> FrameFile:
        """The open segment, or else a new one with `about` in its description."""
        if not self.file:
            self.prepare()
            self.check_writable()  # An encoder holds frames back, and would seem to succeed for a while.
            path = claim_first_free(filter(_is_free, map(self._path_of, count(self._folder.next_number))))
            self._folder.next_number, self._needs_recovery = segment_number(path.name), True
            self._folder.use_number()
            self.file = self._open_file(
                path, {**about, **self._folder.stamp(), "name": closed_name(path.name)}
            )
            sync(sidecar_path(path))  # Without its first line, a video would be a stranger after a power cut.
            gaps, self._gaps, self._needs_recovery = self._gaps, [], False
            for gap in gaps:
                self.file.sidecar.gap(*gap)
        return self.file

    def check_segment(self) -> None:
        """Ends the open segment if someone has moved or deleted it, since writing would still succeed."""
        if self.file and not (self.file.path.exists() and sidecar_path(self.file.path).exists()):
            raise OSError(errno.ENOENT, "the segment being written has been moved or deleted")

    def skip(self, first: int, length: int, place: str) -> None:
        """Notes a gap in the open segment, or else in the next."""
        if self.file:
            self.file.sidecar.gap(first, length, place)
            return
        last = self._gaps[-1] if self._gaps else None
        if last and last[0] + last[1] == first and (last[2] == place or len(self._gaps) > _MOST_WAITING_GAPS):
            self._gaps[-1] = last[0], last[1] + length, last[2]
        else:
            self._gaps = [*self._gaps[-_MOST_WAITING_GAPS:], (first, length, place)]

    def close_segment(self) -> None:
        if file := self.file:
            file.close()
            self.file = None
            log.info("recorded", path=str(seal(file.path)), frames=file.length)

    def abandon_segment(self) -> None:
        """Leaves the open segment to be recovered."""
        file, self.file, self._needs_recovery = self.file, None, True
        if file:
            with suppress(Exception):  # Whatever has failed will fail again.
                file.close()
        if not self._folder.is_held():  # Or the lock would keep a disk from being unmounted.
            self._folder.release()

    def problems(self) -> dict[str, str | None]:
        housekeeping = self._housekeeper.problem if self._housekeeper else None
        return {"housekeeping": housekeeping, "retention": self._retention.problem}

    def close(self, patience: float | None) -> None:
        """`patience` limits the seconds for a last pass of retention."""
        if self._housekeeper:
            self._housekeeper.stop(patience)
        self._folder.release()

    def _path_of(self, number: int) -> Path:
        return self._folder.path / f"{number:06d}.open{self._suffix}"

    def _keep_house(self) -> None:
        if self._folder.is_held():
            self._retention.enforce()


def _is_free(path: Path) -> bool:
    """Whether no file of the user's has the name that this segment will get."""
    closed = path.with_name(closed_name(path.name))
    return not (closed.exists() or sidecar_path(closed).exists())
