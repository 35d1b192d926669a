"""Fills the gaps in a folder of video segments from the raw recording of the same runs."""

from __future__ import annotations

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from subframes.errors import InputError, RunError
from subframes.imaging.batch.convert import notes_of
from subframes.imaging.files.camera_file import described_camera
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.files.sidecar import read_sidecar, sidecar_path
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.recordings.folder import RecordingFolder, device_of, segment_number, sync
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.recordings.raw.index import RunIndex
from subframes.imaging.recordings.raw.segment_reader import Segment
from subframes.imaging.recordings.video.segments import recover_videos, video_paths
from subframes.imaging.solvers.reconstructor import Reconstructor
from subframes.imaging.solvers.settings import SolverSettings

_FILLED = ".filled"


@dataclass
class VideoSegment:
    """A video segment, and the sequence numbers that belong into it."""

    path: Path
    description: dict[str, Any]
    first: int
    end: float

    def lines(self) -> list[dict[str, Any]]:
        return read_sidecar(sidecar_path(self.path))[1:]


@contextmanager
def segments_to_fill(folder: Path) -> Iterator[list[VideoSegment]]:
    """A segment that a recorder is writing is left alone, and so are the clips of events."""
    if not folder.is_dir() or not video_paths(folder):
        raise InputError(f"{folder}: holds no segments from `record.video`")
    with (folder / ".subframes-fill").open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another `subframes fill` is at work in {folder}") from None
        _remove_leftovers(folder)
        stretches: list[VideoSegment] = []
        for path in video_paths(folder):
            if not sidecar_path(path).exists():
                continue
            description, *lines = read_sidecar(sidecar_path(path), most_lines=2)
            if lines and "subframes" in description["kind"]:
                first = lines[0]["gap" if "gap" in lines[0] else "sequence"]
                if stretches and stretches[-1].description["run"] == description["run"]:
                    stretches[-1].end = first
                stretches.append(VideoSegment(path, description, first, np.inf))
        yield [x for x in stretches if ".open." not in x.path.name and _may_lack(x)]


def _remove_leftovers(folder: Path) -> None:
    """Finishes what a crash left, whether a recorder's or an earlier filling's."""
    recording = RecordingFolder(folder, device_of(folder), None)
    if any(".open." in path.name for path in video_paths(folder)):
        try:
            recording.lock()
            recover_videos(folder, "video")
        except InputError:  # Its recorder is running.
            pass
        finally:
            recording.release()
    for _, group in groupby(video_paths(folder), segment_number):
        versions = list(group)
        latest = max((x.name.count(_FILLED) for x in versions if ".partial-" not in x.name), default=0)
        for path in versions:
            if ".partial-" in path.name or path.name.count(_FILLED) < latest:
                _remove(path)


def _may_lack(stretch: VideoSegment) -> bool:
    lines = stretch.lines()
    return (
        not any("event" in line for line in lines)
        and sum("sequence" in x for x in lines) < stretch.end - stretch.first
    )


def _remove(video: Path) -> None:
    video.unlink(missing_ok=True)
    sidecar_path(video).unlink(missing_ok=True)


class Filler:
    def __init__(self, raw: Path, settings: SolverSettings) -> None:
        self._index, self._settings = RunIndex(raw), settings
        self._camera: list[Any] = []

    def fill(self, stretch: VideoSegment, on_solved: Callable[[], None]) -> int:
        """Returns how many measurements it added. The old segment goes only once the new one is whole."""
        lines = stretch.lines()
        present = {line["sequence"]: line for line in lines if "sequence" in line}
        if not any(self._missing(stretch, present)):
            return 0
        path = stretch.path.with_name(f"{stretch.path.stem}{_FILLED}{stretch.path.suffix}")
        partial = path.with_name(f"{path.stem}.partial-1{path.suffix}")
        description: dict[str, Any] = stretch.description | {"name": path.name}
        file = FrameFile(
            partial,
            tuple(description.pop("frame_shape")),
            description,
            video=VideoSettings(**stretch.description["video"]),
        )
        places = {line["gap"]: line["dropped_at"] for line in lines if "gap" in line}
        expected, added = stretch.first, 0
        try:
            for sequence, frames, notes in self._merged(stretch, present):
                if sequence > expected:
                    file.sidecar.gap(expected, sequence - expected, places.get(expected, "recording"))
                file.append(frames, sequence, notes)
                expected = sequence + 1
                if sequence not in present:
                    added += 1
                    on_solved()
            end = max(line.get("gap", 0) + line.get("length", 0) for line in lines)
            if end > expected:
                file.sidecar.gap(expected, end - expected, places.get(expected, "recording"))
            file.close()
        except BaseException:
            file.remove()
            raise
        sync(partial)
        sync(sidecar_path(partial))
        file.move_to(path, overwrite=False)
        sync(path.parent)
        _remove(stretch.path)
        return added

    def _missing(
        self, stretch: VideoSegment, present: dict[int, Any]
    ) -> Iterator[tuple[Segment, Measurement]]:
        start = next(n for n in range(stretch.first, stretch.first + len(present) + 1) if n not in present)
        for found in takewhile(bool, self._index.follow(stretch.description["run"], start)):
            assert found
            segment, entry = found
            if entry.sequence >= stretch.end:
                return
            is_same_camera = segment.description["camera"] == stretch.description["camera"]
            if isinstance(entry, Measurement) and entry.sequence not in present and is_same_camera:
                yield segment, entry

    def _merged(
        self, stretch: VideoSegment, present: dict[int, Any]
    ) -> Iterator[tuple[int, np.ndarray, dict[str, Any]]]:
        """In order. A solved measurement gets the look of the one before it."""
        shape, length = stretch.description["frame_shape"], stretch.description["frames_per_measurement"]
        video = enumerate(read_video(stretch.path, colour=len(shape) == 3))
        kept = list(present.values())[::-1]
        look = kept[-1] if kept else {}

        def copied() -> tuple[int, np.ndarray, dict[str, Any]]:
            line = kept.pop()
            frames = list(
                islice((x[: shape[0], : shape[1]] for n, x in video if n >= line["first_frame"]), length)
            )
            if len(frames) < length:
                raise RunError(f"{stretch.path}: holds fewer frames than its sidecar lists")
            return line["sequence"], np.stack(frames), line

        for segment, entry in self._missing(stretch, present):
            while kept and kept[-1]["sequence"] < entry.sequence:
                look = kept[-1]
                yield copied()
            solve = self._reconstructor_for(segment)
            if solve.camera.frame_shape != tuple(shape):
                raise InputError(
                    f"{stretch.path}: its frames are not this camera's, so a node of your own made them"
                )
            settings = {
                "scale": look.get("display_scale", "auto"),
                "white_balance": look.get("white_balance", (1, 1, 1)),
            }
            display = ToneMapper(DisplaySettings(**settings), solve.camera.transfer)
            frames = solve(entry.data, entry.sequence, display, entry.notes.get("cycle"))
            look = display.notes
            yield entry.sequence, frames, notes_of(entry, solve.description) | look | {"filled": True}
        while kept:
            yield copied()

    def _reconstructor_for(self, segment: Segment) -> Reconstructor:
        if (camera := [segment.description["camera"], segment.description["mask"]]) != self._camera:
            described = described_camera(camera[0] | {"mask": segment.mask})
            self._camera, self._reconstructor = (
                camera,
                Reconstructor(described, **self._settings.model_dump()),
            )
        return self._reconstructor
