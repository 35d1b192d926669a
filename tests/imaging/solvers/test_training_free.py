"""What `bayes`, `bayes-wavelet` and `gap-tv` all promise."""

import numpy as np
import pytest
from baseline import gap_tv_baseline
from helpers import scene_frames
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from subframes import Camera, Reconstructor, make_mask, psnr, reconstruct, simulate
from subframes.imaging.simulation.rig import Rig
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.solvers.gap_tv import GapTvSolver
from subframes.imaging.solvers.kernels.data_step import DataStepParams, Sensing, data_step
from subframes.imaging.solvers.registry import build_solver
from subframes.imaging.solvers.settings import SolverSettings

BAYESIAN = ["bayes", "bayes-wavelet"]
every_method = pytest.mark.parametrize("method", [*BAYESIAN, "gap-tv"])
SIZE = (96, 96)
FRAMES, MASK = scene_frames(8, SIZE), make_mask((8, *SIZE))


ALONE = {"track": False, "check_mask": False, "threads": 1}


def solved(camera, frames=FRAMES, noise=0, **settings):
    return reconstruct(simulate(frames, camera, noise=noise), camera, **ALONE, **settings)


def score(camera, frames=FRAMES, noise=0, **settings):
    return psnr(solved(camera, frames, noise, **settings), frames).mean()


def one_hot(side, size=SIZE):
    turns = np.tile(np.arange(side * side).reshape(side, side), size)[: size[0], : size[1]]
    return np.float32(turns == np.arange(side * side)[:, None, None])


def ball_rig(kind):
    """Returns a camera, its measurement of an 8-pixel ball at 2.5 pixels a subframe, and the true frames."""
    y, x = np.indices((64, 64))
    cover = np.array([np.clip(4.5 - np.hypot(x - 22 - 2.5 * t, y - 30), 0, 1) for t in range(8)])
    frames = np.float32(0.1 + 0.8 * cover)
    rig = Rig.of(Camera(MASK[:, :64, :64]), RigSettings(rig=kind, bits=None, hot_pixels=0))
    return rig.camera, rig.measure(frames, 0, 1.0), frames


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
    result = solved(camera, frames, method=method)
    assert result.shape == frames.shape and np.isfinite(result).all()
    assert np.mean(np.abs(result - frames)) < (1 if method in BAYESIAN else 5)


@every_method
@settings(max_examples=15)
@given(
    subframes=st.integers(2, 32),
    open_fraction=st.sampled_from([0.03, 0.06, 0.12, 0.5, 0.9, 0.97]),
    tile=st.sampled_from([None, 2, 3, 4, 8]),
    blur=st.sampled_from([0, 0, 0.7, 2]),
    steps=st.sampled_from([None, 100]),
)
def test_no_mask_makes_a_method_diverge(method, subframes, open_fraction, tile, blur, steps):
    frames = scene_frames(subframes, (48, 48), per_exposure=subframes)
    mask = make_mask(
        frames.shape, "tiled" if tile else "independent", open_fraction=open_fraction, tile=tile or 8
    )
    camera = Camera(gaussian_filter(np.float32(mask), (0, blur, blur)))
    errors = solved(camera, frames, noise=0.01, method=method, steps=steps) - frames
    # The Bayesian methods beat a plain grey picture. gap-tv starts from black, and fills wide gaps slowly.
    plain = frames.mean() if method in BAYESIAN else 0
    assert np.mean(errors**2) < np.mean((frames - plain) ** 2)


MASKS = {
    "binary": MASK,
    "T = 2": make_mask((2, *SIZE)),
    "T = 22": make_mask((22, *SIZE)),
    "3% open": make_mask((16, *SIZE), open_fraction=0.03),
    "97% open": make_mask((8, *SIZE), open_fraction=0.97),
    "one-hot 2x2": one_hot(2),
    "one-hot 4x4": one_hot(4),
    "tiled": make_mask((8, *SIZE), "tiled", tile=4),
    "blurred": 0.1 + 0.8 * gaussian_filter(np.float32(MASK), (0, 0.6, 0.6)),
    "noisy": MASK,
    "two buckets": MASK,
}


@pytest.mark.parametrize("name", MASKS)
def test_the_bayesian_methods_beat_gap_tv(name):
    frames = scene_frames(count := len(MASKS[name]), SIZE, per_exposure=count)
    camera = Camera(MASKS[name], buckets=2 if name == "two buckets" else 1)
    scores = [score(camera, frames, 0.05 * (name == "noisy"), method=x) for x in (*BAYESIAN, "gap-tv")]
    assert min(scores[:2]) > scores[2] + 0.5


