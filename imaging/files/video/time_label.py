"""Draws each frame's true time into its top left corner."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from subframes.imaging.files.frame_times import FrameTimes, utc_text

_LEAST_FONT, _LINES_PER_FRAME = 10, 30


def with_time_labels(frames: np.ndarray, times: FrameTimes) -> np.ndarray:
    """Returns a copy of integer frames that shows the elapsed seconds and, where it fits, the time in UTC."""
    frames, (height, width) = frames.copy(), frames.shape[1:3]
    size, white = max(_LEAST_FONT, min(height, width) // _LINES_PER_FRAME), np.iinfo(frames.dtype).max
    for frame, elapsed, unix in zip(frames, *times, strict=True):
        lines = [f"{elapsed:.6f} s"]
        if math.isfinite(unix):
            moment = utc_text(unix).replace("T", " ")
            choices = (f"{moment[:23]} UTC", f"{moment[11:23]} UTC")
            lines += [text for text in choices if _rendered(text, size).shape[1] <= width][:1]
        top = 0
        for line in lines:
            label = _rendered(line, size)[: height - top, :width].astype(frames.dtype) * (white // 255)
            frame[top : top + len(label), : label.shape[1]] = label if frame.ndim == 2 else label[..., None]
            top += len(label)
    return frames


def _rendered(text: str, size: int) -> np.ndarray:
    return np.hstack([_glyph(character, size) for character in f" {text} "])


@cache
def _glyph(character: str, size: int) -> np.ndarray:
    """Renders white on black. All digits are equally wide, so that a running time stands still."""
    font = ImageFont.load_default(size)
    width = math.ceil(font.getlength("0" if character.isdigit() else character))
    image = Image.new("L", (width, math.ceil(1.25 * size)))
    ImageDraw.Draw(image).text((0, 0), character, 255, font)
    return np.asarray(image)
