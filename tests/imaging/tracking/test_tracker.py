import json
from functools import cache, partial

import numpy as np
import pytest
from helpers import scene_frames
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import affine_transform, gaussian_filter

from subframes import Camera, make_mask, simulate
from subframes.imaging.camera.relay import Relay
from subframes.imaging.simulation.simulator import simulated_camera
from subframes.imaging.tracking.planes import planes_of
from subframes.imaging.tracking.state import CameraState, Pose
from subframes.imaging.tracking.tracker import Tracker
from subframes.imaging.tracking.warp import known_area, moved

SIZE = (96, 128)
ROWS, COLUMNS = np.indices(SIZE)
# A rig's `bits` would round these frames' few counts too coarsely.
DMD, PIEZO = ({"rig": kind, "bits": None} for kind in ("dmd", "piezo"))


@cache
def frames(count, per_exposure=8):
    return scene_frames(count, SIZE, per_exposure=per_exposure)


def states(measurements, camera):
    tracker = Tracker(camera)
    return [tracker.update(planes_of(x, camera), n) for n, x in enumerate(measurements)]


def tracked(scene, rig, patterns=8, **keys):
    camera = Camera(make_mask((patterns, *SIZE)), **keys)
    return states(simulate(scene, camera, **rig), simulated_camera(camera, **rig))


poses = st.builds(
    Pose,
    st.tuples(st.floats(-6, 6), st.floats(-6, 6)),
    st.floats(-1, 1),
    st.floats(0.99, 1.01),
    st.just(1.0),
    st.just(0.0),
)


@given(poses)
def test_a_smooth_mask_moves_as_scipy_moves_it(pose):
    mask = np.float32(gaussian_filter(make_mask((2, 45, 70)) * 1.0, (0, 1.5, 1.5)))
    angle, centre = np.radians(pose.rotation), np.array([22, 34.5])
    back = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) / pose.scale
    wanted = affine_transform(mask[1], back, centre - back @ (centre + pose.shift), order=5, mode="nearest")
    assert np.abs(moved(mask, pose)[1] - wanted)[known_area(pose, (45, 70), -3)].max() < 0.01


def test_a_mask_with_hard_edges_moves_linearly_and_its_unknown_strip_is_marked():
    mask, pose = np.float32(make_mask((2, 40, 40))), Pose((2, -0.25))
    wanted = 0.75 * mask[:, :-2, :-1] + 0.25 * mask[:, :-2, 1:]
    assert np.allclose(moved(mask, pose)[:, 2:, :-1], wanted, atol=1e-6)
    assert np.array_equal(np.nonzero(~known_area(pose, (40, 40), 0.3).all(axis=1))[0], [0, 1])


@given(st.floats(1.5, 3), st.floats(0.1, 0.3), st.floats(0.25, 0.75), st.floats(-3, 3))
def test_a_sharp_mask_moves_more_truly_once_dealiased(element, blur, down, across):
    patterns, relay = make_mask((2, 64, 64)), Relay(element, 1.0, (0, 0), blur)
    before, after = (x.project(patterns, (64, 64)) for x in (relay, relay._replace(shift=(down, across))))
    filtered, learned = (
        np.std((moved(before, Pose((down, across), sharpness=1, dealiasing=share)) - after)[:, 8:-8, 8:-8])
        for share in (0, 1)
    )
    assert learned < 0.8 * filtered


def test_dealiasing_leaves_a_whole_shift_exact():
    mask = Relay(2.2, 1.0, (0, 0), 0.1).project(make_mask((2, 40, 40)), (40, 40))
    assert np.allclose(moved(mask, Pose((2, -1), dealiasing=1))[:, 2:, :-1], mask[:, :-2, 1:], atol=1e-5)


