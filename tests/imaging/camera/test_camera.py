import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import distance_transform_edt

from subframes import Camera, InputError, make_mask, simulate
from subframes.imaging.camera.bayer import BAYER_ORDERS, mosaic_of, split_planes
from subframes.imaging.camera.masks import normalise_mask

shapes = st.tuples(st.integers(2, 12), st.integers(2, 9), st.integers(2, 9))
seeds = st.integers(0, 1000)


@given(shapes, seeds, st.sampled_from([1, 2]), st.sampled_from(["forward", "alternate"]), st.integers(0, 3))
def test_adjoint(shape, seed, buckets, order, sequence):
    rng = np.random.default_rng(seed)
    camera = Camera(rng.random(shape), buckets=buckets, order=order)
    frames, light = rng.normal(size=shape), rng.normal(size=camera.measurement_shape)
    assert np.vdot(camera.forward(frames, sequence), light) == pytest.approx(
        np.vdot(frames, camera.adjoint(light, sequence))
    )


@pytest.mark.parametrize(("phase", "expected"), [(0, [10, 30, 10]), (1, [30, 10, 30])])
def test_an_alternating_mask_reverses_on_every_second_measurement(phase, expected):
    mask = np.zeros((3, 2, 2))
    mask[0] = 1
    frames = np.array([10, 20, 30])[:, None, None] * np.ones((3, 2, 2))
    camera = Camera(mask, order="alternate", phase=phase)
    assert [camera.forward(frames, n)[0, 0] for n in range(3)] == expected


def test_two_buckets_together_catch_all_light():
    frames = np.random.default_rng(0).random((4, 6, 6))
    assert np.allclose(
        Camera(make_mask((4, 6, 6)), buckets=2).forward(frames).sum(axis=0), frames.sum(axis=0)
    )


@given(st.sampled_from(BAYER_ORDERS), st.integers(2, 9), st.integers(2, 9))
def test_bayer_planes_come_as_red_green_green_blue(order, height, width):
    mosaic = mosaic_of(np.broadcast_to([1, 2, 3], (height, width, 3)), order)
    assert "".join(" RGB"[value] for value in mosaic[:2, :2].ravel()) == order
    assert [set(plane.ravel()) for plane in split_planes(mosaic, order)] == [{1}, {2}, {2}, {3}]


@pytest.mark.parametrize("kind", ["independent", "shifted", "tiled"])
def test_masks_are_seeded_and_as_open_as_asked(kind):
    first, again, other = (make_mask((8, 64, 64), kind, open_fraction=0.25, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.mean() == pytest.approx(0.25, abs=0.02)


def test_the_structure_of_shifted_and_tiled_masks():
    shifted, tiled = make_mask((4, 20, 20), "shifted"), make_mask((4, 20, 22), "tiled", tile=5)
    assert np.array_equal(shifted[1:, 1:], shifted[:-1, :-1])
    assert np.array_equal(tiled[:, 5:, 5:], tiled[:, :-5, :-5]) and tiled.sum(axis=0).min() > 0


@pytest.mark.parametrize(("axis", "step"), [("rows", 3), ("columns", -1), ("columns", None)])
def test_a_shifted_mask_moves_by_its_step_along_its_axis(axis, step):
    mask = make_mask((4, 30, 41), "shifted", element=2, axis=axis, step=step)
    moved = np.roll(mask[:-1], step or 2, 1 + (axis == "columns"))
    assert np.array_equal(moved[:, 3:-3, 3:-3], mask[1:, 3:-3, 3:-3])
    across = mask[..., :40] if axis == "rows" else mask.swapaxes(1, 2)
    assert np.array_equal(across[..., ::2], across[..., 1::2])


@given(st.integers(2, 40), st.integers(1, 3), seeds)
def test_a_one_hot_mask_opens_each_pixel_once_and_spreads_each_subframe_evenly(subframes, element, seed):
    side = element * subframes
    mask = make_mask((subframes, side, side), "one-hot", element=element, seed=seed)
    assert (mask.sum(axis=0) == 1).all() and len(set(mask.sum(axis=(1, 2)))) == 1
    gaps = distance_transform_edt(np.tile(mask[0, ::element, ::element], (3, 3)) == 0)
    assert gaps[subframes:-subframes, subframes:-subframes].max() < 0.9 * subframes**0.5


@pytest.mark.parametrize("convert", [lambda m: m.astype(bool), lambda m: m * 255, lambda m: m * 4095.0])
def test_a_binary_mask_is_the_same_in_any_type(convert):
    mask = make_mask((8, 16, 16))
    assert np.array_equal(normalise_mask(convert(mask)), mask)


def test_a_grey_mask_is_scaled_only_if_it_leaves_the_unit_range():
    grey = np.random.default_rng(0).random((8, 16, 16)).astype(np.float32) / 2
    assert np.array_equal(normalise_mask(grey), grey)
    assert np.percentile(normalise_mask(grey * 100), 99) == pytest.approx(1)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (np.ones((4, 4)), "T, H, W"),
        (np.ones((256, 256, 8)), "time first"),
        (np.zeros((4, 4, 4)), "never opens"),
        (np.full((4, 4, 4), np.nan), "NaN"),
    ],
)
def test_bad_masks(mask, message):
    with pytest.raises(InputError, match=message):
        Camera(mask)


def test_noise_levels_and_quantisation():
    camera = Camera(np.ones((2, 100, 100)), black=100, white=1023)
    frames = np.full((4, 100, 100), 200.0)
    read, shot = simulate(frames, camera, noise=0.05), simulate(frames, camera, photons=50)
    assert (read.mean(), read.std()) == pytest.approx((500, 10), rel=0.02)
    assert (shot.mean(), shot.std()) == pytest.approx((500, 40), rel=0.02)
    assert np.array_equal(read, simulate(frames, camera, noise=0.05)) and not np.array_equal(read[0], read[1])
    counts = simulate(frames * np.array([1.001, 1.001, 9, 9])[:, None, None], camera, bits=10)
    assert counts.dtype == np.uint16 and (counts[0] == 500).all() and (counts[1] == 1023).all()
