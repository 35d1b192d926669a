"""Films training scenes with simulated cameras of many kinds."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter

from subframes.export.training.dataset import Footage
from subframes.export.training.recipe import Recipe
from subframes.export.training.scene_augmentation import draw_scene
from subframes.imaging.camera.masks import MaskKind, make_mask
from subframes.imaging.camera.relay import Relay
from subframes.imaging.solvers.net.interpolation import knot_basis, knot_mask

NEVER_SATURATES = 1e4
_MASK_KINDS: tuple[MaskKind, ...] = ("independent",) * 5 + ("shifted",) * 4 + ("tiled",)


class Sample(NamedTuple):
    """One example, or with a leading axis on each field a batch."""

    measurement: np.ndarray
    mask: np.ndarray
    ceiling: np.ndarray
    """The level at which the measurement saturates."""
    truth: np.ndarray
    weight: np.ndarray
    """Each frame's share of the loss; none for frames that a short exposure leaves unused."""


class CameraDistribution(NamedTuple):
    """What films the scenes. Colour footage is filmed through a Bayer filter too."""

    knots: int
    buckets: int = 1
    recipe: Recipe = Recipe()
    own_masks: np.ndarray | None = None
    """`(planes, buckets, T, H, W)` of the user's camera, which is then the only one."""


def draw_batch(
    footage: Footage, rng: np.random.Generator, count: int, size: int, cameras: CameraDistribution
) -> Sample:
    draw = _draw_sample if cameras.own_masks is None else _film_with_own
    return as_batch([draw(footage, rng, size, cameras) for _ in range(count)])


def as_batch(samples: list[Sample]) -> Sample:
    return Sample(*(np.stack(field, dtype=np.float32) for field in zip(*samples, strict=True)))


