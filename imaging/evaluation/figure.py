"""One subframe as each method makes it, side by side: whole, magnified where they do worst, and its error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import uniform_filter

from subframes.imaging.evaluation.compare import Score
from subframes.imaging.isp.srgb import Transfer
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper

_LEAST_SIDE, _MOST_SIDE, _LEAST_WIDTH = 256, 512, 256
_ZOOM, _GAP, _LINE, _FONT = 4, 8, 20, 15
_FULL_ERROR = 0.2  # Of the peak.
_HEAT = np.array([(0, 0, 0), (90, 20, 110), (220, 70, 50), (250, 190, 40), (255, 255, 255)])
_MARKER = (255, 210, 0)


class _Column(NamedTuple):
    title: str
    figures: str
    pixels: np.ndarray
    error: np.ndarray | None = None


def side_by_side(
    scores: Sequence[Score],
    truth: np.ndarray | None,
    light: np.ndarray | None,
    transfer: Transfer,
    caption: str,
) -> Image.Image:
    """Draws a column for each score. `light` is the measurement, scaled to the brightness of a subframe."""
    frames = np.nan_to_num([score.shown for score in scores if score.shown is not None])
    # All columns share one scale, so that none looks better for being brighter.
    display = ToneMapper(DisplaySettings(scale=scores[0].peak or "auto"), transfer)
    display.update(frames)
    errors = np.abs(frames - (frames.mean(axis=0) if truth is None else truth)) / (display.scale or 1)
    errors = errors.mean(axis=-1) if errors.ndim == 4 else errors
    columns = [
        _Column(title, "", display.encode(np.nan_to_num(values)[None])[0])
        for title, values in (("measurement", light), ("truth", truth))
        if values is not None
    ]
    for score, pixels, error in zip(scores, display.encode(frames), errors, strict=True):
        columns.append(
            _Column(score.method, _figures(score), pixels, None if truth is None else _heat(error))
        )
    caption += ": whole, and magnified" if truth is None else ": whole, magnified, and its error"
    if truth is not None:
        caption += f" (white is {_FULL_ERROR:.0%} of the peak). Scores cover all {scores[0].frames} frames"
    return _draw(columns, _worst_box(np.square(errors).sum(axis=0)), f"{caption}.")


def _figures(score: Score) -> str:
    quality = [] if score.psnr is None else [f"{score.psnr:.2f} dB", f"SSIM {score.ssim:.3f}"]
    return ", ".join(quality + ([] if score.seconds is None else [f"{1e3 * score.seconds:.0f} ms"]))


def _heat(error: np.ndarray) -> np.ndarray:
    stops = np.linspace(0, _FULL_ERROR, len(_HEAT))
    return np.stack([np.interp(error, stops, channel) for channel in _HEAT.T], axis=-1).astype(np.uint8)


def _worst_box(error: np.ndarray) -> tuple[int, int, int, int]:
    """Returns the left, top, right and bottom of the region with the most error."""
    size = np.maximum(np.array(error.shape) // _ZOOM, 1)
    sums = uniform_filter(error, size, mode="constant")
    centre = np.unravel_index(sums.argmax(), sums.shape) if sums.any() else np.array(sums.shape) // 2
    top, left = np.clip(centre - size // 2, 0, error.shape - size).tolist()
    return left, top, left + int(size[1]), top + int(size[0])


def _draw(columns: list[_Column], box: tuple[int, int, int, int], caption: str) -> Image.Image:
    shape = columns[0].pixels.shape[:2]
    zoom = min(-(-_LEAST_SIDE // max(shape)), _MOST_SIDE / max(shape))
    height, width = (max(1, round(zoom * length)) for length in shape)
    pitch, top = max(width, _LEAST_WIDTH) + _GAP, 2 * _LINE + 2 * _GAP
    bottom = top + (2 + (columns[-1].error is not None)) * (height + _GAP)
    font = ImageFont.load_default(_FONT)
    right = _GAP + max(len(columns) * pitch, round(font.getlength(caption)) + _GAP)
    picture = Image.new("RGB", (right, bottom + _LINE + _GAP), "white")
    draw = ImageDraw.Draw(picture)
    draw.text((_GAP, bottom), caption, "black", font)
    for index, column in enumerate(columns):
        left, whole = _GAP + index * pitch, Image.fromarray(column.pixels)
        for line, text in enumerate((" ".join(column.title.split()), column.figures)):
            while font.getlength(text) > pitch - _GAP:
                text = f"{text[:-4]}..."
            draw.text((left, _GAP + line * _LINE), text, "black", font)
        panels = [whole, whole.crop(box), *([] if column.error is None else [Image.fromarray(column.error)])]
        for row, panel in enumerate(panels):
            # Magnified pixels stay square, since smoothing would hide what the methods differ in.
            filtering = Image.Resampling.NEAREST if panel.width <= width else Image.Resampling.LANCZOS
            picture.paste(panel.resize((width, height), filtering), (left, top + row * (height + _GAP)))
        corners = np.reshape(box, (2, 2)) * zoom + (left, top) - [[0], [1]]
        draw.rectangle(np.maximum(corners, corners[0]).ravel().tolist(), outline=_MARKER)
    return picture
