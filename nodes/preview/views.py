"""What the page shows of each kind of stream, as JSON values."""

from __future__ import annotations

import time
from typing import Any, NamedTuple, Protocol

import numpy as np

from subframes.imaging.analysis.exposure import exposure_of
from subframes.imaging.camera.bayer import join_planes
from subframes.imaging.camera.model import Camera
from subframes.imaging.isp.thumbnails import downsampled, measurement_thumbnail
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.imaging.tracking.monitor import MaskMonitor
from subframes.nodes import specs
from subframes.nodes.preview.focus import measurement_sharpness, scene_sharpness, without_mosaic
from subframes.nodes.preview.pictures import jpeg_url, png_url
from subframes.pipeline.streams import Header, Spec

_ANALYSIS_SECONDS = 1.0
_CROP_SIDE = 320
# So many of the brightest pixels may be hot ones, which shine with the lens covered too.
_HOT_PIXELS = 16
# A picture is black if it spans less than this share of the sensor's range, or of 8 bits if that is unknown.
_BLACK_SPAN = 0.01


class Kept(NamedTuple):
    """A copy of what is needed of one message, so that the graph gets its memory back at once."""

    data: np.ndarray
    full_size: np.ndarray
    """One frame, from which crops are cut."""


class View(Protocol):
    name: str
    spec: Spec
    least_seconds: float
    """The shortest time from one picture to the next."""

    def keep(self, data: np.ndarray) -> Kept: ...

    def render(self, data: np.ndarray, header: Header) -> dict[str, Any]: ...

    def crop(self, frame: np.ndarray, x: float, y: float) -> dict[str, Any]:
        """Returns the pixels around a point, given as shares of the picture, and their sharpness."""


def view_of(spec: Spec) -> View:
    return MeasurementView(spec) if spec.kind == specs.MEASUREMENTS else SubframesView(spec)


class MeasurementView:
    name, least_seconds = "measurements", 0.1

    def __init__(self, spec: Spec) -> None:
        self.spec, self._camera, self._tone_mapper = spec, specs.camera_of(spec), specs.display_for(spec)
        self._mask_monitor: MaskMonitor | None = None
        self._analysis: dict[str, Any] = {}
        self._analysis_due = 0.0

    def keep(self, data: np.ndarray) -> Kept:
        return Kept(copy := data.copy(), copy)

    def render(self, data: np.ndarray, header: Header) -> dict[str, Any]:
        if time.monotonic() > self._analysis_due:
            self._analysis_due = time.monotonic() + _ANALYSIS_SECONDS
            self._mask_monitor = self._mask_monitor or MaskMonitor(self._camera)
            self._analysis = {
                "exposure": exposure_of(data, self._camera)._asdict(),
                "mask": self._mask_monitor.health(data)._asdict(),
                "is_black": is_black(data, self._camera),
            }
        picture = _for_display(measurement_thumbnail(data, self._camera)[None], self._tone_mapper)[0]
        return {"picture": jpeg_url(picture), "size": self._camera.size, **self._analysis}

    def crop(self, frame: np.ndarray, x: float, y: float) -> dict[str, Any]:
        camera = self._camera
        # Two buckets lie side by side in the picture.
        bucket = min(int(x * camera.buckets), camera.buckets - 1)
        rows, columns = _window(camera.size, x * camera.buckets - bucket, y)
        signal = camera.signal_of(frame[..., rows, columns])
        signal = np.nan_to_num(signal.reshape(-1, *signal.shape[-2:])[bucket], posinf=0, neginf=0)
        signal = without_mosaic(signal) if camera.bayer else signal
        masks = camera.mask.reshape(camera.buckets, -1, *camera.size)[bucket, : camera.subframes]
        sharpness = measurement_sharpness(signal, masks[:, rows, columns].sum(axis=0))
        picture = _for_display(signal[None], specs.display_for(self.spec))[0]
        return {"picture": png_url(picture), "corner": (rows.start, columns.start), **sharpness._asdict()}


class SubframesView:
    name, least_seconds = "subframes", 0.25

    def __init__(self, spec: Spec) -> None:
        self.spec, self._are_planes = spec, spec.kind == specs.SUBFRAME_PLANES
        self._camera = specs.camera_of(spec) if "camera" in spec.meta else None

    def keep(self, data: np.ndarray) -> Kept:
        return Kept(downsampled(data, self._are_planes), data[len(data) // 2].copy())

    def render(self, data: np.ndarray, header: Header) -> dict[str, Any]:
        return {
            "pictures": [jpeg_url(frame) for frame in self._shown(data)],
            "subframes": self.spec.shape[0] * self.spec.parts,
            "subframe_seconds": self._camera and self._camera.timing["subframe_seconds"],
            **{key: header.notes.get(key) for key in ("method", "event", "wrong_mask")},
        }

    def crop(self, frame: np.ndarray, x: float, y: float) -> dict[str, Any]:
        if self._are_planes:
            frame = join_planes(frame, (self._camera and self._camera.bayer) or "RGGB")
        rows, columns = _window(frame.shape[:2], x, y)
        pixels = np.nan_to_num(frame[rows, columns], posinf=0, neginf=0)
        pixels = without_mosaic(pixels) if self._are_planes else pixels
        scene = scene_sharpness(pixels[..., 1] if pixels.ndim == 3 else pixels)
        picture = png_url(self._shown(pixels[None])[0])
        return {"picture": picture, "corner": (rows.start, columns.start), "scene": scene, "mask": None}

    def _shown(self, frames: np.ndarray) -> np.ndarray:
        if self.spec.kind == specs.DISPLAY_SUBFRAMES:
            return frames
        # A new tone mapper each time, as one that is made for every measurement would adapt too slowly here.
        return _for_display(frames, specs.display_for(self.spec))


def is_black(counts: np.ndarray, camera: Camera) -> bool:
    """Tells whether a measurement shows nothing. One small, bright object on a dark ground is something."""
    values = counts.reshape(camera.buckets, -1)[0]
    rank = max(0, values.size - 1 - _HOT_PIXELS)
    brightest, ground = float(np.partition(values, rank)[rank]), float(np.median(values[::7]))
    if camera.white is None and counts.dtype.kind == "f":
        return brightest == ground
    ceiling = np.iinfo(counts.dtype).max if camera.white is None else float(np.max(camera.white))
    white = 255 if camera.white is None else ceiling
    # A picture that is even because it is burnt out is not black.
    return brightest - ground <= _BLACK_SPAN * white and ground < ceiling / 2


def _window(size: tuple[int, ...], x: float, y: float) -> tuple[slice, slice]:
    """Returns the rows and columns of a crop. It starts on an even pixel, which keeps the Bayer order."""
    top, left = (
        max(0, min(round(share * length) - _CROP_SIDE // 2, length - _CROP_SIDE)) // 2 * 2
        for share, length in zip((y, x), size, strict=True)
    )
    return slice(top, top + _CROP_SIDE), slice(left, left + _CROP_SIDE)


def _for_display(frames: np.ndarray, tone_mapper: ToneMapper) -> np.ndarray:
    frames = np.nan_to_num(frames, copy=False, posinf=0, neginf=0)
    tone_mapper.update(frames)
    return tone_mapper.encode(frames)
