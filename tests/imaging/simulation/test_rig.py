from itertools import islice

import numpy as np
import pytest
from helpers import run_nodes
from PIL import Image

from subframes import Camera, InputError, make_mask, simulate
from subframes.imaging.simulation.rig import Rig
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.simulation.simulator import Simulator, build_rig, simulated_camera
from subframes.imaging.simulation.sparks import Sparks

MASK = make_mask((4, 40, 50))
EVEN = np.ones((4, 40, 50))


def simulator(source="landscape", camera=None, **keys):
    return Simulator(source, build_rig(camera or Camera(MASK), RigSettings(**keys)))


def filmed(simulator, count, first=0):
    return np.stack([simulator.measure(x) for x in islice(simulator.exposures(first), count)])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"bayer": "GRBG"},
        {"bayer": "BGGR", "white_balance": (2, 1, 1.5)},
        {"buckets": 2, "order": "alternate"},
        {"order": "cycle", "subframes": 2, "phase": 1},
    ],
)
@pytest.mark.parametrize("rig", [{"rig": "dmd"}, {"rig": "piezo", "lag": 0.3}])
def test_the_calibrated_camera_explains_what_the_rig_measures(keys, rig):
    rig |= {"photons": None, "noise": 0, "bits": None, "stray": 0, "flicker": 0.4, "hot_pixels": 0.01}
    if keys.get("order") == "cycle" and rig["rig"] == "piezo":
        with pytest.raises(InputError, match="cannot have `order: cycle`"):
            simulator(camera=Camera(MASK, **keys), **rig)
        return
    built = simulator(camera=Camera(MASK, **keys), **rig)
    assert built.camera.bad_pixels.sum() == 20
    for exposure in islice(built.exposures(), 3):
        excess = built.measure(exposure) - built.camera.forward(built.truth(exposure), exposure.number)
        assert np.abs(excess[..., ~built.camera.bad_pixels]).max() < 0.01
        assert excess[..., built.camera.bad_pixels].min() > 0.1 * 255


def test_leak_stray_light_and_vignetting():
    assert np.allclose(simulate(EVEN, Camera(MASK), leak=0.1), (0.1 + 0.9 * MASK).sum(axis=0), atol=1e-4)
    lit = EVEN * (np.arange(50) < 10)
    assert np.allclose(simulate(lit, Camera(MASK), stray=0.1)[0, :, 10:], 4 * 0.1 * 0.2)
    shaded = simulate(EVEN, Camera(EVEN), vignetting=0.3)[0] / 4
    assert (shaded[0, 0], shaded[20, 25]) == pytest.approx((0.7, 1), abs=1e-3)
    assert np.std(simulate(EVEN, Camera(EVEN), gain_spread=0.02) / 4) == pytest.approx(0.02, rel=0.05)


def test_stray_light_is_the_same_from_8_bit_frames():
    built = simulator(camera=Camera(MASK, bayer="RGGB"), stray=0.2, flicker=0.5)
    exposure = next(built.exposures())
    unlit = built.truth(exposure) / built.rig.brightness(0)[:, None, None, None]
    assert np.allclose(built.measure(exposure), built.rig.measure(unlit, 0, built.white), rtol=1e-4)


def test_the_mask_drifts_while_the_sensor_stays():
    rig = Rig.of(Camera(MASK), RigSettings(drift=(2, -4), drift_start=3, drift_over=4, hot_pixels=0.01))
    for exposure, shift in ((3, (0, 0)), (5, (1, -2)), (7, (2, -4)), (99, (2, -4))):
        assert np.allclose(rig.mask_at(exposure), np.roll(MASK, shift, (1, 2)), atol=0.01)
        assert np.array_equal(rig.measure(0 * EVEN, exposure, 1) > 0, rig.camera.bad_pixels)


def test_a_piezo_moves_the_first_pattern_and_comes_back():
    rig = Rig.of(Camera(MASK), RigSettings(step=2, smear=0))
    sweep = [np.roll(MASK[0], 2 * t, 0) for t in range(4)]
    assert np.allclose([rig.mask_at(0), rig.mask_at(1)], [sweep, sweep[::-1]], atol=1e-5)


def test_flicker_is_the_mean_of_the_light_over_each_subframe():
    rig = Rig.of(Camera(MASK, fps=30, exposure=0.02), RigSettings(flicker=0.5, mains=60))
    times = 7 / 30 + (np.arange(4000) + 0.5) * 0.02 / 4000
    expected = (1 + 0.5 * np.cos(2 * np.pi * 120 * times)).reshape(4, -1).mean(axis=1) / 1.5
    assert rig.brightness(7) == pytest.approx(expected, abs=1e-4)


def test_few_photons_come_in_whole_numbers():
    electrons = simulate(EVEN, Camera(EVEN), photons=0.5) * 0.5
    assert np.array_equal(electrons, electrons.round())
    assert (electrons.mean(), electrons.var()) == pytest.approx((2, 2), rel=0.08)


def test_lost_exposures_leave_no_gap_and_a_restart_goes_on_where_it_would_be():
    camera = Camera(MASK, order="alternate")
    whole, lossy = (simulator(camera=camera, noise=0.01, lost=lost) for lost in (0, [1, 4]))
    assert np.array_equal(filmed(lossy, 4), filmed(whole, 6)[[0, 2, 3, 5]])
    assert np.array_equal(filmed(lossy, 2, first=2), filmed(lossy, 4)[2:])
    delivered = Rig.of(camera, RigSettings(lost=0.2)).delivered()
    assert next(islice(delivered, 4000, None)) == pytest.approx(5000, rel=0.02)


def test_sparks_are_small_bright_and_fast():
    scene = Sparks((128, 128), colour=False)
    frame, places = scene.at(0.3), scene.places(0.3)
    assert np.median(frame) < 50 and np.mean(frame > 100) < 0.03
    assert frame[tuple(np.rint(places).astype(int).T)].min() > 150
    assert np.median(np.hypot(*(scene.places(0.4) - places).T)) > 0.6


def test_a_folder_of_images_is_fitted_to_the_mask_and_loops(tmp_path):
    for number in range(9):
        Image.fromarray(np.full((30, 90), 20 * number, np.uint8)).save(tmp_path / f"{number}.png")
    built = simulator(tmp_path, Camera(MASK, transfer="srgb"))
    assert built.count_measurements() == 2
    firsts = [built.truth(exposure)[0, 5, 5] for exposure in islice(built.exposures(), 3)]
    assert firsts == pytest.approx([0, 80, 0])


def test_the_node_gives_what_the_library_does(tmp_path):
    np.save(tmp_path / "mask.npy", MASK)
    keys = {"rig": "piezo", "lag": 0.2, "drift": [1, 0], "drift_over": 3, "lost": [2]}
    nodes = {
        "capture": {"type": "capture.simulate", "scene": "sparks", "measurements": 4, **keys},
        "keep": {"type": "record.array", "input": "capture", "path": "y.npy"},
    }
    run_nodes(tmp_path, nodes)
    assert np.array_equal(np.load(tmp_path / "y.npy"), filmed(simulator("sparks", **keys), 4))


def test_wrong_keys_are_named():
    with pytest.raises(InputError, match="did you mean `defocus`"):
        simulated_camera(Camera(MASK), defocuss=1)
    with pytest.raises(InputError, match="describe a piezo"):
        simulate(EVEN, Camera(MASK), lag=0.2)