@pytest.mark.parametrize("kind", ["dmd", "piezo"])
@pytest.mark.parametrize(("method", "error"), [("bayes", 0.25), ("auto", 0.1)])
def test_a_ball_keeps_its_speed_through_a_blurred_mask(kind, method, error):
    camera, measurement, _ = ball_rig(kind)
    frames = reconstruct(measurement, camera, method=method, **ALONE) - 0.1
    profiles = np.where(frames > frames.max(axis=(1, 2), keepdims=True) / 2, frames, 0).sum(axis=1)
    places = profiles @ np.arange(64) / profiles.sum(axis=1)
    assert np.polyfit(range(8), places, 1)[0] == pytest.approx(2.5, rel=error)


@every_method
def test_a_solver_takes_another_mask(method):
    first, between, last = (np.float32(np.roll(MASK, shift, 2)[None, None]) for shift in (0, 1, 5))
    measured = np.float32((last * FRAMES / 255).sum(axis=2)), np.full((1, 1), 1e4)
    direct, indirect = (build_solver(first, SolverSettings(method=method), 1) for _ in range(2))
    direct.set_mask(last)
    for mask in between, last:
        indirect.set_mask(mask)
        frames = indirect.solve(*measured).frames
    assert np.array_equal(frames, direct.solve(*measured).frames)
    assert (
        psnr(frames, build_solver(last, SolverSettings(method=method), 1).solve(*measured).frames, 1).min()
        > 38
    )


@every_method
def test_pixels_that_never_open_are_filled_in(method):
    mask = MASK * (np.random.default_rng(0).random(SIZE) > 0.05)
    assert score(Camera(mask), method=method) > score(Camera(MASK), method=method) - 1.5


@every_method
def test_saturated_pixels_are_only_a_lower_bound(method):
    clipped = simulate(FRAMES, known := Camera(MASK, white=900))
    aware, unaware = (
        psnr(reconstruct(clipped, x, method=method, **ALONE), FRAMES).mean() for x in (known, Camera(MASK))
    )
    assert aware > unaware + 0.5


@pytest.mark.parametrize(
    ("method", "steps"), [("bayes", None), ("bayes", 24), ("bayes-wavelet", None), ("gap-tv", None)]
)
def test_the_result_depends_on_neither_threads_nor_units_nor_what_came_before(method, steps):
    measurement = simulate(FRAMES, camera := Camera(MASK))[0]
    one, three = (Reconstructor(camera, method=method, steps=steps, **ALONE | {"threads": x}) for x in (1, 3))
    assert not three(np.zeros(SIZE)).any()
    assert np.array_equal(one(measurement), three(measurement))
    assert psnr(1e6 * one(measurement / 1e6), one(measurement)).min() > 50


@pytest.mark.parametrize("times", [range(8), [0] * 8], ids=["moving", "still"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_ten_times_the_steps_do_not_make_bayes_worse(times, noise):
    frames, camera = scene_frames(8, (128, 128))[times], Camera(make_mask((8, 128, 128)))
    default, long = (score(camera, frames, noise, method="bayes", steps=steps) for steps in (None, 160))
    assert long >= default


@pytest.mark.parametrize("method", BAYESIAN)
def test_the_posterior_covers_the_truth_and_is_wide_where_the_errors_are(method):
    truth, camera = scene_frames(8, (192, 192)), Camera(make_mask((8, 192, 192)))
    reconstructor, measurement = Reconstructor(camera, method=method, **ALONE), simulate(truth, camera)[0]
    frames, deviation = reconstructor.with_posterior(measurement)
    errors, is_wide = np.abs(frames - truth), deviation > np.quantile(deviation, 0.8)
    assert np.array_equal(frames, reconstructor(measurement))
    is_inside, is_moving = errors < 1.645 * deviation, np.ptp(truth, axis=0) > 25
    assert is_inside.mean() > 0.8
    # Only `bayes` keeps to the range on moving pixels alone.
    assert 0.8 < (is_inside[:, is_moving] if method == "bayes" else is_inside).mean() < 0.97
    assert errors[is_wide].mean() > 3 * errors[~is_wide].mean()


@pytest.mark.parametrize("method", BAYESIAN)
@pytest.mark.parametrize("kind", ["dmd", "piezo"])
def test_the_posterior_covers_a_ball_on_a_real_rig(method, kind):
    camera, measurement, truth = ball_rig(kind)
    frames, deviation = Reconstructor(camera, method=method, **ALONE).with_posterior(measurement)
    in_deviations = (np.abs(frames - truth) / deviation)[:, np.ptp(truth, axis=0) > 0.1]
    # On so plain a scene the interval may be too wide, but by less than a factor of two.
    assert np.mean(in_deviations < 1.645) > 0.8 and np.mean(in_deviations < 1.645 / 2) < 0.9
