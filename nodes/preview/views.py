"""What the page shows of each kind of stream, as JSON values."""

from __future__ import annotations

import base64
import time
from typing import Any, Protocol

import numpy as np

from subframes.imaging.analysis.exposure import exposure_of
from subframes.imaging.analysis.mask_check import MaskMonitor
from subframes.imaging.isp.thumbnails import as_jpeg, downsampled, measurement_thumbnail
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.nodes import specs
from subframes.pipeline.streams import Header, Spec

_ANALYSIS_SECONDS = 1.0


class View(Protocol):
    name: str
    spec: Spec
    least_seconds: float
    """From one picture to the next."""

    def keep(self, data: np.ndarray) -> np.ndarray:
        """A copy of what is needed, so that the graph gets its memory back at once."""

    def render(self, kept: np.ndarray, header: Header) -> dict[str, Any]: ...


def view_of(spec: Spec) -> View:
    return MeasurementView(spec) if spec.kind == specs.MEASUREMENTS else SubframesView(spec)


def data_url(pixels: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(pixels)).decode()}"


class MeasurementView:
    name, least_seconds = "measurements", 0.1

    def __init__(self, spec: Spec) -> None:
        self.spec, self._camera, self._display = spec, specs.camera_of(spec), specs.display_for(spec)
        self._mask_monitor: MaskMonitor | None = None
        self._analysis: dict[str, Any] = {}
        self._analysis_due = 0.0

    def keep(self, data: np.ndarray) -> np.ndarray:
        return data.copy()

    def render(self, kept: np.ndarray, header: Header) -> dict[str, Any]:
        if time.monotonic() > self._analysis_due:
            self._analysis_due = time.monotonic() + _ANALYSIS_SECONDS
            self._mask_monitor = self._mask_monitor or MaskMonitor(self._camera)
            self._analysis = {
                "exposure": exposure_of(kept, self._camera)._asdict(),
                "mask": self._mask_monitor.health(kept)._asdict(),
            }
        picture = _for_display(measurement_thumbnail(kept, self._camera)[None], self._display)[0]
        return {"picture": data_url(picture), "size": self._camera.size, **self._analysis}


class SubframesView:
    name, least_seconds = "subframes", 0.25

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def keep(self, data: np.ndarray) -> np.ndarray:
        return downsampled(data, self.spec.kind == specs.SUBFRAME_PLANES)

    def render(self, kept: np.ndarray, header: Header) -> dict[str, Any]:
        spec = self.spec
        if spec.kind != specs.DISPLAY_SUBFRAMES:
            # A new display each time, as one made for every measurement would adapt far too slowly here.
            kept = _for_display(kept, specs.display_for(spec))
        timing = specs.camera_of(spec).timing if "camera" in spec.meta else {}
        return {
            "pictures": [data_url(frame) for frame in kept],
            "subframes": spec.shape[0] * spec.parts,
            "subframe_seconds": timing.get("subframe_seconds"),
            "method": header.notes.get("method"),
        }


def _for_display(frames: np.ndarray, display: ToneMapper) -> np.ndarray:
    frames = np.nan_to_num(frames, copy=False, posinf=0, neginf=0)
    display.update(frames)
    return display.encode(frames)
