from itertools import islice

import numpy as np
import pytest
from helpers import scene_frames
from scipy.ndimage import gaussian_filter, shift

from subframes import Camera, InputError, make_mask, simulate
from subframes.imaging.calibration.evidence import confidence, texture_of
from subframes.imaging.calibration.from_captures import correct
from subframes.imaging.calibration.piezo import find_step, fit_travel
from subframes.imaging.calibration.registration import register
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.simulation.simulator import Simulator, build_rig, simulated_camera

SIZE = (128, 128)
TRUTH = scene_frames(32, SIZE, per_exposure=5)
WIDER = make_mask((8, 160, 160))
MASK = WIDER[:, 16:-16, 16:-16]


def film(camera, count, scene="landscape", **rig):
    simulator = Simulator(scene, build_rig(camera, RigSettings(**rig)))
    return simulator.rig, [simulator.measure(exposure) for exposure in islice(simulator.exposures(), count)]


@pytest.mark.parametrize(
    ("spoil", "order", "side"),
    [
        (lambda mask: np.roll(mask[::-1, ::-1], (8, -7), (1, 2)), "forward", 128),
        (lambda mask: np.roll(mask, 3, 0).swapaxes(1, 2), "alternate", 128),
        (lambda mask: mask[[0, 6, 7, 1, 2, 3, 4, 5]], "alternate", 192),
    ],
    ids=["reversed, flipped and shifted", "late and transposed", "shuffled"],
)
def test_position_order_and_phase_come_back(spoil, order, side):
    mask, truth = make_mask((8, side, side)), scene_frames(32, (side, side))
    camera = Camera(mask, order=order, phase=int(order == "alternate"))
    found, findings = correct(Camera(spoil(mask)), simulate(truth, camera, noise=0.01))
    assert all(np.array_equal(found.mask_at(n), camera.mask_at(n)) for n in (0, 1)), findings
    assert "confidence" in findings[1] and "confidence over 99.9%" in findings[2]


def test_a_scene_that_hardly_moves_in_flickering_light_changes_nothing():
    frames = scene_frames(64, (96, 96), per_exposure=120)
    keys, designed = {"rig": "dmd", "flicker": 0.6, "bits": None}, Camera(MASK[:, :96, :96])
    camera = simulated_camera(designed, **keys).replace(order="alternate", phase=1)
    found, findings = correct(camera, simulate(frames**2.2, designed, **keys))
    assert np.array_equal(found.patterns, camera.patterns) and found.settings == camera.settings
    assert all("left as it was" in line and "over" not in line for line in findings[1:3])


def test_chance_is_seldom_taken_for_evidence():
    rng = np.random.default_rng(0)
    levels = np.array([confidence(rng.standard_t(2, 200)) for _ in range(2000)])
    assert np.mean(levels > 0.9) == pytest.approx(0.1, abs=0.025) and np.mean(levels > 0.999) < 0.002


def test_a_fraction_of_a_pixel():
    blurred = gaussian_filter(WIDER * 1.0, (0, 0.6, 0.6))
    seen = shift(blurred, (0, 1.3, -4.6), order=1)[:, 16:-16, 16:-16]
    mask = np.float32(blurred[:, 16:-16, 16:-16])
    found = register(mask, simulate(TRUTH, Camera(seen), noise=0.01).mean(axis=0), False)
    assert np.abs(found.applied(mask) - seen)[:, 2:, :-5].max() < 0.03
    assert not found.is_known[0].any() and not found.is_known[:, -5:].any() and found.is_known[2:, :-5].all()


@pytest.mark.parametrize(
    ("scene", "bayer", "optics"),
    [
        ("landscape", None, {"element": 2.3, "rotation": 0.4, "defocus": 0.5}),
        ("landscape", "RGGB", {"element": 1.4, "rotation": -3, "defocus": 0.7}),
        ("landscape", None, {"element": 1, "rotation": 0.5, "defocus": 0.3}),
        ("sparks", None, {"element": 3.1, "rotation": 5, "defocus": 1, "drift": (7, -11), "drift_over": 1}),
    ],
)
def test_a_modulators_own_pattern_is_registered(scene, bayer, optics):
    rig, captures = film(
        Camera(MASK, bayer=bayer), 6, scene, rig="dmd", hot_pixels=0, stray=0, lost=[0], **optics
    )
    design = np.float32(np.pad(MASK, ((0, 0), (9, 30), (0, 21)), "wrap")[:, ::-1])
    found = register(design, np.mean(captures, axis=0), bool(bayer))
    assert found.orientation == "mirrored top to bottom"
    assert found.relay.scale == pytest.approx(optics["element"], rel=1e-3)
    assert found.relay.blur == pytest.approx(optics["defocus"], abs=0.03)
    assert np.abs(found.applied(design) - rig.mask_at(1))[:, found.is_known].mean() < 0.012
    assert found.is_known.mean() > 0.99


def test_a_foreign_pattern_is_refused():
    captures = film(Camera(MASK[:, :64, :64]), 2, rig="dmd")[1]
    with pytest.raises(InputError, match="another mask"):
        correct(Camera(make_mask((8, 64, 64), seed=3)), captures)


@pytest.mark.parametrize(("lag", "smear", "step"), [(0.3, 1, 2), (-0.15, 0.5, 3), (0, 0, 2)])
def test_a_piezos_lag_and_smear_are_found(lag, smear, step):
    keys = {"rig": "piezo", "step": step, "hot_pixels": 0, "gain_spread": 0}
    rig, captures = film(Camera(MASK), 6, lag=lag, smear=smear, **keys)
    stills = simulated_camera(Camera(MASK), smear=0, **keys).patterns
    textures = [texture_of(np.mean(captures[way::2], axis=0), 2, False) for way in (0, 1)]
    travel = fit_travel(stills, found_step := find_step(stills), textures).travel
    assert travel.lag == pytest.approx(lag, abs=0.03) and bool(travel.smear) == bool(smear)
    true = np.array([rig.camera.mask_at(0), rig.camera.mask_at(1)[::-1]])
    assert np.abs(travel.masks(stills, found_step) - true).mean() <= np.abs(stills - true).mean() / 4 + 1e-6


def test_without_motion_a_piezo_is_taken_to_be_late():
    designed, keys = Camera(MASK[:, :64, :64], order="alternate"), {"step": 2, "element": 2, "defocus": 0.5}
    captures = simulate(np.full((16, 64, 64), 9.0), designed.replace(phase=1), lag=0.3, noise=0.01, **keys)
    found, findings = correct(simulated_camera(designed, smear=0, **keys), captures)
    assert found.phase == 1 and findings[-1].startswith("Lag:      0.3"), findings


def test_only_a_mask_that_moves_has_a_step():
    moving = np.float32(make_mask((4, 64, 64), "shifted", element=2, axis="columns", step=-3))
    assert find_step(moving) == pytest.approx([0, -3], abs=0.05)
    assert find_step(np.float32(MASK)) is None


def test_where_a_cycle_stands():
    keys = {"order": "cycle", "subframes": 4}
    patterns = make_mask((12, 96, 96))
    captures = film(Camera(patterns, phase=2, **keys), 6, noise=0.01)[1]
    assert correct(Camera(np.roll(patterns, 3, 2), **keys), captures)[0].phase == 2
