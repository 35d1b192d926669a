import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from subframes import make_mask
from subframes.imaging.camera.piezo import piezo_positions
from subframes.imaging.camera.relay import Relay

MASK = make_mask((2, 24, 30))


def by_sampling(relay, size, fine=12, border=6):
    """The same picture from many points in each pixel."""
    y, x = ((np.arange(-border * fine, (n + border) * fine) + 0.5) / fine - n / 2 for n in size)
    y, x = y[:, None] - relay.shift[0], x - relay.shift[1]
    cos, sin = np.cos(np.radians(relay.rotation)), np.sin(np.radians(relay.rotation))
    rows, columns = (cos * y + sin * x) / relay.scale + 12, (cos * x - sin * y) / relay.scale + 15
    image = MASK[0, np.floor(rows).astype(int) % 24, np.floor(columns).astype(int) % 30].astype("f4")
    image = gaussian_filter(image, relay.blur * fine)[
        border * fine : -border * fine, border * fine : -border * fine
    ]
    return image.reshape(size[0], fine, size[1], fine).mean(axis=(1, 3))


@settings(max_examples=12, deadline=None)
@given(st.floats(0.8, 4), st.floats(-8, 8), st.floats(-9, 9), st.floats(-9, 9), st.floats(0, 1.2))
def test_a_relay_gives_each_pixel_the_mean_of_the_light_on_it(scale, rotation, down, right, blur):
    relay = Relay(scale, rotation, (down, right), blur)
    assert np.abs(relay.project(MASK, (20, 27))[0] - by_sampling(relay, (20, 27))).mean() < 0.025


def test_whole_pixels_and_a_positive_rotation():
    assert np.allclose(
        Relay(shift=(2, -3)).project(MASK, (24, 30)), np.roll(MASK, (2, -3), (1, 2)), atol=1e-5
    )
    assert np.allclose(Relay(2).project(MASK, (48, 60)), MASK.repeat(2, 1).repeat(2, 2), atol=1e-5)
    right = np.zeros((1, 41, 41))
    right[0, 20, 35] = 1
    assert np.unravel_index(Relay(rotation=15).project(right, (41, 41)).argmax(), (41, 41))[0] == 16


def test_travel_averages_the_pattern_along_its_path():
    smeared = Relay().project(MASK[:1], (24, 30), [np.array([0.0]), np.array([2.0, 3.0, 4.0])])
    assert np.allclose(smeared, [MASK[0], np.mean([np.roll(MASK[0], n, 0) for n in (2, 3, 4)], 0)], atol=1e-5)


@pytest.mark.parametrize("smear", [0, 0.4, 1])
def test_a_piezo_lags_in_the_direction_that_it_came_from(smear):
    out, back = piezo_positions(6, 0.25, smear).mean(axis=-1)
    assert out[1:] == pytest.approx(np.arange(1, 6) - 0.25, abs=0.03)
    assert back[:-1] == pytest.approx(np.arange(5) + 0.25, abs=0.03)
    assert np.mean(np.abs(piezo_positions(6, 0, smear)[0, 2] - 2) > 1e-9) == pytest.approx(smear, abs=0.07)
