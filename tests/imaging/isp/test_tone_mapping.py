"""The display's curve, its automatic scale and white balance, and the conversion to YUV."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subframes.imaging.isp.srgb import srgb_to_linear
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.isp.yuv import rgb_to_yuv420


def automatic():
    return ToneMapper(DisplaySettings(), "linear")


def scales_for(brightness):
    display, frames, scales = automatic(), np.linspace(0, 1, 256).reshape(1, 16, 16), []
    for level in brightness:
        display.update(level * frames)
        scales.append(display.scale)
    return np.array(scales)


@pytest.mark.parametrize("transfer", ["linear", "srgb"])
@pytest.mark.parametrize("depth", [8, 16])
def test_every_level_of_a_video_comes_back(transfer, depth):
    levels, top = np.arange(2**depth).reshape(1, 16, -1), 2**depth - 1
    light = 900 * (srgb_to_linear(levels / top) if transfer == "linear" else levels / top)
    assert np.array_equal(ToneMapper(DisplaySettings(scale=900), transfer).encode(light, depth), levels)


@given(
    place=st.tuples(st.integers(0, 7), st.integers(2, 116), st.integers(2, 156)),
    is_spark=st.booleans(),
    channels=st.sampled_from([(), (3,), (4,)]),
    channel=st.integers(0, 11),
)
def test_a_small_object_sets_the_scale_but_hot_pixels_and_the_border_do_not(
    place, is_spark, channels, channel
):
    frames, (frame, row, column) = np.random.default_rng(0).random((8, 120, 160, *channels), "f4"), place
    frames[::2, 3::17, 5::19] = frames[0, -1] = 9000
    frames[:, max(0, row - 2) : row + 4, max(0, column - 2) : column + 4] = 0
    lit = frames[..., channel % channels[0]] if channels else frames
    lit[(frame, row, column) if is_spark else np.s_[:, row : row + 2, column : column + 2]] = 500
    (display := automatic()).update(frames)
    assert display.scale == pytest.approx(600)


@given(st.lists(st.floats(0.01, 1000), min_size=1, max_size=20))
def test_nothing_is_ever_clipped(brightness):
    assert np.all(scales_for(brightness) >= brightness)


def test_the_scale_holds_still_under_a_changing_scene_and_under_sparks_that_come_and_go():
    assert len(set(scales_for([100, *np.random.default_rng(0).uniform(50, 120, 700)]))) == 1
    assert len(set(scales_for(([100] + [1] * 200) * 4))) == 1


def test_the_scale_rises_no_further_than_it_must_and_follows_dusk_slowly():
    assert scales_for([100, 122])[-1] == pytest.approx(122, rel=0.002)
    assert scales_for([0, 1, 100])[-1] == pytest.approx(120)
    dusk = scales_for([100] + [10] * 1000)
    assert (dusk[1:] / dusk[:-1]).min() > 0.99 and dusk[-1] == pytest.approx(12)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_nonsense_leaves_the_scale_alone(value):
    display, frames = automatic(), np.ones((2, 4, 4))
    display.update(frames)
    display.update(frames * value)
    assert display.scale == pytest.approx(1.2)


def test_automatic_white_balance_removes_a_cast():
    frames = np.random.default_rng(0).random((2, 16, 16, 1)) * [0.5, 1, 0.7]
    display = ToneMapper(DisplaySettings(white_balance="auto"), "linear")
    display.update(frames)
    assert np.ptp(display.encode(frames), axis=-1).max() <= 1


@given(st.integers(1, 5), st.integers(1, 80))
def test_yuv_is_bt_709_with_the_mean_chroma_of_four_pixels(rows, columns):
    rgb = np.random.default_rng(columns).integers(-99, 355, (2 * rows, 2 * columns, 3)).clip(0, 255)
    rgb_to_yuv420(rgb.astype(np.uint8), planes := np.empty((3 * rows, 2 * columns), np.uint8))
    luma = 16 + rgb @ [0.18259, 0.61423, 0.06201]
    means = rgb.reshape(rows, 2, columns, 2, 3).mean(axis=(1, 3))
    chroma = [128 + means @ row for row in ([-0.10064, -0.33857, 0.43922], [0.43922, -0.39894, -0.04027])]
    assert np.abs(planes.ravel() - np.concatenate([luma, *chroma], axis=None)).max() < 0.51