@pytest.mark.parametrize(("rig", "is_used"), [(DMD | {"element": 2.2, "defocus": 0.15}, True), ({}, False)])
def test_dealiasing_is_used_as_far_as_the_measurement_bears_it_out(rig, is_used):
    drift = {"drift": (0.3, 0.4), "drift_over": 1, "lost": [0, 1]}
    (state,) = tracked(frames(48)[:24], rig | drift)
    assert state.pose.dealiasing > 0.7 if is_used else state.pose.dealiasing < 0.2


@given(poses, st.integers(0, 5), st.none() | st.tuples(st.floats(0, 999)), st.sampled_from(["fits", "wrong"]))
def test_a_state_comes_back_from_json(pose, position, black, verdict):
    state = CameraState(pose._replace(dealiasing=position / 5), position, black, None, verdict, "why")
    assert CameraState.from_notes(json.loads(json.dumps(state.as_notes()))) == state


@pytest.mark.parametrize(
    ("rig", "keys"),
    [
        ({}, {}),
        (DMD, {}),
        (DMD, {"bayer": "GBRG"}),
        (DMD, {"buckets": 2}),
        (DMD, {"patterns": 16}),
        (DMD | {"photons": 100}, {}),
        (PIEZO, {}),
    ],
)
@pytest.mark.parametrize(
    ("shift", "degrees", "scale"), [((0, 0), 0, 1), ((0.3, -0.4), 0, 1), ((-4.4, 7.3), 0.6, 1.008)]
)
def test_one_measurement_shows_the_drift(rig, keys, shift, degrees, scale):
    drift = {"drift": shift, "drift_rotation": degrees, "drift_scale": scale, "drift_over": 1, "lost": [0, 1]}
    (state,) = tracked(frames(48)[: 3 * keys.get("patterns", 8)], rig | drift, **keys)
    if not any(shift):
        assert state == CameraState(mask="fits")
    assert state.mask == "fits" and state.pose.shift == pytest.approx(shift, abs=0.12)
    assert (state.pose.rotation, 100 * state.pose.scale) == pytest.approx((degrees, 100 * scale), abs=0.15)


def test_a_creeping_mask_is_followed_and_then_held():
    found = tracked(frames(160), DMD | {"drift": (1.2, -1.6), "drift_start": 2, "drift_over": 12})
    wanted = np.clip((np.arange(20) - 2) / 12, 0, 1)[:, None] * (1.2, -1.6)
    assert np.abs([x.pose.shift for x in found] - wanted)[5:].max() < 0.1
    assert len({x.pose for x in found[15:]}) == 1


def test_flicker_does_not_pass_for_drift_along_a_piezos_travel():
    assert {x._replace(position=0) for x in tracked(frames(96), PIEZO | {"flicker": 0.3})} == {
        CameraState(mask="fits")
    }


def wheel(period):
    angle, time = np.arctan2(ROWS - 48, COLUMNS - 64), np.arange(112)[:, None, None]
    return np.float32(40 + 150 * (np.sin(5 * angle - 2 * np.pi * time / period) > 0))


def ball(speed=1):
    time = speed * np.arange(112)[:, None, None]
    return np.float32(20 + 200 * np.clip(4.5 - np.hypot(ROWS - 30 - time / 4, COLUMNS - 8 - time), 0, 1))


SCENES = {"landscape": lambda: frames(160)[:112], "ball": ball, "slow wheel": lambda: wheel(40)}
SCENES["fast wheel"] = lambda: wheel(11)
SCENES["slow ball"] = lambda: ball(0.6)


FLICKERING_COLOUR = PIEZO | {"flicker": 0.2}, {"bayer": "RGGB"}


@pytest.mark.parametrize(
    ("scene", "rig", "keys"),
    [*((x, PIEZO, {}) for x in SCENES), *((x, *FLICKERING_COLOUR) for x in ("slow wheel", "fast wheel"))],
)
def test_a_lost_frame_reverses_at_most_four_exposures(scene, rig, keys):
    found = tracked(SCENES[scene](), rig | {"lost": [5]}, **keys)
    is_right = [x.position == n % 2 for x, n in zip(found, np.delete(np.arange(14), 5), strict=True)]
    assert all(is_right[:5]) and all(is_right[9:])


