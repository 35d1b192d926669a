"""Decodes an input into files. A cluster uses the same steps, so its files come out the same."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from subframes.imaging.decoding.decoder import Decoded, Decoder
from subframes.imaging.files.frame_writer import FrameFile, claim_partial
from subframes.imaging.files.inputs import Input
from subframes.imaging.files.outputs import Format
from subframes.imaging.files.sidecar import Sidecar
from subframes.imaging.files.video.settings import KEY_FRAME_INTERVAL, VideoSettings
from subframes.imaging.isp.tone_mapping import ToneMapper, sample_of
from subframes.imaging.solvers.settings import SolverSettings

# The most bytes of solved subframes in a chunk. A video's are longer, as each begins with a key frame.
_ARRAY_CHUNK_BYTES, _VIDEO_CHUNK_BYTES = 2**25, 2**28


class Output(NamedTuple):
    path: Path
    format: Format
    video: VideoSettings | None = None

    def description(self, source: Input) -> dict[str, Any]:
        """Returns the first line of its sidecar."""
        kind, camera = "display subframes" if self.video else "subframes", source.camera
        return {"kind": kind, "frames_per_measurement": camera.subframes, **camera.timing}

    def start(self, source: Input, threads: int = 1) -> FrameFile:
        """Opens a partial file beside `path`."""
        partial = claim_partial(self.path, self.format == "images")
        # FFV1 is slow, and unlike H.264 comes out the same on any number of threads.
        threads = threads if self.video and self.video.codec == "ffv1" else 1
        return FrameFile(partial, source.frame_shape, self.description(source), "f4", self.video, threads)


@dataclass
class Target:
    """Where the subframes go, and their posterior deviation if that is wanted. A video needs a `display`."""

    frames: Output
    posterior: Output | None = None
    overwrite: bool = False
    display: ToneMapper | None = None

    @property
    def outputs(self) -> list[Output]:
        return [self.frames, self.posterior] if self.posterior else [self.frames]


class Summary(NamedTuple):
    measurements: int
    resumed: int
    """How many of them an earlier command had done."""
    methods: set[str]
    details: dict[str, Any]
    """The first output's `FrameFile.details`."""


class Appendable(Protocol):
    sidecar: Sidecar

    def append(self, frames: Any, sequence: int, notes: Mapping[str, Any], /) -> None: ...


def convert(
    source: Input, settings: SolverSettings, target: Target, on_progress: Callable[[int], None]
) -> Summary:
    """Decodes in this process, and reports each count of measurements done. The files appear only whole."""
    parallel = 1 if source.length == 1 else None
    decoder = Decoder(source.camera, settings, posterior=bool(target.posterior), parallel=parallel)
    files, methods, count, expected, length = [], set(), 0, 0, chunk_length(source, target)
    with closing(decoder), ExitStack() as on_failure:
        decoder.prepare()
        for output in target.outputs:
            files.append(output.start(source, decoder.threads))
            on_failure.callback(files[-1].remove)
        for count, decoded in enumerate(decoder.decode(source.read()), 1):
            frames, notes = render(decoded, target.display, target.frames.video)
            append_to_each(files, frames, decoded.measurement.sequence, expected, notes)
            expected = decoded.measurement.end
            methods.add(decoded.method)
            if count % length == 0:
                files[0].end_chunk()
            on_progress(count)
        for file in files:
            file.close()
        on_failure.pop_all()
    for output, file in zip(target.outputs, files, strict=True):
        file.move_to(output.path, target.overwrite)
    return Summary(count, 0, methods, files[0].details)


def chunk_length(source: Input, target: Target) -> int:
    """Returns how many measurements a cluster's worker takes at a time.

    A video's encoder starts afresh with each chunk wherever it runs, so that the file comes out the same.
    """
    most_bytes = _VIDEO_CHUNK_BYTES if target.frames.video else _ARRAY_CHUNK_BYTES
    fitting = most_bytes // (4 * math.prod(source.camera.solved_shape))
    return max(1, min(KEY_FRAME_INTERVAL // source.camera.subframes, fitting))


def render(
    decoded: Decoded, display: ToneMapper | None, video: VideoSettings | None
) -> tuple[list[Any], dict[str, Any]]:
    """Returns one measurement's frames for each output, and its sidecar notes. The display adapts to it."""
    if display and video and video.depth == 16:
        display.update(linear := decoded.frames())
        frames = display.encode(linear, video.depth)
    else:
        frames = decoded.frames(display)
    deviation = [decoded.deviation()] if len(decoded.solved) > 1 else []
    return [frames, *deviation], decoded.notes | (display.notes_on(frames) if display else {})


def display_sample(decoded: Decoded, video: VideoSettings) -> np.ndarray:
    """Returns what `render` has a display adapt to, for a display on another machine."""
    if decoded.camera.bayer and video.depth == 8:
        from subframes.imaging.isp.demosaic import Demosaicker  # Monochrome needs no numba.

        return Demosaicker(decoded.camera).sample_of(decoded.solved[0])
    return sample_of(decoded.frames())


def append_to_each(
    files: Iterable[Appendable], frames: Iterable[Any], sequence: int, expected: int, notes: dict[str, Any]
) -> None:
    """Appends one measurement, after a gap if its `sequence` number is later than `expected`."""
    for file, values in zip(files, frames, strict=True):
        if sequence > expected:
            file.sidecar.gap(expected, sequence - expected, "recording")
        file.append(values, sequence, notes)
