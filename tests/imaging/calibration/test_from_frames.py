import numpy as np
import pytest

from subframes import Camera, InputError, make_mask
from subframes.imaging.calibration.from_frames import Stills, calibrate
from subframes.imaging.calibration.stills import average
from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.isp.demosaic import Demosaicker
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.simulation.simulator import build_rig

MASK = make_mask((6, 64, 80))


def bench(frames=8, rig=None, **camera):
    """A rig, and its raw frames: the dark, the flat and each position."""
    settings = RigSettings(**{"rig": "dmd", "hot_pixels": 0.001} | (rig or {}))
    built = build_rig(Camera(MASK, **{"black": 100} | camera), settings)
    return built, list(built.stills(600, frames))


def calibrated(frames, has_flat=True, **keys):
    dark, flat, *positions = (average(f"file {number}", stack) for number, stack in enumerate(frames))
    return Camera(
        **calibrate(Stills(dark, flat if has_flat else None, positions), **keys), bayer=keys.get("bayer")
    )


def test_the_mask_is_told_apart_from_the_sensor():
    rig, frames = bench(rig={"vignetting": 0.5, "gain_spread": 0.05})
    for stack in frames[1:]:
        stack[:, 9, 11] = 100
    camera, is_bad = calibrated(frames), rig.camera.bad_pixels.copy()
    is_bad[9, 11] = True
    assert np.array_equal(camera.bad_pixels, is_bad)
    assert (camera.black, camera.noise) == pytest.approx((100, 1.24), abs=0.05)
    assert np.std((camera.flat / rig.camera.flat)[~is_bad]) < 0.006
    assert np.abs(camera.patterns - rig.camera.patterns)[:, ~is_bad].max() < 0.035
    assert np.abs(camera.patterns - rig.camera.patterns)[:, is_bad].mean() < 0.15


@pytest.mark.parametrize("has_flat", [True, False])
def test_a_grey_card_comes_out_even_and_grey(has_flat):
    rig, frames = bench(bayer="GRBG", white_balance=(1.9, 1, 1.4), rig={"vignetting": 0.4, "hot_pixels": 0})
    camera = calibrated(frames, has_flat, bayer="GRBG")
    assert camera.white_balance == pytest.approx((1.9, 1, 1.4), rel=0.02)
    light = rig.camera.forward(np.ones((6, 64, 80, 3))) / camera.forward(np.ones((6, 64, 80)))
    card = Demosaicker(camera)(split_planes(light, "GRBG")[None])[0]
    patches = card.reshape(4, 16, 5, 16, 3).mean(axis=(1, 3))
    assert np.ptp(patches) / patches.mean() < 0.02


@pytest.mark.parametrize("flat", ["both", "one bucket", "none"])
def test_two_buckets_in_one_go(flat):
    rig, frames = bench(buckets=2, black=(100, 140), gain=(1, 0.85))
    if flat == "one bucket":
        frames[1][:, 1] = frames[0][:, 1]
    camera = calibrated(frames, flat != "none")
    assert camera.black == pytest.approx((100, 140), abs=0.1)
    assert camera.gain == pytest.approx((1, 0.85), abs=0.003)
    assert np.abs(camera.mask - rig.camera.mask).max() < 0.04


@pytest.mark.parametrize("count", [1, 8])
@pytest.mark.parametrize(("copy", "original"), [(3, 2), (7, 2)])
@pytest.mark.parametrize("rig", [{}, {"rig": "piezo", "step": 0.7, "element": 3}, {"photons": 20}])
def test_a_position_that_was_captured_twice_is_refused(rig, copy, original, count):
    frames, again = bench(count, rig)[1], bench(count + 8, rig)[1][original][8:]
    assert calibrated(frames).subframes == 6
    frames[copy] = np.uint16(100 + 0.95 * (again - 100.0))
    with pytest.raises(InputError, match=f"file {original} and file {copy} show the same position"):
        calibrated(frames)


def test_a_mask_that_never_moved_or_a_position_without_it_is_refused():
    dark, flat, position, *others = bench(24)[1]
    with pytest.raises(InputError, match="same position"):
        calibrated([dark, flat, *np.split(position, 3)])
    with pytest.raises(InputError, match="file 2: shows no pattern"):
        calibrated([dark, flat, flat, *others])


@pytest.mark.parametrize("which", [1, 4])
@pytest.mark.parametrize(
    "level",
    [4095, 3000, np.random.default_rng(0).integers(2400, 2500, (64, 80))],
    ids=["the converter's", "another", "each pixel's own"],
)
def test_saturated_frames_are_refused(level, which):
    frames = bench(rig={"hot_pixels": 0})[1]
    frames[which] = np.minimum(frames[which] * 1.3, level)
    with pytest.raises(InputError, match=f"file {which}: is saturated"):
        calibrated(frames)


def test_frames_of_8_bits_or_without_noise_are_not_taken_for_saturated():
    plain = {"rig": "ideal", "hot_pixels": 0}
    for rig in (plain | {"bits": 8, "noise": 0.0005}, plain | {"bits": 12}, plain):
        assert np.abs(calibrated(bench(rig=rig, black=10)[1]).mask - MASK).max() < 0.02


def test_the_white_level_comes_from_frames_with_too_much_light():
    dark, flat, *positions = (average("", stack) for stack in bench()[1])
    assert calibrate(Stills(dark, flat, positions, average("", np.full((2, 64, 80), 3900))))["white"] == 3900
    with pytest.raises(InputError, match="not saturated"):
        calibrate(Stills(dark, flat, positions, flat))
    with pytest.raises(InputError, match="is saturated"):
        calibrate(Stills(dark, flat, positions), white=3000)
