"""What is particular to `bayes`: its stability limit, and how it follows motion."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, shift

from subframes import Camera, make_mask, psnr, reconstruct
from subframes.imaging.jit import Threads
from subframes.imaging.solvers.bayesian import fitted
from subframes.imaging.solvers.bayesian.constants import Pace
from subframes.imaging.solvers.bayesian.dct.paths import PathFinder
from subframes.imaging.solvers.kernels.volumes import volume_of


def growth(pace):
    """Returns the largest factor by which any linear mode grows in a step."""
    passed, seen = (x.ravel() for x in np.meshgrid(*[np.linspace(0, 1, 21)] * 2))
    ahead = np.array([1 + pace.momentum, -pace.momentum, 0])
    memory = np.array([0, 0, pace.memory]) - ahead
    steps = [
        [a * (ahead + pace.stable_gain() * b * memory), [1, 0, 0], memory]
        for a, b in zip(passed, seen, strict=True)
    ]
    return np.abs(np.linalg.eigvals(np.array(steps))).max()


@given(st.floats(0, 0.9), st.floats(0, 0.5), st.floats(0, 0.98))
def test_no_pace_that_the_fit_can_choose_lets_a_mode_grow(momentum, memory, gain):
    assert growth(Pace(momentum, memory, gain, 0)) < 1 + 1e-6
    assert growth(Pace(momentum, memory, 1.02, 0)) > 1.001


def test_the_shipped_paces_are_stable():
    assert max(growth(fitted.DCT.pace), growth(fitted.MOTION.pace)) < 1 + 1e-6


def pan(places, side=80):
    texture = gaussian_filter(np.random.default_rng(0).random((side + 40, side + 40)), 1.5)
    texture = (texture - texture.min()) / np.ptp(texture)
    return np.float32([shift(texture, place)[20:-20, 20:-20] for place in places])


@settings(max_examples=8)
@given(st.floats(-2.5, 2.5), st.floats(-2.5, 2.5), st.floats(-0.15, 0.15))
def test_paths_are_found_to_a_tenth_of_a_pixel(down, right, bend):
    times = np.arange(8) - 3.5
    places = np.stack([down * times, right * times + bend * (times**2 - 0.25)], axis=1)
    video = volume_of(pan(places))
    finder = PathFinder(video.shape, fitted.MOTION.paths, Threads(1))
    for index in range(8):
        finder.improve(video, 1e-5, is_wide=index < 5)
    assert np.median(np.abs(finder.paths[3:7, 3:7] - places).max(axis=(2, 3))) < 0.1


@pytest.mark.parametrize(("subframes", "speed"), [(8, (0.4, 1.3)), (16, (-0.6, 0.2))])
def test_following_motion_recovers_a_moving_texture(subframes, speed):
    truth = pan(np.outer(np.arange(subframes) - subframes / 2, speed))
    camera = Camera(make_mask(truth.shape))
    default, highest = (
        psnr(
            reconstruct(camera.forward(truth), camera, method="bayes", steps=steps, check_mask=False),
            truth,
            1,
        ).mean()
        for steps in (None, 80)
    )
    assert highest > default + 5
