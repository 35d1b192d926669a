"""Encodes uint8 `(H, W)` or `(H, W, 3)` pixels for a browser."""

from __future__ import annotations

import base64
import io

import numpy as np
from PIL import Image

from subframes.imaging.isp.thumbnails import as_jpeg

_THUMBNAIL_SIZE = (160, 120)


def as_png(pixels: np.ndarray) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def as_thumbnail(pixels: np.ndarray) -> bytes:
    (image := Image.fromarray(pixels)).thumbnail(_THUMBNAIL_SIZE)
    return as_jpeg(np.asarray(image))


def jpeg_url(pixels: np.ndarray) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(as_jpeg(pixels)).decode()}"


def png_url(pixels: np.ndarray) -> str:
    return f"data:image/png;base64,{base64.b64encode(as_png(pixels)).decode()}"
