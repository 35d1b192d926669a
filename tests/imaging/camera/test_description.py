"""Cycles, what stays with the sensor, and the forms in which a camera is stored."""

import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subframes import Camera, InputError, load_camera, make_mask
from subframes.formats import NewerFormatError
from subframes.imaging.camera.bayer import mosaic_of, split_planes
from subframes.imaging.camera.model import join_camera, split_camera
from subframes.imaging.files.camera_file import camera_for, camera_inputs
from subframes.imaging.isp.demosaic import Demosaicker
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper

MASK = make_mask((12, 10, 14))
MATRIX = [[1.6, -0.4, -0.2], [-0.3, 1.5, -0.2], [0, -0.5, 1.5]]


def test_a_longer_mask_gives_its_first_patterns():
    camera = Camera(np.concatenate([MASK] * 8), subframes=5)
    assert camera.period == 1 and np.array_equal(camera.mask_at(3), MASK[:5])


@given(st.integers(0, 2), st.integers(0, 9), st.sampled_from([1, 2]))
def test_each_exposure_of_a_cycle_takes_the_next_patterns(phase, sequence, buckets):
    camera = Camera(MASK, subframes=4, order="cycle", phase=phase, buckets=buckets)
    first = 4 * ((sequence + phase) % 3)
    assert np.array_equal(camera.mask_at(sequence).reshape(-1, 4, 10, 14)[0], MASK[first : first + 4])


def test_the_way_back_may_have_its_own_mask():
    camera = Camera(MASK[:6], return_mask=MASK[6:], order="alternate")
    assert np.array_equal(camera.mask_at(0), MASK[:6]) and np.array_equal(camera.mask_at(1), MASK[:5:-1])


def test_bad_pixels_and_the_flat_field_stay_where_they_are_when_the_patterns_move():
    bad, flat = np.zeros((10, 14)), np.linspace(0.5, 1, 140).reshape(10, 14)
    bad[3, 9] = 1
    camera = Camera(np.ones((2, 10, 14)), bad, flat=flat, crop=(2, 4, 6, 8), mirror="horizontal")
    assert camera.patterns.all() and np.argwhere(camera.mask[0] == 0).tolist() == [[1, 2]]
    halved = camera.replace(patterns=camera.patterns / 2)
    assert np.allclose(halved.forward(np.ones((2, 6, 8))), (flat * (1 - bad))[2:8, 11:3:-1])


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    "keys",
    [
        {"order": "cycle", "subframes": 4, "phase": 2, "buckets": 2, "gain": (1, 1.2)},
        {"order": "alternate", "return_mask": MASK[::-1], "bad_pixels": MASK[0], "flat": 1 + MASK[1] / 4},
        {"bayer": "GRBG", "white_balance": (2, 1, 1.5), "colour_matrix": MATRIX, "mirror": "both"},
    ],
)
def test_a_camera_comes_back_whole_from_its_values_and_arrays(keys, check):
    camera = Camera(300 * np.random.default_rng(0).random(MASK.shape), crop=(1, 2, 8, 9), **keys)
    values, arrays = split_camera(camera)
    joined = pickle.loads(pickle.dumps(join_camera(json.loads(json.dumps(values)), arrays, check)))
    assert split_camera(joined)[0] == values and joined.gain == camera.gain
    frames = np.random.default_rng(1).random((camera.subframes, *camera.frame_shape))
    assert all(np.array_equal(joined.forward(frames, n), camera.forward(frames, n)) for n in range(3))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fsp": 3}, "did you mean `fps`"),
        ({"fps": -1}, "camera: fps: should be greater"),
        ({"crop": "all"}, "camera: crop"),
        ({"subframes": 13}, "only 12 patterns"),
        ({"order": "cycle"}, "needs `subframes`"),
        ({"order": "cycle", "subframes": 5}, "no whole number"),
        ({"order": "cycle", "subframes": 4, "phase": 3}, "below 3"),
        ({"return_mask": MASK}, "needs `order: alternate`"),
        ({"flat": np.full((10, 14), 3000)}, "relative response"),
        ({"flat": np.ones((5, 5))}, "the sensor is 10x14"),
        ({"flat": [[1, 1], [1]]}, "differ in size"),
        ({"bad_pixels": "bad.png"}, "holds real numbers"),
        ({"white_balance": (2, 1, 1)}, "set `bayer`"),
        ({"bayer": "RGGB", "colour_matrix": np.ones((3, 3)).tolist()}, "singular"),
    ],
)
def test_bad_keys_raise_our_own_error(keys, message):
    with pytest.raises(InputError, match=message):
        Camera(MASK, **keys)


