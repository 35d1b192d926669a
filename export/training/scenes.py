"""Draws short training scenes from footage: crops of real clips, and stills moved in layers."""

from __future__ import annotations

import numba
import numpy as np
from scipy.ndimage import gaussian_filter

from subframes.export.training.footage import Footage
from subframes.imaging.transfer import srgb_to_linear

_LEVELS = np.arange(256, dtype=np.float32) / 255
_OUTLINE_POINTS = 64
_EVERYWHERE = np.full(_OUTLINE_POINTS + 1, 1e6)


def draw_scene(
    footage: Footage, rng: np.random.Generator, subframes: int, size: int, fast_share: float
) -> np.ndarray:
    """A `(T, size, size)` float32 scene whose white is about 1."""
    clips = [clip for clip in footage.clips if len(clip) >= subframes and min(clip.shape[1:]) >= size]
    real_share = 0.55 if subframes <= 10 else 0.3  # Ordinary video moves too far in a long exposure.
    if rng.random() < fast_share:
        scene = fast_scene(footage, rng, subframes, size)
    elif clips and rng.random() < real_share:
        scene = real_scene(clips[rng.integers(len(clips))], rng, subframes, size)
    else:
        scene = layered_scene(footage, rng, subframes, size)
    for axis in range(3):
        if rng.random() < 0.5:
            scene = np.flip(scene, axis)
    if rng.random() < 0.5:
        scene = scene.swapaxes(1, 2)
    return _random_tone_curve(rng, int(scene.min()), int(scene.max()))[scene]


