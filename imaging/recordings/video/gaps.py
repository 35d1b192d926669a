"""Finds the video segments that lack measurements, and puts a filled one in the place of each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from subframes.errors import InputError
from subframes.formats import NewerFormatError
from subframes.imaging.files.atomic import exclusive_lock, replace_durably
from subframes.imaging.files.sidecar import read_sidecar, sidecar_path
from subframes.imaging.recordings.folder import RecordingFolder, file_names, last_number_in, segment_number
from subframes.imaging.recordings.video.segments import (
    DAMAGED,
    OWN_NAME,
    closed_name,
    describe_video,
    recover_videos,
    remove_video,
    sequence_range,
    video_names,
)

_PARTIAL_NAME = re.compile(r"[0-9]{6,}(\.filled)+\.partial-1\.(mp4|mov|mkv)")
_NEEDED_KEYS = {"run", "kind", "name", "frame_shape", "frames_per_measurement", "video"}
_NO_END = 2**64


@dataclass
class VideoSegment:
    """A video segment, and the sequence numbers `first` to `end - 1` that belong into it."""

    path: Path
    run: str
    first: int
    end: int
    present: int
    """How many measurements it has."""

    @property
    def filled_path(self) -> Path:
        return self.path.with_suffix(f".filled{self.path.suffix}")

    @property
    def partial_path(self) -> Path:
        return self.path.with_suffix(f".filled.partial-1{self.path.suffix}")


class VideoFolder:
    """A folder of `record.video`, held for filling. Its recorder may be running."""

    def __init__(self, path: Path) -> None:
        if not video_names(path):
            raise InputError(f"{path}: holds no segments from `record.video`")
        self._path = path
        # While a segment is being replaced, the lock file holds its name.
        self._lock = exclusive_lock(
            path / ".subframes-fill", f"another `subframes fill` is at work in {path}"
        )

    def close(self) -> None:
        self._lock.close()

    def segments_with_gaps(self) -> list[VideoSegment]:
        """A segment that is being written is left alone, and so are the clips of events."""
        self._finish_what_a_crash_left()
        segments = list(self._own_segments())
        numbers = [segment_number(segment.path.name) for segment in segments]
        set_aside = {segment_number(name) for name in file_names(self._path) if DAMAGED in name}
        last_number = last_number_in(self._path)
        for segment, number, following in zip(segments, numbers, [*segments[1:], None], strict=False):
            while number + 1 in set_aside:
                number += 1
            # If the next segment has been moved away, what follows this one's last line is not missing.
            if following and segment_number(following.path.name) == number + 1:
                segment.end = following.first if following.run == segment.run else _NO_END
            elif not following and number >= last_number:
                segment.end = _NO_END
        return [x for x in segments if ".open." not in x.path.name and 0 <= x.present < x.end - x.first]

    def replace(self, segment: VideoSegment) -> None:
        """The old segment goes only once the filled one is safely on the disk."""
        partial, filled, status = segment.partial_path, segment.filled_path, segment.path.stat()
        os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))  # Retention goes by the first date.
        self._lock.write(segment.path.name.encode())
        os.fsync(self._lock.fileno())
        replace_durably(sidecar_path(partial), sidecar_path(filled))
        replace_durably(partial, filled)
        remove_video(segment.path)
        self._lock.truncate(0)

    def _finish_what_a_crash_left(self) -> None:
        names = file_names(self._path)
        if any(".open." in name and OWN_NAME.fullmatch(name) for name in names):
            folder = RecordingFolder(self._path, describe_video)
            with suppress(InputError):  # Its recorder is running.
                folder.lock()
                recover_videos(folder, "video")
            folder.release()
        if OWN_NAME.fullmatch(name := os.pread(self._lock.fileno(), 255, 0).decode(errors="replace")):
            old = VideoSegment(self._path / name, "", 0, 0, 0)
            if old.filled_path.exists():
                remove_video(old.path)
            else:
                sidecar_path(old.filled_path).unlink(missing_ok=True)
        self._lock.truncate(0)
        for name in filter(_PARTIAL_NAME.fullmatch, names):
            remove_video(self._path / name)

    def _own_segments(self) -> Iterator[VideoSegment]:
        """For each number, the latest version that has the name which its sidecar gives it."""
        for _, names in groupby(video_names(self._path), segment_number):
            versions = (_read_segment(self._path / name) for name in reversed(list(names)))
            if segment := next(filter(None, versions), None):
                yield segment


def _read_segment(path: Path) -> VideoSegment | None:
    """One that cannot be filled has -1 measurements, and only marks where the one before it ends."""
    try:
        description, *lines = read_sidecar(sidecar_path(path))
    except NewerFormatError:
        raise
    except (InputError, OSError):
        return None
    if not (lines and description.keys() >= _NEEDED_KEYS and description["name"] == closed_name(path.name)):
        return None
    can_fill = "subframes" in description["kind"] and not any("event" in line for line in lines)
    present = sum("gap" not in line for line in lines) if can_fill else -1
    first, end = sequence_range(lines[0]).start, sequence_range(lines[-1]).stop
    return VideoSegment(path, description["run"], first, end, present)
