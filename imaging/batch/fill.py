"""Fills the gaps in a folder of video segments from the raw recording of the same runs."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from subframes.errors import InputError, RunError
from subframes.imaging.batch.convert import render
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.decoder import Decoded, Decoder
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.files.sidecar import read_sidecar, sidecar_path
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.recordings.raw.index import Catalog, Cursor
from subframes.imaging.recordings.raw.stored_camera import camera_in, camera_key, same_settings
from subframes.imaging.recordings.video.gaps import VideoFolder, VideoSegment
from subframes.imaging.recordings.video.segments import sequence_range
from subframes.imaging.solvers.settings import SolverSettings

_Line = dict[str, Any]


class Filler:
    """Solves what a video lacks, and copies the frames that it has."""

    def __init__(
        self,
        raw: Path,
        settings: SolverSettings,
        camera: Mapping[str, Any] = {},
        spans: Mapping[str, range] | None = None,
    ) -> None:
        """`camera` overrides keys of the recorded one. `spans` limits the work to these numbers, by run."""
        self._cursor = Cursor(Catalog(raw))
        self._settings, self._given, self._spans = settings, camera, spans
        self._camera: tuple[str, Camera] | None = None
        self._decoder: tuple[str, Decoder] | None = None

    def close(self) -> None:
        if self._decoder:
            self._decoder[1].close()

    def fill(self, folder: VideoFolder, segment: VideoSegment, on_solved: Callable[[], None]) -> int:
        """Returns how many measurements it added."""
        try:
            description, *lines = read_sidecar(sidecar_path(segment.path))
        except FileNotFoundError:  # Retention has taken it meanwhile.
            return 0
        kept = [line for line in lines if "gap" not in line]
        if not any(any(self._recorded(segment, gap, description)) for gap in _gaps(segment, kept)):
            return 0
        if segment.filled_path.exists() or sidecar_path(segment.filled_path).exists():
            raise InputError(f"{segment.filled_path} is in the way of the filled segment; move it")
        video = _video_settings(description)
        description |= {"name": segment.filled_path.name}
        shape, display = tuple(description["frame_shape"]), ToneMapper(DisplaySettings(), "linear")
        file = FrameFile(segment.partial_path, shape, description, video=video, display=display)
        file.display = None  # That only gave the video its colour tags. Frames arrive mapped.
        try:
            old = read_video(segment.path, len(shape) == 3, depth=video.depth)
            copies = _copies(old, segment, description, kept)
            added = self._write(file, segment, description, lines, copies, on_solved)
            file.close()
            folder.replace(segment)
        except BaseException:
            file.remove()
            raise
        return added

    def _write(
        self,
        file: FrameFile,
        segment: VideoSegment,
        description: _Line,
        lines: list[_Line],
        copies: Iterator[np.ndarray],
        on_solved: Callable[[], None],
    ) -> int:
        kept = [line for line in lines if "gap" not in line]
        listed_gaps = [line for line in lines if "gap" in line]
        expected, added, camera = segment.first, 0, description.get("camera", {})
        video = _video_settings(description)

        def skip_to(sequence: int) -> None:
            if sequence > expected:
                index = bisect_right(listed_gaps, expected, key=lambda line: line["gap"])
                is_listed = index and expected in sequence_range(listed_gaps[index - 1])
                place = listed_gaps[index - 1]["dropped_at"] if is_listed else "recording"
                file.sidecar.gap(expected, sequence - expected, place)

        # Each gap comes before a kept measurement, but for the last.
        for gap, before, after in zip(_gaps(segment, kept), [None, *kept], [*kept, None], strict=True):
            neighbour = before or after or {}
            display = None
            for result in self._decoded(segment, gap, description, neighbour):
                skip_to(result.measurement.sequence)
                display = display or _display_like(neighbour, result.camera)
                (frames,), notes = render(result, display, video)
                if not same_settings(camera, result.camera.settings):  # A reload changed it within the gap.
                    camera, notes = result.camera.settings, notes | result.camera.timing
                file.append(frames, result.measurement.sequence, notes | {"filled": True})
                expected, added = result.measurement.end, added + 1
                on_solved()
            if after:
                skip_to(after["sequence"])
                file.append(next(copies), after["sequence"], after)
                expected = after["sequence"] + 1
        skip_to(sequence_range(lines[-1]).stop)
        return added

    def _decoded(
        self, segment: VideoSegment, gap: range, description: _Line, neighbour: _Line
    ) -> Iterator[Decoded]:
        """Tracking goes on from the camera's state at the measurement beside the gap."""
        measurements = self._recorded(segment, gap, description)
        if not (first := next(measurements, None)):
            return
        assert first.camera
        if (
            not self._decoder
            or self._decoder[0] != segment.run
            or self._decoder[1].camera is not first.camera
        ):
            self.close()
            self._decoder = segment.run, Decoder(first.camera, self._settings)
        decoder = self._decoder[1]
        if (
            neighbour
            and not self._given
            and same_settings(description.get("camera", {}), first.camera.settings)
        ):
            decoder.resume(neighbour["sequence"], neighbour)
        yield from decoder.decode(chain([first], measurements))

    def _recorded(self, segment: VideoSegment, gap: range, description: _Line) -> Iterator[Measurement]:
        """The measurements of a gap that are in the raw recording, and give frames that suit the video."""
        span = gap if self._spans is None else self._spans.get(segment.run, range(0))
        first, end = max(gap.start, span.start), min(gap.stop, span.stop)
        for source, entry in self._cursor.read(segment.run, first, end) if first < end else ():
            if isinstance(entry, Measurement):
                if not self._camera or self._camera[0] != camera_key(source.description):
                    self._camera = camera_key(source.description), camera_in(source, self._given)
                    self._camera[1].check_measurement_shape(
                        source.shape, f"each measurement in {source.path}"
                    )
                camera = self._camera[1]
                layout = description["frames_per_measurement"], tuple(description["frame_shape"])
                if (camera.subframes, camera.frame_shape) == layout:
                    yield entry._replace(data=camera.readout(entry.data), camera=camera)
                elif same_settings(description.get("camera", {}), camera.settings) and gap.stop < segment.end:
                    raise InputError(
                        f"{segment.path}: its frames are not this camera's, so a node of your own made them"
                    )


