"""The built-in moving scene: a wheel, a ball and a cart in a landscape. It is drawn, so it needs no data."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from subframes.imaging.simulation.kernels import draw_sprite

_SIDE = 1024  # Drawn large and then shrunk, which smooths the edges.
_PAINTS = ["#d93a2b", "#f2a51f", "#f4e04d", "#3fa34d", "#2a7fd4", "#8a4fc9"]
_INK, _PAPER = "#1d1f27", "#f3efe4"


class Scene:
    """The landscape at one size, in grey or RGB."""

    def __init__(self, size: tuple[int, int], colour: bool) -> None:
        mode = "RGB" if colour else "L"
        self._landscape = np.asarray(_landscape().resize(size[::-1], Image.Resampling.LANCZOS).convert(mode))
        self._wheel, self._ball, self._cart = (
            _packed(sprite, max(2, round(2 * share * min(size))), colour)
            for sprite, share in ((_wheel(), 0.46), (_ball(), 0.2), (_cart(), 0.34))
        )

    def at(self, time: float, out: np.ndarray | None = None) -> np.ndarray:
        """The uint8 sRGB frame after `time` exposures."""
        frame = np.empty_like(self._landscape) if out is None else out
        frame[:] = self._landscape
        _place(frame, self._wheel, 0.3, 0.36, angle=0.24 * time)
        _place(frame, self._cart, (0.5 + 0.045 * time + 0.2) % 1.4 - 0.2, 0.8, angle=0)
        flight = (0.3 + time / 14) % 1
        sway = 0.76 + 0.1 * math.sin(time / 6)
        _place(frame, self._ball, sway, 0.66 - 2.1 * flight * (1 - flight), angle=-0.3 * time)
        return frame


def _packed(sprite: Image.Image, side: int, colour: bool) -> np.ndarray:
    """A sprite in the form that `draw_sprite` takes."""
    sprite = sprite.resize((side, side), Image.Resampling.LANCZOS)
    pixels = np.asarray((sprite if colour else sprite.convert("LA").convert("RGBA")).convert("RGBa"))
    return np.pad(pixels.view("<u4")[..., 0], 1)


def _place(frame: np.ndarray, sprite: np.ndarray, across: float, down: float, angle: float) -> None:
    """Sprites are twice their final size, so that they stay sharp between pixels."""
    x, y, reach = across * frame.shape[1] - 0.5, down * frame.shape[0] - 0.5, len(sprite) / 4 + 1
    box = tuple(math.ceil(edge) for edge in (y - reach, y + reach, x - reach, x + reach))
    cos, sin, centre = 2 * math.cos(angle), 2 * math.sin(angle), (len(sprite) - 1) / 2
    matrix = (cos, sin, centre - cos * x - sin * y, -sin, cos, centre + sin * x - cos * y)
    draw_sprite(sprite, matrix, box, frame.reshape(*frame.shape[:2], -1))


@cache
def _landscape() -> Image.Image:
    rng = np.random.default_rng(7)
    down, across = np.mgrid[0 : 1 : _SIDE * 1j, 0 : 1 : _SIDE * 1j].astype(np.float32)
    grain = np.sum(
        [
            np.asarray(Image.fromarray(rng.normal(size=(n, n)).astype("f4")).resize((_SIDE, _SIDE), 3))
            * n**-0.7
            for n in (4, 9, 20, 45, 110)
        ],
        axis=0,
    )
    image = np.array([70, 130, 215]) + down[..., None] * np.array([190, 140, 40])
    image += (245 - image) * np.clip(2.2 * grain - 0.1, 0, 1)[..., None]
    for level, wave, paint in (
        (0.55, 5, (96, 128, 140)),
        (0.66, 8, (84, 140, 72)),
        (0.8, 0, (150, 126, 100)),
    ):
        ground = down > level + 0.05 * np.sin(wave * across + wave) + 0.03 * grain[int(level * 99)] * (
            wave > 0
        )
        image[ground] = (np.array(paint) * (1 + 0.4 * grain[..., None]))[ground]
    picture = Image.fromarray(image.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(picture)
    for left in range(10, _SIDE, 64):
        draw.rectangle((left, 730, left + 16, 830), fill=_PAPER)
    draw.rectangle((0, 760, _SIDE, 772), fill=_PAPER)
    draw.rectangle((297, 370, 317, 830), fill="#5a4030")
    return picture


def _canvas() -> tuple[Image.Image, ImageDraw.ImageDraw]:
    sprite = Image.new("RGBA", (_SIDE, _SIDE))
    return sprite, ImageDraw.Draw(sprite)


@cache
def _wheel() -> Image.Image:
    sprite, draw = _canvas()
    font = ImageFont.load_default(230)
    for sector, paint in enumerate(_PAINTS):
        draw.pieslice((20, 20, 1004, 1004), 60 * sector, 60 * sector + 60, fill=paint)
        middle = math.radians(60 * sector + 30)
        spot = (512 + 320 * math.cos(middle), 512 + 320 * math.sin(middle))
        draw.text(spot, str(sector + 1), fill=_INK, font=font, anchor="mm", stroke_width=7)
    draw.ellipse((12, 12, 1012, 1012), outline=_INK, width=26)
    draw.ellipse((432, 432, 592, 592), fill=_PAPER, outline=_INK, width=18)
    return sprite


@cache
def _ball() -> Image.Image:
    sprite, draw = _canvas()
    for sector in range(6):
        paint = _PAPER if sector % 2 else _PAINTS[2 * sector % 6]
        draw.pieslice((20, 20, 1004, 1004), 60 * sector, 60 * sector + 60, fill=paint)
    return sprite


@cache
def _cart() -> Image.Image:
    sprite, draw = _canvas()
    draw.rounded_rectangle((20, 330, 1004, 700), 70, fill=_PAINTS[0])
    draw.text(
        (512, 490), "240 fps", fill=_PAPER, font=ImageFont.load_default(250), anchor="mm", stroke_width=6
    )
    for left in (130, 674):
        draw.ellipse((left, 620, left + 220, 840), fill=_PAPER, outline=_INK, width=64)
    return sprite
