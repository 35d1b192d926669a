"""Reconstructs a run of measurements into files, in one process."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from subframes.imaging.display import Display
from subframes.imaging.files.frame_file import FrameFile, claim_partial
from subframes.imaging.files.video_settings import VideoSettings
from subframes.imaging.lanes import Lanes
from subframes.imaging.reconstruction import Reconstructor
from subframes.imaging.recordings.raw_format import Measurement

_Solved = tuple[Measurement, list[np.ndarray], str]


@dataclass
class Target:
    path: Path
    posterior_path: Path | None = None
    overwrite: bool = False
    video: VideoSettings | None = None
    display: Display | None = None


def convert(measurements: Iterable[Measurement], lanes: Lanes, target: Target) -> int:
    """Returns the number of frames. The files appear whole or not at all."""
    reconstructor, files = lanes.reconstructors[0], {}
    camera, expected = reconstructor.camera, 0
    try:
        for path, video in ((target.path, target.video), (target.posterior_path, None)):
            if path:
                description = {"kind": "display subframes" if video else "subframes", **camera.timing}
                files[path] = FrameFile(claim_partial(path), camera.frame_shape, description, video=video)
        for measurement, results, method in _solved_ahead(measurements, lanes, len(files) > 1):
            frames = [reconstructor.frames_of(results[0], target.display)]
            frames += [reconstructor.frames_of(x, None, is_deviation=True) for x in results[1:]]
            notes = notes_of(measurement, method) | (target.display.notes if target.display else {})
            for file, values in zip(files.values(), frames, strict=True):
                if measurement.sequence > expected:
                    file.sidecar.gap(expected, measurement.sequence - expected, "recording")
                file.append(values, measurement.sequence, notes)
            expected = measurement.end
        for file in files.values():
            file.close()
    except BaseException:
        for file in files.values():
            file.remove()
        raise
    for path, file in files.items():
        file.move_to(path, target.overwrite)
    return files[target.path].length


def notes_of(measurement: Measurement, method: str) -> dict[str, Any]:
    """Its line in a sidecar."""
    clock = {"host_ns": measurement.host_ns} if measurement.host_ns else {}
    return {**measurement.notes, "method": method, "sensor_seconds": measurement.sensor_seconds, **clock}


def _solved_ahead(measurements: Iterable[Measurement], lanes: Lanes, posterior: bool) -> Iterator[_Solved]:
    """While the caller writes one, the lanes solve the next."""

    def solve(item: Measurement, reconstructor: Reconstructor) -> _Solved:
        results = reconstructor.solve(item.data, item.sequence, posterior, item.notes.get("cycle"))
        return item, results, reconstructor.description

    pending: deque[Future[_Solved]] = deque()
    for measurement in measurements:
        pending.append(lanes.submit(partial(solve, measurement)))
        if len(pending) >= 2 * len(lanes.reconstructors):
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
