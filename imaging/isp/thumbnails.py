"""Quick pictures to look at. They are cheap, and no measure of a reconstruction's quality."""

from __future__ import annotations

import io
import math

import numpy as np
from PIL import Image

from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.camera.model import Camera

_LONGEST_SIDE = 720
_QUALITY = 88


def downsampled(frames: np.ndarray, are_planes: bool = False) -> np.ndarray:
    """Returns a small copy of `(T, H, W)` or `(T, H, W, 3)`. A Bayer cell becomes one RGB pixel."""
    if are_planes:
        frames = np.moveaxis(frames, 1, -1)
    step = math.ceil(max(frames.shape[1:3]) / _LONGEST_SIDE)
    small = frames[:, ::step, ::step]
    return small[..., [0, 1, 3]] if are_planes else small.copy()


def measurement_thumbnail(measurement: np.ndarray, camera: Camera) -> np.ndarray:
    """Returns a small grey or RGB picture of its signal. Two buckets lie side by side."""
    if measurement.shape == (*camera.size, 3):
        return camera.signal_of(downsampled(measurement[None])[0])
    buckets = measurement.reshape(camera.buckets, *camera.size)
    if not camera.bayer:
        return np.hstack(list(camera.signal_of(downsampled(buckets))))
    cells = downsampled(split_planes(buckets, camera.bayer).swapaxes(0, 1), are_planes=True)
    return np.hstack(list(np.stack([camera.signal_of(cells[..., colour]) for colour in range(3)], -1)))


def as_jpeg(pixels: np.ndarray) -> bytes:
    """Compresses uint8 `(H, W)` or `(H, W, 3)`."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=_QUALITY, subsampling="4:4:4")
    return file.getvalue()
