"""Reconstructs a run of measurements into files, in one process."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from subframes.imaging.camera.model import Camera
from subframes.imaging.files.frame_writer import FrameFile, claim_partial
from subframes.imaging.files.video.settings import KEY_FRAME_INTERVAL, VideoSettings
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.solvers.pool import ReconstructorPool
from subframes.imaging.solvers.reconstructor import Reconstructor

_Solved = tuple[Measurement, list[np.ndarray], str]
# Of solved subframes. A video's pieces are longer, as each begins with a key frame.
_ARRAY_PIECE_BYTES, _VIDEO_PIECE_BYTES = 2**25, 2**28


@dataclass
class Target:
    path: Path
    posterior_path: Path | None = None
    overwrite: bool = False
    video: VideoSettings | None = None
    display: ToneMapper | None = None

    @property
    def files(self) -> dict[Path, VideoSettings | None]:
        return {self.path: self.video} | ({self.posterior_path: None} if self.posterior_path else {})


def chunk_length(camera: Camera, target: Target) -> int:
    """The measurements that a cluster's worker takes at a time.

    A video's encoder starts afresh with each piece wherever it runs, so that the file comes out the same.
    """
    most_bytes = _VIDEO_PIECE_BYTES if target.video else _ARRAY_PIECE_BYTES
    fitting = most_bytes // (4 * math.prod(camera.solved_shape))
    return max(1, min(KEY_FRAME_INTERVAL // camera.subframes, fitting))


def convert(measurements: Iterable[Measurement], pool: ReconstructorPool, target: Target) -> int:
    """Returns the number of frames. The files appear whole or not at all."""
    reconstructor, files = pool.reconstructors[0], {}
    camera, expected = reconstructor.camera, 0
    try:
        for path, video in target.files.items():
            description = description_of(camera, video)
            # FFV1 is slow, and unlike H.264 comes out the same on any number of threads.
            threads = pool.threads if video and video.codec == "ffv1" else 1
            files[path] = FrameFile(
                claim_partial(path), camera.frame_shape, description, video=video, threads=threads
            )
        solved = _solved_ahead(measurements, pool, len(files) > 1)
        for count, (measurement, results, method) in enumerate(solved, 1):
            frames = frames_for_files(reconstructor, results, target.display)
            notes = notes_of(measurement, method) | (target.display.notes if target.display else {})
            append_to_each(files.values(), frames, measurement.sequence, expected, notes)
            expected = measurement.end
            if count % chunk_length(camera, target) == 0:
                files[target.path].end_chunk()
        for file in files.values():
            file.close()
    except BaseException:
        for file in files.values():
            file.remove()
        raise
    for path, file in files.items():
        file.move_to(path, target.overwrite)
    return files[target.path].length


def description_of(camera: Camera, video: VideoSettings | None) -> dict[str, Any]:
    """For the first line of a sidecar."""
    return {"kind": "display subframes" if video else "subframes", **camera.timing}


def frames_for_files(
    reconstructor: Reconstructor, results: list[np.ndarray], display: ToneMapper | None
) -> list[np.ndarray]:
    deviations = [reconstructor.frames_of(x, None, is_deviation=True) for x in results[1:]]
    return [reconstructor.frames_of(results[0], display), *deviations]


def append_to_each(
    files: Iterable[FrameFile], frames: Iterable[Any], sequence: int, expected: int, notes: dict[str, Any]
) -> None:
    for file, values in zip(files, frames, strict=True):
        if sequence > expected:
            file.sidecar.gap(expected, sequence - expected, "recording")
        file.append(values, sequence, notes)


def notes_of(measurement: Measurement, method: str) -> dict[str, Any]:
    """Its line in a sidecar."""
    clock = {"host_ns": measurement.host_ns} if measurement.host_ns else {}
    return {**measurement.notes, "method": method, "sensor_seconds": measurement.sensor_seconds, **clock}


def _solved_ahead(
    measurements: Iterable[Measurement], pool: ReconstructorPool, posterior: bool
) -> Iterator[_Solved]:
    """While the caller writes one, the pool solves the next."""

    def solve(item: Measurement, reconstructor: Reconstructor) -> _Solved:
        results = reconstructor.solve(item.data, item.sequence, posterior, item.notes.get("cycle"))
        return item, results, reconstructor.description

    pending: deque[Future[_Solved]] = deque()
    for measurement in measurements:
        pending.append(pool.submit(partial(solve, measurement)))
        if len(pending) >= 2 * len(pool.reconstructors):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
