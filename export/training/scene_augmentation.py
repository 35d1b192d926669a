"""Draws short training scenes from footage: crops of real clips, and stills moved in layers."""

from __future__ import annotations

import numpy as np

from subframes.export.training.dataset import Footage
from subframes.imaging.camera.bayer import mosaic_of
from subframes.imaging.isp.srgb import srgb_to_linear
from subframes.imaging.jit import kernel, subroutine

_LEVELS = np.arange(256, dtype=np.float32) / 255
_OUTLINE_POINTS = 64
_EVERYWHERE = np.full(_OUTLINE_POINTS + 1, 1e6)


def draw_scene(
    footage: Footage,
    rng: np.random.Generator,
    subframes: int,
    size: int,
    fast_share: float,
    still_share: float = 0,
) -> np.ndarray:
    """A `(T, size, size)` float32 scene whose white is about 1. Colour footage gives an RGGB mosaic."""
    clips = [clip for clip in footage.clips if len(clip) >= subframes and min(clip.shape[1:3]) >= size]
    is_on_dark_ground = False
    if rng.random() < still_share:
        scene = fixed_scene(footage, rng, subframes, size)
    elif rng.random() < fast_share:
        is_on_dark_ground = rng.random() < 0.5
        scene = (small_objects if is_on_dark_ground else fast_scene)(footage, rng, subframes, size)
    elif clips and rng.random() < 0.5:
        scene = real_scene(clips[rng.integers(len(clips))], rng, subframes, size)
    else:
        scene = layered_scene(footage, rng, subframes, size)
    if is_on_dark_ground:  # The brightest object sets the white level, which block means tell only roughly.
        scene = scene * np.float32(rng.uniform(0.7, 1.3) / max(scene.max(), 128))
    else:
        scene = _random_tone_curve(rng, int(scene.min()), int(scene.max())).take(scene)
    if footage.is_colour:  # Each plane is scaled by its own white.
        scene *= mosaic_of(np.tile(np.exp(rng.normal(-0.05, 0.12, 3)), (size, size, 1)), "RGGB")
    return scene