def _film_with_own(
    footage: Footage, rng: np.random.Generator, size: int, cameras: CameraDistribution
) -> Sample:
    assert cameras.own_masks is not None
    plane = cameras.own_masks[rng.integers(len(cameras.own_masks))]
    # On the network's own grid, as it will meet the mask. That also keeps a mosaic's colours.
    rows, columns = (
        (rng.integers(max(1, n - size + 1)) // 4 * 4 + np.arange(size)) % n for n in plane.shape[2:]
    )
    mask = plane[..., rows[:, None], columns]
    scene = draw_scene(
        footage, rng, mask.shape[1], size, cameras.recipe.fast_scenes, cameras.recipe.still_grounds
    )
    noise = (
        cameras.recipe.noise
        * rng.uniform(0.5, 1.5)
        * rng.standard_normal((len(mask), size, size), np.float32)
    )
    return as_sample(
        _filmed(mask, scene) + noise, mask, NEVER_SATURATES, scene, cameras.knots, footage.is_colour
    )


def _draw_sample(
    footage: Footage, rng: np.random.Generator, size: int, cameras: CameraDistribution
) -> Sample:
    recipe, subframes = cameras.recipe, cameras.knots
    arbitrary = rng.random() < recipe.variety

    def sometimes(chance: float) -> bool:
        return arbitrary and rng.random() < chance

    if rng.random() < recipe.other_lengths:
        subframes = round(np.exp(rng.uniform(np.log(recipe.shortest - 0.49), np.log(recipe.longest + 0.49))))
    fast_share = recipe.fast_scenes * (1.75 if arbitrary else 0.25)
    scene = draw_scene(footage, rng, subframes, size, fast_share, recipe.still_grounds)
    if sometimes(0.15):  # Flickering light, or subframes of unequal length.
        scene = scene * np.exp(
            gaussian_filter(rng.normal(0, 0.35, (subframes, 1, 1)), 1) - 0.15, dtype=np.float32
        )
    elif sometimes(0.12):
        scene = scene * _mains_flicker(rng, subframes)
    open_fraction = rng.uniform(0.22, 0.78) if sometimes(0.4) else 0.5
    kind = _MASK_KINDS[rng.integers(len(_MASK_KINDS))]
    tile = int(rng.choice([4, 8, 16]))
    mask = make_mask(scene.shape, kind, open_fraction=open_fraction, tile=tile, seed=rng).astype(np.float32)
    true_mask = mask
    # Two-bucket sensors code in the pixel.
    if sometimes(0.5 if cameras.buckets == 1 else 0.15) or rng.random() < recipe.optical_masks:
        mask = true_mask = _optical_mask(rng, subframes, size)
        if rng.random() < 0.6:
            true_mask = _miscalibrated(mask, rng)
    if rng.random() < recipe.sparse_masks:
        mask = true_mask = _sparse_mask(rng, subframes, size)
    if rng.random() < 0.5:
        mask, true_mask = mask.swapaxes(1, 2), true_mask.swapaxes(1, 2)
    leak = rng.uniform(0, 0.12) if cameras.buckets == 2 and sometimes(0.4) else 0
    mask, true_mask = (
        x[None] if cameras.buckets == 1 else leak + (1 - 2 * leak) * np.stack([x, 1 - x])
        for x in (mask, true_mask)
    )

    measurement = _filmed(true_mask, scene)
    if sometimes(0.6):
        full_scale = float(mask.mean()) * subframes
        sigma, shot_share = full_scale * np.exp(rng.uniform(np.log(0.001), np.log(0.04))), rng.random()
        spread = sigma * np.sqrt(1 - shot_share + 2 * shot_share * np.abs(measurement) / full_scale)
        measurement = measurement + spread * rng.standard_normal(measurement.shape, dtype=np.float32)
        if rng.random() < 0.2:  # Hot pixels.
            is_hot = rng.random(measurement.shape) < 0.002
            measurement = measurement + is_hot * rng.uniform(0, 0.15 * full_scale, measurement.shape)
    if sometimes(0.3):  # An 8-bit sensor, exposed to between a quarter and all of its range.
        step = float(mask.mean()) * subframes / rng.uniform(64, 255)
        measurement = np.rint(measurement / step) * step
    ceiling = NEVER_SATURATES
    if sometimes(0.12):
        ceiling = max(float(np.quantile(measurement, rng.uniform(0.75, 0.99))), 0.05)
        measurement = np.minimum(measurement, ceiling)
    return as_sample(measurement, mask, ceiling, scene, cameras.knots, footage.is_colour)


def _filmed(mask: np.ndarray, scene: np.ndarray) -> np.ndarray:
    return np.einsum("bthw,thw->bhw", mask, scene)


def as_sample(
    measurement: np.ndarray, mask: np.ndarray, ceiling: float, scene: np.ndarray, knots: int, bayer: bool
) -> Sample:
    """From `(B, H, W)` and `(B, T, H, W)` to what the network takes."""
    buckets, subframes = mask.shape[:2]
    basis, to_knots = _basis_and_inverse(subframes, knots)
    mask, gain = knot_mask(mask, basis)
    # The margin outlasts rounding to half precision.
    ceilings = np.full((buckets, 4) if bayer else buckets, 0.998 * gain * ceiling)
    if buckets == 1:
        measurement, mask, ceilings = measurement[0], mask[0], ceilings[0]
    truth = np.tensordot(to_knots, scene, axes=1)
    return Sample(gain * measurement, mask, ceilings, truth, basis.sum(axis=0) / subframes)


@cache
def _basis_and_inverse(subframes: int, knots: int) -> tuple[np.ndarray, np.ndarray]:
    basis = knot_basis(subframes, knots)
    return basis, np.linalg.pinv(basis)


def _mains_flicker(rng: np.random.Generator, subframes: int) -> np.ndarray:
    """A lamp's brightness `(T, 1, 1)`. An exposure spans a third of its cycle to a few cycles."""
    phase = 2 * np.pi * (rng.random() + rng.uniform(0.3, 3.5) * np.arange(subframes) / subframes)
    return (1 - rng.uniform(0.05, 0.3) * (1 + np.cos(phase)))[:, None, None].astype(np.float32)


def _sparse_mask(rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """Each pixel opens seldom and by chance; or once, for a subframe or a few, at random or in a tile."""
    if rng.random() < 0.45:
        mask = make_mask((subframes, size, size), open_fraction=rng.uniform(0.07, 0.25), seed=rng)
    else:
        rows, columns = (size, size) if rng.random() < 0.6 else rng.choice([2, 3, 4, 8], 2)
        length = rng.choice([1, 2, 3], p=[0.7, 0.2, 0.1]) if subframes > 4 else 1
        starts = rng.permutation(np.arange(rows * columns) + rng.integers(subframes)).reshape(rows, columns)
        starts = starts[np.arange(size)[:, None] % rows, np.arange(size) % columns]
        mask = (np.arange(subframes)[:, None, None] - starts) % subframes < length
    if rng.random() < 0.25:  # Through a lens.
        cells = (np.arange(size) / rng.uniform(1, 3)).astype(int)
        blur = rng.uniform(0.3, 0.8)
        return gaussian_filter(mask[:, cells[:, None], cells].astype(np.float32), (0, blur, blur))
    return mask.astype(np.float32)


def _optical_mask(rng: np.random.Generator, subframes: int, size: int) -> np.ndarray:
    """A mask seen through a lens: coarser than the pixels, blurred, leaky, at times with a dark border."""
    element, step = rng.uniform(1, 3), rng.uniform(0.8, 2.5) * rng.choice([-1, 1])
    relay = Relay(element, rng.normal(0, 1), (rng.uniform(0, 3), rng.uniform(0, 3)), rng.uniform(0.1, 0.9))
    side = int((size + subframes * abs(step)) / element) + 8
    if rng.random() < 0.55:  # One pattern travels, in jumps or in a sweep.
        places = step * (np.arange(subframes)[:, None] + rng.integers(2) * np.linspace(-0.33, 0.33, 3))
        mask = relay.project(rng.random((1, side, side)) < 0.5, (size, size), list(places))
    else:
        mask = relay.project(rng.random((subframes, side, side)) < 0.5, (size, size))
    leak = rng.uniform(0, 0.2)
    mask = (leak + (1 - leak) * mask) * rng.uniform(0.65, 1.05)
    if rng.random() < 0.12:
        rows = rng.integers(1, 12)
        mask[:, slice(rows) if rng.random() < 0.5 else slice(-rows, None)] *= rng.uniform(0, 0.2)
    return mask


def _miscalibrated(mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What the sensor really saw: the mask not quite as measured, and its edges a little displaced.

    A drift displaces them all alike. Interpolating a sharp mask after one displaces each in its own way.
    """
    spread, extent = rng.uniform(0, 0.17), np.exp(rng.uniform(-1, 3, 2))
    for axis, slope in enumerate(np.gradient(mask, axis=(1, 2))):
        field = gaussian_filter(rng.standard_normal(mask.shape[1:], np.float32), np.roll(extent, axis))
        mask = mask + (rng.normal(0, 0.05) + spread * field / np.sqrt(np.mean(field**2))) * slope
    return mask * (1 + rng.uniform(0, 0.04) * rng.standard_normal(mask.shape, dtype=np.float32))