def real_scene(clip: np.ndarray, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """The busier of two crops, since much footage is blank wall and sky."""
    stride = rng.choice([1, 2, 3], p=[0.8, 0.12, 0.08])
    if len(clip) >= stride * subframes:
        clip = clip[rng.integers(stride) :: stride]
    starts = rng.integers(np.array(clip.shape) - (subframes, size, size) + 1, size=(2, 3))
    crops = [clip[t : t + subframes, y : y + size, x : x + size] for t, y, x in starts]
    return max(crops, key=lambda crop: float(crop[::3, ::4, ::4].std()))


def layered_scene(footage: Footage, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """A background with textured shapes passing over it, each on a path of its own."""
    canvas = np.zeros((subframes, size, size), np.float32)
    shapes = rng.integers(0, 4 * max(1, size // 64) ** 2)
    for layer in range(1 + shapes):
        texture, origin = max(
            (_random_texture(footage, rng) for _ in range(2 if layer else 3)), key=_contrast
        )
        pace = np.exp(rng.uniform(np.log(0.12), np.log(4.0))) * (1.7 if layer else 1)
        is_still = layer == 0 and rng.random() < (0.45 if shapes else 0.15)
        poses = _random_poses(rng, subframes, size, pace=0 if is_still else pace)
        outline = _random_outline(rng) if layer else _EVERYWHERE
        _paint_layer(canvas, texture, origin, rng.uniform(0.9, 2.0), poses, outline)
    return np.rint(canvas).astype(np.uint8)


def fast_scene(footage: Footage, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """What high-speed cameras are pointed at: bold, plain objects that cross much of the crop."""
    canvas = np.zeros((subframes, size, size), np.float32)
    for layer in range(1 + rng.integers(1, 4) * max(1, size // 64) ** 2):
        poses = _random_poses(
            rng, subframes, size, pace=rng.uniform(2, 7) * (layer > 0 or rng.random() < 0.3)
        )
        outline = _random_outline(rng) * rng.uniform(1, 1.8) if layer else _EVERYWHERE
        if rng.random() < 0.35:
            _paint_layer(canvas, *_random_texture(footage, rng), rng.uniform(0.2, 1), poses, outline)
            continue
        for shrink in np.cumprod([1, *rng.uniform(0.5, 0.8, rng.integers(3) * (layer > 0))]):
            paint = np.full((2, 2), 255 * rng.beta(0.7, 0.9), np.uint8)
            _paint_layer(canvas, paint, np.zeros(2), 0.0, poses, outline * shrink)
    softness = rng.uniform(0, 1.2)
    return np.rint(gaussian_filter(canvas, (0, softness, softness))).astype(np.uint8)


def _random_texture(footage: Footage, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An image and a point in it."""
    if footage.stills and (not footage.clips or rng.random() < 0.55):
        texture = footage.stills[rng.integers(len(footage.stills))]
    else:
        clip = footage.clips[rng.integers(len(footage.clips))]
        texture = clip[rng.integers(len(clip))]
    return texture, rng.uniform(0.15, 0.85, 2) * texture.shape


def _contrast(spot: tuple[np.ndarray, np.ndarray]) -> float:
    texture, (row, column) = spot[0], spot[1].astype(int)
    return float(texture[max(row - 32, 0) : row + 32 : 4, max(column - 32, 0) : column + 32 : 4].std())


def _random_poses(rng: np.random.Generator, subframes: int, size: int, pace: float) -> np.ndarray:
    """Row, column, angle and zoom of a layer in each subframe."""
    duration = 8 * (subframes / 8) ** 0.5 if subframes > 8 else subframes
    time = np.linspace(-0.5, 0.5, subframes)[:, None] * (duration - 1)
    velocity = rng.normal(size=4) * pace * (0.8, 0.8, 0.008, 0.004)
    acceleration = rng.normal(size=4) * pace * (0.04, 0.04, 0, 0)
    angle = rng.uniform(0, 2 * np.pi) if rng.random() < 0.4 else rng.normal(0, 0.05)
    start = np.array([*rng.uniform(0, size, 2), angle, 1])
    return start + velocity * time + acceleration * time**2


def _random_outline(rng: np.random.Generator) -> np.ndarray:
    """A shape's radius by angle: a stretched blob or box."""
    angle = np.linspace(-np.pi, np.pi, _OUTLINE_POINTS + 1)
    power, stretch = rng.choice([1.0, 2.0, 8.0]), np.exp(rng.normal(0, 0.6))
    radius = (np.abs(np.cos(angle) * stretch) ** power + np.abs(np.sin(angle) / stretch) ** power) ** (
        -1 / power
    )
    wobble = 1 + rng.uniform(0, 0.3) * np.sin(rng.integers(2, 6) * angle + rng.uniform(0, 7))
    return radius * wobble * rng.uniform(5, 26)


def _random_tone_curve(rng: np.random.Generator, darkest: int, brightest: int) -> np.ndarray:
    """Footage is display-encoded and sensors are linear, so the network sees both."""
    levels = 1 - _LEVELS if rng.random() < 0.1 else _LEVELS
    if rng.random() < 0.25:
        levels = srgb_to_linear(levels)
    # Dark crops are lifted part of the way to white: they would otherwise teach next to nothing.
    lift = max(levels[darkest], levels[brightest], 0.2) ** -rng.random()
    return (levels * lift * rng.uniform(0.75, 1.1)).astype(np.float32)


@numba.njit(cache=True, fastmath=True)
def _paint_layer(
    canvas: np.ndarray,
    texture: np.ndarray,
    origin: np.ndarray,
    texture_step: float,
    poses: np.ndarray,
    outline: np.ndarray,
) -> None:
    last_row, last_column = texture.shape[0] - 1.001, texture.shape[1] - 1.001
    inner, outer = (outline.min() - 0.5) ** 2, (outline.max() + 0.5) ** 2
    for t in range(canvas.shape[0]):
        centre_row, centre_column, angle, zoom = poses[t]
        cos, sin = np.cos(angle) * zoom, np.sin(angle) * zoom
        for row in range(canvas.shape[1]):
            for column in range(canvas.shape[2]):
                v = cos * (row - centre_row) + sin * (column - centre_column)
                u = cos * (column - centre_column) - sin * (row - centre_row)
                distance, cover = u * u + v * v, 1.0
                if distance > outer:
                    continue
                if distance > inner:
                    place = (np.arctan2(v, u) / (2 * np.pi) + 0.5) * (len(outline) - 1.001)
                    point = int(place)
                    radius = outline[point] + (place - point) * (outline[point + 1] - outline[point])
                    cover = min(radius - np.sqrt(distance) + 0.5, 1.0)
                    if cover <= 0:
                        continue
                # Beyond its edges the texture is mirrored.
                y = last_row - abs(last_row - abs(origin[0] + v * texture_step) % (2 * last_row))
                x = last_column - abs(last_column - abs(origin[1] + u * texture_step) % (2 * last_column))
                i, j = int(y), int(x)
                upper = texture[i, j] * (j + 1 - x) + texture[i, j + 1] * (x - j)
                lower = texture[i + 1, j] * (j + 1 - x) + texture[i + 1, j + 1] * (x - j)
                canvas[t, row, column] += cover * (upper + (y - i) * (lower - upper) - canvas[t, row, column])
