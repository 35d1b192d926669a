import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate

from subframes.imaging.bayer import BAYER_ORDERS, mosaic_of, split_planes
from subframes.imaging.demosaic import demosaic
from subframes.imaging.display import Display, DisplaySettings
from subframes.imaging.transfer import srgb_to_linear


def planes_of(rgb, order):
    return split_planes(mosaic_of(rgb, order), order).swapaxes(0, 1)


def malvar(mosaic, order):
    """The published filters, applied plainly."""

    def apply(corner):
        kernel = np.pad(np.array(corner) / 8, (0, 2), "reflect")
        return correlate(mosaic, kernel)

    green = apply([[0, 0, -1], [0, 0, 2], [-1, 2, 4]])
    along_row = apply([[0, 0, 0.5], [0, -1, 0], [-1, 4, 5]])
    along_column = apply([[0, 0, -1], [0, -1, 4], [0.5, 0, 5]])
    diagonal = apply([[0, 0, -1.5], [0, 2, 0], [-1.5, 0, 6]])
    site = mosaic_of(np.broadcast_to([0, 1, 2], (*mosaic.shape, 3)), order)

    def colour(channel):
        in_its_row = (site == channel).any(axis=1, keepdims=True)
        return np.select(
            [site == channel, site != 1, in_its_row], [mosaic, diagonal, along_row], along_column
        )

    return np.stack([colour(0), np.where(site == 1, mosaic, green), colour(2)], axis=-1)


@given(st.sampled_from(BAYER_ORDERS), st.integers(6, 21), st.integers(6, 21), st.integers(0, 100))
def test_demosaic_is_malvar(order, height, width, seed):
    rgb = np.random.default_rng(seed).random((1, height, width, 3))
    result = demosaic(planes_of(rgb, order), order, (height, width))[0]
    assert np.allclose(result[2:-2, 2:-2], malvar(mosaic_of(rgb[0], order), order)[2:-2, 2:-2], atol=1e-5)


@given(st.sampled_from(BAYER_ORDERS), st.integers(2, 7), st.integers(2, 7))
def test_a_plain_colour_holds_up_to_the_edges(order, height, width):
    rgb = np.broadcast_to([0.8, 0.4, 0.1], (2, height, width, 3))
    assert np.allclose(demosaic(planes_of(rgb, order), order, (height, width)), rgb, atol=1e-6)


def test_the_fused_curve_is_the_displays():
    planes = np.random.default_rng(0).normal(0.5, 0.5, (2, 4, 8, 8)).astype(np.float32)
    display = Display(DisplaySettings(scale=1, white_balance=(2, 1, 1.5)), "linear")
    fused = demosaic(planes, "GRBG", (16, 16), display=display)
    assert np.abs(fused.astype(int) - display.encode(demosaic(planes, "GRBG", (16, 16)))).max() <= 1


@pytest.mark.parametrize("transfer", ["linear", "srgb"])
def test_display_gives_back_every_level_of_a_video(transfer):
    levels = np.arange(256).reshape(1, 16, 16)
    light = 900 * (srgb_to_linear(levels / 255) if transfer == "linear" else levels / 255)
    assert np.array_equal(Display(DisplaySettings(scale=900), transfer).encode(light), levels)


def scales_for(brightness):
    display, frames = Display(DisplaySettings(), "linear"), np.linspace(0, 1, 256).reshape(1, 16, 16)
    scales = []
    for level in brightness:
        display.follow(level * frames)
        scales.append(display.scale)
    return np.array(scales)


def test_the_scale_does_not_flicker_with_the_scene():
    assert len(set(scales_for([100, *np.random.default_rng(0).uniform(60, 112, 200)]))) == 1


def test_the_scale_follows_a_lamp_at_once_and_dusk_slowly():
    assert scales_for([0, 1, 100])[-1] == pytest.approx(110, rel=0.01)
    dusk = scales_for([100] + [10] * 1000)
    assert (dusk[1:] / dusk[:-1]).min() > 0.99 and dusk[-1] == pytest.approx(11, rel=0.01)


def test_automatic_white_balance_removes_a_cast():
    frames = np.random.default_rng(0).random((2, 16, 16, 1)) * [0.5, 1, 0.7]
    display = Display(DisplaySettings(white_balance="auto"), "linear")
    display.follow(frames)
    assert np.ptp(display.encode(frames), axis=-1).max() <= 1
