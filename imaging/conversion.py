"""Reconstructs a run of measurements into files, in one process."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from subframes.imaging.display import Display
from subframes.imaging.files.frame_file import FrameFile, claim_partial
from subframes.imaging.files.video_settings import VideoSettings
from subframes.imaging.reconstruction import Reconstructor
from subframes.imaging.recordings.raw_format import Measurement


@dataclass
class Target:
    path: Path
    posterior_path: Path | None = None
    overwrite: bool = False
    video: VideoSettings | None = None
    display: Display | None = None


def convert(measurements: Iterable[Measurement], reconstructor: Reconstructor, target: Target) -> int:
    """Returns the number of frames. The files appear whole or not at all."""
    camera, files = reconstructor.camera, {}
    try:
        for path, video in ((target.path, target.video), (target.posterior_path, None)):
            if path:
                description = {"kind": "display subframes" if video else "subframes", **camera.timing}
                files[path] = FrameFile(claim_partial(path), camera.frame_shape, description, video=video)
        _fill(list(files.values()), measurements, reconstructor, target.display)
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


def _fill(
    files: list[FrameFile],
    measurements: Iterable[Measurement],
    reconstructor: Reconstructor,
    display: Display | None,
) -> None:
    def write(results: Iterable[np.ndarray], sequence: int, lacking: int, notes: dict[str, Any]) -> None:
        for file, frames in zip(files, results, strict=True):
            if lacking:
                file.sidecar.gap(sequence - lacking, lacking, "recording")
            file.append(frames, sequence, notes)

    # One measurement is written while the next is solved.
    with ThreadPoolExecutor(1) as writer:
        pending: list[Future[None]] = []
        expected = 0
        for measurement in measurements:
            sequence, lacking, expected = (
                measurement.sequence,
                measurement.sequence - expected,
                measurement.end,
            )
            arguments = measurement.data, sequence, display, measurement.notes.get("cycle")
            results = (
                reconstructor.with_posterior(*arguments) if len(files) > 1 else (reconstructor(*arguments),)
            )
            notes = notes_of(measurement, reconstructor.description)
            pending.append(
                writer.submit(write, results, sequence, lacking, notes | (display.notes if display else {}))
            )
            if len(pending) > 1:
                pending.pop(0).result()
        for future in pending:
            future.result()
