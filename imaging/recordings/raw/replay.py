"""The interface through which `open_input` reads a recording."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from subframes.imaging.camera.geometry import Readout
from subframes.imaging.camera.model import split_camera
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.recordings.raw.recording import Recording


class Replay:
    def __init__(self, path: Path, start: float | datetime | None, end: float | datetime | None) -> None:
        self._recording = found = Recording(path, start, end)
        self.shape, self.dtype, self.meta, self.length = found.shape, found.dtype, found.meta, found.length

    def camera_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        self._recording.require_one_camera()
        camera = self._recording.camera
        return {**camera.settings, **split_camera(camera)[1], **given}

    def read(self, readout: Readout) -> Iterator[Measurement]:
        return (x._replace(data=readout(x.data), camera=None) for x in self._recording.read())
