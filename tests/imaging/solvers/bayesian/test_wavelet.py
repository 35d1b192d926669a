import numpy as np
import pytest
import pywt
from helpers import scene_frames
from hypothesis import given
from hypothesis import strategies as st
from literal_vb import LiteralVb, tree
from scipy.fft import dct

from subframes import Camera, make_mask, psnr, reconstruct
from subframes.imaging.jit import Threads
from subframes.imaging.solvers.bayesian.wavelet.transform import Wavelet
from subframes.imaging.solvers.bayesian.wavelet.tree import bands_of
from subframes.imaging.solvers.bayesian.wavelet.variational import VariationalState, noise_variance

pytestmark = pytest.mark.filterwarnings("ignore:Level value")
SHAPE, LEVELS = (16, 4, 16), 2
MASK = make_mask((4, 16, 16), seed=1)
TRUTH = scene_frames(4, (96, 96))[:, 20:36, 30:46] / 255
MEASURED = Camera(MASK).forward(TRUTH) + np.random.default_rng(0).normal(0, 0.01, (16, 16))


def reference_transform(plane, levels):
    return pywt.coeffs_to_array(pywt.wavedec2(plane, "db8", "periodization", levels))[0]


@given(st.integers(1, 4), st.integers(1, 6), st.integers(1, 9), st.integers(0, 99))
def test_the_transform_is_pywavelets(levels, rows, columns, seed):
    volume = np.random.default_rng(seed).random((rows << levels, 2, columns << levels), np.float32)
    wavelet, transformed = Wavelet(levels, Threads(2)), volume.copy()
    wavelet.forward(transformed)
    assert np.allclose(transformed[:, 1], reference_transform(volume[:, 1], levels), atol=1e-4)
    wavelet.inverse(transformed)
    assert np.allclose(transformed, volume, atol=1e-5)


@given(st.integers(2, 64))
def test_the_bands_tile_the_papers_tree(subframes):
    levels = np.zeros((16, subframes, 32), int)
    for band in bands_of(levels.shape, 4, across_time=True):
        levels[band.box] += 1 + band.level
    assert np.array_equal(levels.ravel() - 1, tree(levels.shape, 4)[0])


def synthesis_matrix():
    """From coefficients `(H, K, W)` to frames `(T, H, W)`."""
    spatial = np.array([reference_transform(pixel, LEVELS) for pixel in np.eye(256).reshape(-1, 16, 16)])
    return np.einsum("kt,pij->tpikj", dct(np.eye(4), axis=0, norm="ortho"), spatial).reshape(4, 256, -1)


def sensing_matrix():
    return np.einsum("tp,tpc->pc", MASK.reshape(4, -1), synthesis_matrix())


def test_the_literal_bound_never_falls_and_message_passing_does_as_well():
    literal = LiteralVb(sensing_matrix(), MEASURED.ravel(), SHAPE, LEVELS)
    bounds = [literal.bound() for _ in range(40) for _ in literal.updates()]
    assert np.diff(bounds).min() > -1e-6 and bounds[-1] > bounds[0] + 100
    score = psnr((synthesis_matrix() @ literal.theta).reshape(TRUTH.shape), TRUTH, 1).mean()
    assert score > psnr(np.full_like(TRUTH, TRUTH.mean()), TRUTH, 1).mean() + 2
    for priors in ("paper", "default"):
        frames = reconstruct(MEASURED, Camera(MASK), method="bayes-wavelet", priors=priors)
        assert psnr(frames, TRUTH, 1).mean() > score - 0.5


def test_the_updates_rest_where_the_literal_ones_do():
    """On a draw from the model, seen directly: so both are given the same views."""
    rng, (level, parent) = np.random.default_rng(0), tree(SHAPE, LEVELS)
    on = rng.random(1024) < np.array([1, 0.9, 0.5])[level]
    on &= (level < 2) | on[parent]
    views = on * rng.normal(size=1024) * 0.3**level + rng.normal(0, 0.02, 1024)
    literal = LiteralVb(np.eye(1024), views, SHAPE, LEVELS)
    for _ in range(80):
        literal.noise = np.array([1, 0.02**2])
        list(literal.updates())
    assert noise_variance(1024, literal.squared_error()) == pytest.approx(literal.noise[1] / literal.noise[0])

    beliefs = VariationalState(SHAPE, LEVELS, as_paper=True, slab=np.ones(4) / literal.alpha[:, None])
    beliefs.on[:], beliefs._is_learned = literal.on.reshape(SHAPE), True
    log_pi = literal.log_pi[[band.level for band in beliefs.bands], None].repeat(4, axis=1)
    beliefs._log_on, beliefs._log_off = log_pi[..., 0], log_pi[..., 1]
    for _ in range(30):
        beliefs.infer(means := views.reshape(SHAPE).astype(np.float32), np.full(4, 0.02**2))
        beliefs.learn()
    assert np.abs(beliefs.on.ravel() - literal.on).max() < 0.01
    assert np.abs(means.ravel() - literal.theta).max() < 0.001
    assert np.allclose(beliefs.precision[:, 0], literal.alpha[[x.level for x in beliefs.bands]], rtol=0.02)