def _video_settings(description: _Line) -> VideoSettings:
    """The first release stored 8 bits, and did not say so."""
    return VideoSettings(**{"bits": 8} | description["video"])


def _gaps(segment: VideoSegment, kept: list[_Line]) -> list[range]:
    """The numbers before each kept measurement, and after the last. Most of these ranges are empty."""
    sequences = [line["sequence"] for line in kept]
    return list(map(range, [segment.first, *(n + 1 for n in sequences)], [*sequences, segment.end]))


def _copies(
    frames: Iterator[np.ndarray], segment: VideoSegment, description: _Line, kept: list[_Line]
) -> Iterator[np.ndarray]:
    """The frames that the old video has of each kept measurement."""
    (height, width, *_), length = description["frame_shape"], description["frames_per_measurement"]
    numbered = enumerate(frames)
    for line in kept:
        own = (frame[:height, :width] for number, frame in numbered if number >= line["first_frame"])
        if len(taken := list(islice(own, length))) < length:
            raise RunError(f"{segment.path}: holds fewer frames than its sidecar lists")
        yield np.stack(taken)


def _display_like(line: _Line, camera: Camera) -> ToneMapper:
    """A solved measurement looks like its neighbour, so that the filled video does not flicker."""
    look = {"scale": line.get("display_scale", "auto"), "white_balance": line.get("white_balance", (1, 1, 1))}
    return ToneMapper(DisplaySettings(**look), camera.transfer)