def real_scene(clip: np.ndarray, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """The busier of two crops, since much footage is blank wall and sky."""
    stride = rng.choice([1, 2, 3], p=[0.8, 0.12, 0.08])
    if len(clip) >= stride * subframes and subframes <= 16:
        clip = clip[rng.integers(stride) :: stride]
    starts = rng.integers(np.array(clip.shape[:3]) - (subframes, size, size) + 1, size=(2, 3))
    crops = [clip[t : t + subframes, y : y + size, x : x + size] for t, y, x in starts]
    scene = max(crops, key=lambda crop: float(crop[::3, ::4, ::4].std()))
    scene = np.flip(scene, tuple(np.flatnonzero(rng.random(3) < 0.5)))
    if rng.random() < 0.5:
        scene = scene.swapaxes(1, 2)
    return scene[..., 0] if scene.shape[-1] == 1 else mosaic_of(_recoloured(scene, rng), "RGGB")


def layered_scene(footage: Footage, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """A background with textured shapes passing over it, each on a path of its own."""
    canvas = np.zeros((subframes, size, size), np.float32)
    shapes = rng.integers(0, round(4 * max(1, (size / 64) ** 2)))
    for layer in range(1 + shapes):
        texture, origin = max(
            (_random_texture(footage, rng, subframes) for _ in range(2 if layer else 3)), key=_contrast
        )
        pace = np.exp(rng.uniform(np.log(0.12), np.log(7.0)))
        is_still = layer == 0 and rng.random() < (0.45 if shapes else 0.15)
        poses = _random_poses(rng, subframes, size, pace=0 if is_still else pace)
        outline = _random_outline(rng) if layer else _EVERYWHERE
        _paint_layer(canvas, texture, origin, rng.uniform(0.9, 2.0), poses, outline, 1.0)
    return np.rint(canvas).astype(np.uint8)


def fixed_scene(footage: Footage, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """A fixed camera's view: a ground and sharp shapes that stand still, and a few small things that move."""
    canvas = np.zeros((subframes, size, size), np.float32)
    standing, moving = rng.integers(12) * (rng.random() < 0.6), rng.integers(max(2, size // 20))
    for layer in range(1 + standing + moving):
        texture, origin = _random_texture(footage, rng, subframes)
        step, pace = rng.uniform(0.9, 2), np.exp(rng.uniform(np.log(0.15), np.log(5))) * (layer > standing)
        if layer and rng.random() < 0.6:
            texture, step = np.full((1, 2, 2, texture.shape[-1]), rng.integers(256), np.uint8), 0.0
        outline = _random_outline(rng) * np.exp(rng.uniform(np.log(0.12), 0.2)) if layer else _EVERYWHERE
        poses = _random_poses(rng, subframes, size, pace)
        _paint_layer(
            canvas[: subframes if pace else 1],
            texture if pace else texture[:1],
            origin,
            step,
            poses,
            outline,
            1.0,
        )
        if layer == standing:
            canvas[1:] = canvas[0]
    return np.rint(canvas).astype(np.uint8)


def fast_scene(footage: Footage, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """What high-speed cameras are pointed at: bold, plain objects that cross much of the crop."""
    canvas, softness = np.zeros((subframes, size, size), np.float32), rng.uniform(1, 3.5)
    for layer in range(1 + rng.integers(1, round(4 * max(1, size / 64)))):
        poses = _random_poses(
            rng, subframes, size, pace=rng.uniform(2, 7) * (layer > 0 or rng.random() < 0.3)
        )
        outline = _random_outline(rng) * rng.uniform(1, 1.8) if layer else _EVERYWHERE
        texture, origin = _random_texture(footage, rng, subframes)
        if rng.random() < 0.35:
            _paint_layer(canvas, texture, origin, rng.uniform(0.2, 1), poses, outline, softness)
            continue
        for shrink in np.cumprod([1, *rng.uniform(0.5, 0.8, rng.integers(3) * (layer > 0))]):
            tint = 1 - rng.random() * rng.random(texture.shape[-1:])
            paint = np.tile(255 * rng.beta(0.7, 0.9) * tint / tint.max(), (1, 2, 2, 1)).astype(np.uint8)
            _paint_layer(canvas, paint, np.zeros(2), 0.0, poses, outline * shrink, softness)
    return np.rint(canvas).astype(np.uint8)


def small_objects(footage: Footage, rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """Balls, drops and sparks: small, bright and fast, before a dark ground that stands still."""
    canvas = np.zeros((subframes, size, size), np.float32)
    texture, origin = _random_texture(footage, rng, subframes)
    _paint_layer(canvas, texture, origin, 1.0, _random_poses(rng, subframes, size, 0), _EVERYWHERE, 1.0)
    canvas *= np.exp(rng.uniform(np.log(0.01), np.log(0.3)))
    radius, pace = np.exp(rng.uniform(np.log(1.2), np.log(12))), rng.uniform(1, 7)
    for _ in range(1 + rng.integers(max(2, round(size / 3 / radius)))):
        outline = np.full(_OUTLINE_POINTS + 1, radius * rng.uniform(0.7, 1.3))
        tint = 1 - 0.6 * rng.random() * rng.random(texture.shape[-1:])
        paint = np.tile(rng.uniform(110, 255) * tint / tint.max(), (1, 2, 2, 1)).astype(np.uint8)
        poses = _random_poses(rng, subframes, size, pace)
        _paint_layer(canvas, paint, np.zeros(2), 0.0, poses, outline, rng.uniform(1, 2.5))
    return np.rint(canvas).astype(np.uint8)


def _random_texture(
    footage: Footage, rng: np.random.Generator, subframes: int
) -> tuple[np.ndarray, np.ndarray]:
    """One frame, or one for each subframe, and a point in it."""
    use_still = footage.stills and (not footage.clips or rng.random() < 0.45)
    sources = footage.stills if use_still else footage.clips
    source = sources[rng.integers(len(sources))]
    length = subframes if len(source) >= subframes and rng.random() < 0.4 else 1
    texture = source[rng.integers(len(source) - length + 1) :][:length]
    return _recoloured(texture, rng), rng.uniform(0.15, 0.85, 2) * texture.shape[1:3]


def _recoloured(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return frames[..., ::-1] if frames.shape[-1] == 3 and rng.random() < 0.3 else frames


def _contrast(spot: tuple[np.ndarray, np.ndarray]) -> float:
    texture, (row, column) = spot[0][0, ..., 0], spot[1].astype(int)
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


@kernel
def _paint_layer(
    canvas: np.ndarray,
    texture: np.ndarray,
    origin: np.ndarray,
    texture_step: float,
    poses: np.ndarray,
    outline: np.ndarray,
    softness: float,
) -> None:
    last_row, last_column = texture.shape[1] - 1.001, texture.shape[2] - 1.001
    inner, outer = max(outline.min() - softness / 2, 0) ** 2, (outline.max() + softness / 2) ** 2
    for t in range(canvas.shape[0]):
        centre_row, centre_column, angle, zoom = poses[t]
        cos, sin, frame = np.cos(angle) * zoom, np.sin(angle) * zoom, texture[t % len(texture)]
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
                    cover = min((radius - np.sqrt(distance)) / softness + 0.5, 1.0)
                    if cover <= 0:
                        continue
                y = _mirrored(origin[0] + v * texture_step, last_row)
                x = _mirrored(origin[1] + u * texture_step, last_column)
                i, j, c = int(y), int(x), row % 2 + column % 2 if frame.shape[2] == 3 else 0
                upper = frame[i, j, c] * (j + 1 - x) + frame[i, j + 1, c] * (x - j)
                lower = frame[i + 1, j, c] * (j + 1 - x) + frame[i + 1, j + 1, c] * (x - j)
                canvas[t, row, column] += cover * (upper + (y - i) * (lower - upper) - canvas[t, row, column])


@subroutine
def _mirrored(place: float, last: float) -> float:
    return place if 0 <= place <= last else last - abs(last - abs(place) % (2 * last))