@pytest.mark.parametrize("scene", ["landscape", "ball", "slow ball"])
def test_weak_evidence_does_not_turn_a_steady_mask_round(scene):
    rig, keys = FLICKERING_COLOUR
    assert [x.position for x in tracked(SCENES[scene](), rig, **keys)] == [0, 1] * 7


@pytest.mark.parametrize(
    "scene", [lambda: frames(8)[[0] * 112], *(partial(wheel, x) for x in (14, 6, 5.3, 4.7))]
)
def test_the_phase_stays_while_the_scene_cannot_tell(scene):
    assert [x.position for x in tracked(scene(), PIEZO)] == [0, 1] * 7


def test_a_piezo_that_lags_shows_its_phase_in_a_still_scene():
    found = tracked(frames(8)[[0] * 48], PIEZO | {"lag": 0.3, "lost": [0, 3]})
    assert [(x.position, x.pose.is_moved) for x in found] == [(n % 2, False) for n in (1, 2, 4, 5)]


@pytest.mark.parametrize(
    ("rig", "keys"),
    [({}, {}), (DMD, {"bayer": "BGGR"}), (DMD | {"drift": (2.5, -3), "drift_over": 1}, {"buckets": 2})],
)
@pytest.mark.parametrize("masks", [2, 6])
def test_the_place_in_a_cycle_is_found_at_once(rig, keys, masks):
    found = tracked(frames(48), rig | {"lost": [0, 5, 6, 7]}, 4 * masks, subframes=4, order="cycle", **keys)
    assert [(x.position, x.mask) for x in found] == [(n % masks, "fits") for n in (1, 2, 3, 4, 8, 9, 10, 11)]


def test_a_cycle_of_even_masks_is_told_apart_by_motion():
    mask = np.concatenate([make_mask((8, *SIZE), "tiled", seed=seed) for seed in range(3)])
    camera = Camera(mask, subframes=8, order="cycle")
    found = states(simulate(wheel(40)[:48], camera, noise=0.01, lost=[0, 3]), camera)
    assert [x.position for x in found] == [1, 2, 1, 2]


@pytest.mark.parametrize("rig", [{"noise": 0.01}, DMD])
@pytest.mark.parametrize("keys", [{}, {"bayer": "RGGB"}, {"buckets": 2}])
def test_an_unstated_black_level_and_clip_are_found(rig, keys):
    camera = Camera(make_mask((8, *SIZE)), **keys)
    light, camera = simulate(frames(8), camera, **rig), simulated_camera(camera, **rig)
    black, white = np.reshape([256, 180][: camera.buckets], (-1, 1, 1)), round(np.quantile(light, 0.9)) + 256
    (state,) = states(np.minimum(light + black, white), camera)
    assert state.mask == "fits" and state.white == (white,) * camera.buckets
    assert state.black == pytest.approx(black.ravel(), abs=0.05 * float(light.mean()))


def test_levels_that_change_are_followed():
    camera = Camera(make_mask((8, *SIZE)), black=64)
    light = simulate(frames(8), camera)[0]
    found = states([light, np.minimum(light, 700), light + 300, light], camera)
    assert [(x.black, x.white) for x in found[::2]] == [(None, None), ((364,), None)]
    assert states([np.minimum(light, 700)] + [light] * 4, camera)[-1] == found[0]


def test_a_tracker_resumes_where_the_data_cannot_tell():
    camera = Camera(make_mask((8, *SIZE)), order="alternate")
    tracker, state = Tracker(camera), CameraState(Pose((1.5, 0)), 1, (20.0,))
    tracker.resume(state, 10)
    dark = planes_of(np.full(SIZE, 20), camera)
    assert tracker.update(dark, 13)[:3] == (state.pose, 0, state.black)
