import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from subframes import InputError, psnr, ssim


@given(st.integers(0, 1000), st.integers(11, 30), st.integers(11, 30), st.booleans())
def test_scores_match_scikit_image(seed, height, width, colour):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 256, (1, height, width, 3)[: 3 + colour], np.uint8)
    frames = np.clip(truth + rng.normal(0, 30, truth.shape), 0, 255).astype(np.uint8)
    options = {
        "gaussian_weights": True,
        "use_sample_covariance": False,
        "channel_axis": 2 if colour else None,
    }
    assert psnr(frames, truth)[0] == pytest.approx(peak_signal_noise_ratio(truth, frames))
    assert ssim(frames, truth)[0] == pytest.approx(structural_similarity(truth[0], frames[0], **options))


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(InputError, match="shape"):
        psnr(np.zeros((2, 16, 16)), np.zeros((2, 1, 16)))
