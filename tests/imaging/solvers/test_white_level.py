"""The scene's white is found from a measurement alone."""

import numpy as np
import pytest
from helpers import scene_frames
from scipy.ndimage import gaussian_filter

from subframes import make_mask
from subframes.imaging.solvers.white_level import WhiteLevel

SIZE = (96, 96)
SHARP = make_mask((8, *SIZE)).astype(np.float32)
BLURRED = 0.03 + 0.97 * gaussian_filter(SHARP[:, :48, :48].repeat(2, 1).repeat(2, 2), (0, 0.6, 0.6))
every_mask = pytest.mark.parametrize("mask", [SHARP, BLURRED], ids=["sharp", "blurred"])


def white_of(frames, mask, added=0):
    light = np.float32((frames * mask).sum(axis=0) + added)
    return WhiteLevel(mask[None, None])(light[None, None])[0]


def ball(radius, speed, ground):
    y, x = np.indices(SIZE)
    cover = [np.clip(radius + 0.5 - np.hypot(x - 20 - speed * t, y - 40 - t), 0, 1) for t in range(8)]
    return ground + (1 - ground) * np.array(cover)


@every_mask
@pytest.mark.parametrize(("radius", "speed", "ground"), [(4, 2.5, 0.1), (4, 5, 0), (2.5, 2, 0.03)])
@pytest.mark.parametrize("card", [0, 1])
def test_a_small_fast_object_is_not_far_above_white(mask, radius, speed, ground, card):
    frames = ball(radius, speed, ground)
    frames[:, 72:, 72:] = card
    assert 0.65 < white_of(frames, mask) < 2


@every_mask
def test_an_ordinary_scene_is_near_its_own_white(mask):
    frames = scene_frames(8, SIZE)
    assert 0.9 < white_of(frames, mask) / frames.max() < 1.6


@every_mask
def test_hot_pixels_do_not_dim_a_dark_scene(mask):
    frames, hot = scene_frames(8, SIZE) / 100, np.zeros(SIZE)
    hot[5::17, 3::13] = hot[47, 47:49] = hot[0, 0] = 2040
    assert white_of(frames, mask, hot) == pytest.approx(white_of(frames, mask), rel=0.5)


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (9, 14)])
@pytest.mark.parametrize("unit", [0, 1e-20, 1e25])
def test_any_size_and_unit(size, unit):
    assert white_of(unit, np.ones((4, *size), np.float32)) == pytest.approx(1.05 * unit, rel=1e-4, abs=0)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_shows(value):
    added = np.zeros(SIZE)
    added[7, 7] = value
    assert not np.isfinite(white_of(1, SHARP, added))
