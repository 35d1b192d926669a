"""The forms that a measurement may come in, and the one that the tracker and the solvers take."""

from __future__ import annotations

import numpy as np

from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.camera.model import Camera


def planes_of(measurement: np.ndarray, camera: Camera) -> np.ndarray:
    """A frame as the camera delivers it, or its Bayer planes, as `(planes, buckets, H, W)`."""
    if measurement.shape != camera.planes_shape:
        camera.check_measurement_shape(measurement.shape)
        measurement = camera.readout(measurement)
        measurement = split_planes(measurement, camera.bayer) if camera.bayer else measurement
    return measurement.reshape(-1, camera.buckets, *measurement.shape[-2:])


def is_rgb(shape: tuple[int, ...], camera: Camera) -> bool:
    """Whether a measurement of this shape comes from three sensors, or is already demosaicked."""
    return not camera.bayer and shape[-1:] == (3,) and camera.readout.accepts(shape[:-1])


def channels_of(measurement: np.ndarray, camera: Camera) -> list[np.ndarray]:
    """An RGB measurement's three channels, or else just the measurement."""
    return list(np.moveaxis(measurement, -1, 0)) if is_rgb(measurement.shape, camera) else [measurement]


def planes_to_track(measurement: np.ndarray, camera: Camera) -> np.ndarray:
    """As `planes_of`. Of an RGB measurement, it is the brightest channel."""
    channels = channels_of(measurement, camera)
    if len(channels) > 1:
        channels.sort(key=lambda channel: float(channel[..., ::16, ::16].sum()))
    return planes_of(channels[-1], camera)