@pytest.mark.parametrize("text", ["bayer:", "bayer: ''", "bayer: none"])
def test_an_empty_bayer_order_means_monochrome(tmp_path, text):
    np.save(tmp_path / "mask.npy", MASK)
    (tmp_path / "rig.yaml").write_text(f"mask: mask.npy\n{text}\n")
    assert load_camera(tmp_path / "rig.yaml").bayer is None


def test_a_camera_file_of_version_1_opens_unchanged(tmp_path):
    np.save(tmp_path / "rig.mask.npy", MASK.astype("f4"))
    np.save(tmp_path / "rig.bad-pixels.npy", MASK[0] > 0)
    (tmp_path / "rig.yaml").write_text(
        "format: 1\nmask: rig.mask.npy\nbad_pixels: rig.bad-pixels.npy\nbayer: RGGB\nblack: 64.0\n"
        "noise: 2.1\norder: alternate\nphase: 1\ncrop:\n- 1\n- 0\n- 8\n- 14\n"
    )
    camera = load_camera(tmp_path / "rig.yaml")
    assert np.array_equal(camera.mask, (MASK * (1 - MASK[0]))[:, 1:9])
    assert camera.settings == {
        **{"bayer": "GBRG", "fps": 30, "exposure": None, "black": 64, "white": None, "gain": 1, "noise": 2.1},
        **{"buckets": 1, "order": "alternate", "phase": 1, "transfer": "linear"},
    }
    (tmp_path / "graph.yaml").write_text("camera: rig.yaml\nnodes: {}\n")
    names = {path.name for path in camera_inputs(tmp_path / "graph.yaml")}
    assert names == {"graph.yaml", "rig.yaml", "rig.mask.npy", "rig.bad-pixels.npy"}


def test_a_simulated_file_of_version_1_opens_unchanged(tmp_path):
    keys = {"bayer": "BGGR", "fps": 60.0, "exposure": None, "black": 3.0, "white": 4095.0, "gain": 1.0}
    keys |= {"noise": None, "buckets": 1, "order": "alternate", "phase": 1, "transfer": "linear"}
    description = json.dumps({"format": 1, "camera": keys, "scene_white": 500.0})
    np.savez(tmp_path / "old.npz", mask=MASK.astype("f4"), meas=MASK[:2], orig=MASK, subframes=description)
    camera = camera_for(tmp_path / "old.npz", {})
    assert camera.settings == keys and np.array_equal(camera.mask, MASK)


def test_a_later_camera_file_asks_for_an_upgrade(tmp_path):
    (tmp_path / "rig.yaml").write_text("format: 3\nprism: 2\n")
    with pytest.raises(NewerFormatError, match="upgrade"):
        load_camera(tmp_path / "rig.yaml")


@pytest.mark.parametrize("matrix", [None, MATRIX])
def test_colours_come_out_as_they_went_in(matrix):
    camera = Camera(np.ones((2, 9, 11)), bayer="GBRG", white_balance=(1.8, 1, 1.4), colour_matrix=matrix)
    colour = np.float32([0.5, 0.25, 0.125])
    raw = camera.forward(np.broadcast_to(colour, (2, 9, 11, 3))) / 2
    expected = np.linalg.solve(matrix or np.eye(3), colour) / [1.8, 1, 1.4]
    assert np.allclose(raw, mosaic_of(np.broadcast_to(expected, (9, 11, 3)), "GBRG"))
    planes = split_planes(raw, "GBRG")[None]
    assert np.allclose(Demosaicker(camera)(planes), colour, atol=1e-5)
    shown = Demosaicker(camera, ToneMapper(DisplaySettings(scale=1), "linear"))(planes)
    assert np.abs(shown - np.array([187.5, 137, 99.1])).max() < 1
