"""What `bayes`, `bayes-wavelet` and `gap-tv` all promise."""

import numpy as np
import pytest
from baseline import gap_tv_baseline
from helpers import scene_frames
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from subframes import Camera, Reconstructor, make_mask, psnr, reconstruct, simulate
from subframes.imaging.solvers.gap_tv import GapTvSolver
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing, data_step
from subframes.imaging.solvers.settings import SolverSettings

BAYESIAN = ["bayes", "bayes-wavelet"]
every_method = pytest.mark.parametrize("method", [*BAYESIAN, "gap-tv"])
SIZE = (96, 96)
FRAMES, MASK = scene_frames(8, SIZE), make_mask((8, *SIZE))


def score(camera, frames=FRAMES, noise=0, **settings):
    return psnr(reconstruct(simulate(frames, camera, noise=noise), camera, **settings), frames).mean()


@given(st.integers(2, 9), st.sampled_from([1, 2]), st.integers(0, 99))
def test_the_data_step_is_the_gaussian_posterior_mean(count, buckets, seed):
    rng = np.random.default_rng(seed)
    mask, measured = rng.random((8, buckets, count, 8), np.float32), rng.random((8, buckets, 8), np.float32)
    before, variance = rng.random((8, count, 8), np.float32), 0.1 + rng.random(count, np.float32)
    sensing = Sensing(mask.reshape(8, -1, 8), measured, np.full(buckets, 9, np.float32), 0 * measured)
    data_step(0, 1, sensing, DataStepParams(variance, 0.05), after := before.copy())
    code, x = mask[3, :, :, 5], before[3, :, 5]
    weights = np.linalg.solve(code * variance @ code.T + 0.05 * np.eye(buckets), measured[3, :, 5] - code @ x)
    assert np.allclose(after[3, :, 5], x + variance * (weights @ code), atol=5e-3)


def test_gap_tv_is_the_baseline():
    frames, mask = FRAMES[:, :75, :91] / 255, MASK[:, :75, :91]
    measurement = np.float32((frames * mask).sum(axis=0))
    solver = GapTvSolver(np.float32(mask[None, None]), SolverSettings(), 1)
    ours = solver.solve(measurement[None, None], np.full((1, 1), 1e4)).frames[0]
    theirs = gap_tv_baseline(measurement, mask)
    assert psnr(ours, frames, 1).mean() == pytest.approx(psnr(theirs, frames, 1).mean(), abs=0.1)


@every_method
@settings(max_examples=20)
@given(st.integers(2, 64), st.integers(6, 37), st.integers(6, 37), st.sampled_from([1, 2]), st.booleans())
def test_a_plain_scene_comes_back_through_any_camera(method, subframes, height, width, buckets, is_colour):
    camera = Camera(
        make_mask((subframes, height, width)), buckets=buckets, bayer="GRBG" if is_colour else None
    )
    frames = np.full((subframes, *camera.frame_shape), 100.0)
    result = reconstruct(simulate(frames, camera), camera, method=method)
    assert result.shape == frames.shape and np.isfinite(result).all()
    # From its start, gap-tv needs more than its 40 steps when T is large.
    assert np.median(np.abs(result - frames)) < (3 if method in BAYESIAN else 3 * subframes)


@pytest.mark.parametrize("method", BAYESIAN)
@pytest.mark.parametrize("camera", ["binary", "T = 22", "blurred", "noisy", "two buckets"])
def test_better_than_gap_tv(method, camera):
    frames = scene_frames(22, SIZE, per_exposure=22) if camera == "T = 22" else FRAMES
    mask = make_mask(frames.shape).astype(float)
    mask = 0.1 + 0.8 * gaussian_filter(mask, (0, 0.6, 0.6)) if camera == "blurred" else mask
    given = {
        "camera": Camera(mask, buckets=2 if camera == "two buckets" else 1),
        "frames": frames,
        "noise": 0.05 * (camera == "noisy"),
    }
    assert score(**given, method=method) > score(**given, method="gap-tv") + (
        1.5 if method == "bayes" else 0.5
    )


@every_method
def test_pixels_that_never_open_are_filled_in(method):
    mask = MASK * (np.random.default_rng(0).random(SIZE) > 0.05)
    assert score(Camera(mask), method=method) > score(Camera(MASK), method=method) - 1.5


@every_method
def test_saturated_pixels_are_only_a_lower_bound(method):
    clipped = simulate(FRAMES, known := Camera(MASK, white=900))
    aware, unaware = (
        psnr(reconstruct(clipped, x, method=method), FRAMES).mean() for x in (known, Camera(MASK))
    )
    assert aware > unaware + 0.5


@every_method
def test_the_result_depends_on_neither_threads_nor_units_nor_what_came_before(method):
    measurement = simulate(FRAMES, camera := Camera(MASK))[0]
    one, three = (Reconstructor(camera, method=method, threads=threads) for threads in (1, 3))
    assert not three(np.zeros(SIZE)).any()
    assert np.array_equal(one(measurement), three(measurement))
    assert psnr(1e6 * one(measurement / 1e6), one(measurement)).min() > 50


@pytest.mark.parametrize("times", [range(8), [0] * 8], ids=["moving", "still"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_ten_times_the_steps_do_not_make_bayes_worse(times, noise):
    frames, camera = scene_frames(8, (256, 256))[times], Camera(make_mask((8, 256, 256)))
    default, long = (score(camera, frames, noise, method="bayes", steps=steps) for steps in (None, 160))
    assert long >= default


@pytest.mark.parametrize("method", BAYESIAN)
def test_the_posterior_covers_the_truth_and_is_wide_where_the_errors_are(method):
    truth, camera = scene_frames(8, (192, 192)), Camera(make_mask((8, 192, 192)))
    reconstructor, measurement = Reconstructor(camera, method=method), simulate(truth, camera)[0]
    frames, deviation = reconstructor.with_posterior(measurement)
    errors, is_wide = np.abs(frames - truth), deviation > np.quantile(deviation, 0.8)
    assert np.array_equal(frames, reconstructor(measurement))
    assert 0.8 < np.mean(errors < 1.645 * deviation) < 0.97
    assert errors[is_wide].mean() > 3 * errors[~is_wide].mean()
