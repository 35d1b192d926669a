from functools import cache

import numpy as np
import pytest
from helpers import scene_frames
from scipy.ndimage import gaussian_filter

from subframes import Camera, make_mask, simulate
from subframes.imaging.tracking.monitor import MaskMonitor
from subframes.imaging.tracking.planes import planes_of
from subframes.imaging.tracking.tracker import Tracker

SIZE = (96, 96)
ROWS, COLUMNS = np.indices(SIZE)
MASKS = {
    "independent": make_mask((8, *SIZE)),
    "shifted": make_mask((8, *SIZE), "shifted"),
    "grey": 0.1 + 0.8 * gaussian_filter(make_mask((8, *SIZE), "shifted") * 1.0, (0, 0.7, 0.7)),
    "even": make_mask((8, *SIZE), "tiled"),
    "one-hot": np.uint8(np.arange(8)[:, None, None] == (ROWS % 2 * 4 + COLUMNS % 4)),
    "small tile": np.tile(make_mask((8, 4, 4)), (1, 24, 24)),
    "coarse": gaussian_filter(np.kron(make_mask((8, 12, 12)), np.ones((8, 8))), (0, 1, 1)),
}
TEXTURED = ["independent", "shifted", "grey"]


@cache
def frames(count=8):
    return scene_frames(count, SIZE)


def states(measurements, camera, **options):
    tracker = Tracker(camera, **options)
    return [tracker.update(planes_of(x, camera), n) for n, x in enumerate(measurements)]


def fault(measurement, camera, **options):
    return states([measurement], camera, **options)[0].fault or "no fault"


@pytest.mark.parametrize("kind", TEXTURED)
@pytest.mark.parametrize("bayer", [None, "GRBG"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda mask: mask[..., ::-1], "mirrored left to right;"),
        (lambda mask: mask.swapaxes(1, 2), "transposed;"),
        (lambda mask: 1 - mask, "inverted"),
        (lambda mask: np.roll(mask, (40, 45), (1, 2)), "another camera's"),
    ],
)
def test_a_wrong_mask_is_named(kind, bayer, spoil, cause):
    measurement = simulate(frames(), Camera(MASKS[kind]), noise=0.02)[0]
    assert cause in fault(measurement, Camera(spoil(MASKS[kind]), bayer=bayer))


@pytest.mark.parametrize("kind", TEXTURED)
def test_a_shift_is_a_fault_only_if_it_is_not_followed(kind):
    measurement = simulate(frames(), Camera(MASKS[kind]), noise=0.02)[0]
    camera = Camera(np.roll(MASKS[kind], (2, -3), (1, 2)))
    assert "shifted by -2" in fault(measurement, camera, follow=False)
    (state,) = states([measurement], camera)
    assert state.mask == "fits" and state.pose.shift == pytest.approx((-2, 3), abs=0.06)


@pytest.mark.parametrize("kind", TEXTURED)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: x.byteswap(), "bytes seem to be swapped"),
        (lambda x: x.astype(np.uint8), "wrapped round"),
        (lambda x: (x * (340.0 / x.max())).astype(int).astype(np.uint8), "wrapped round at 256"),
        (lambda x: np.pad(x, ((0, 0), (0, 32))).ravel()[: x.size].reshape(SIZE), "32 pixels longer"),
        (lambda x: np.random.default_rng(0).integers(0, 4096, SIZE, np.uint16), "pure noise"),
        (lambda x: np.random.default_rng(0).random(SIZE), "pure noise"),
        (lambda x: frames()[0], "ordinary frames"),
    ],
)
def test_nonsense_is_named(kind, spoil, cause):
    camera = Camera(MASKS[kind])
    measurement = spoil(simulate(frames(), camera)[0].astype(np.uint16))
    assert cause in fault(measurement, camera)
    assert states([measurement], camera, check=False)[0].fault is None


@pytest.mark.parametrize("kind", ["independent", "grey", "even"])
def test_frames_that_were_coded_but_not_summed(kind):
    assert "just one of the mask's" in states((frames() * MASKS[kind])[:2], Camera(MASKS[kind]))[1].fault


@pytest.mark.parametrize(("length", "used", "needs"), [(50, 8, 1), (10, 8, 1), (8, 4, 2)])
def test_a_mask_that_is_longer_than_the_exposure(length, used, needs):
    mask = make_mask((length, *SIZE))
    measurements = simulate(frames(16)[: 2 * used], Camera(mask[:used]), noise=0.01)
    assert f"-T {used})" in states(measurements, Camera(mask))[needs - 1].fault
    assert [x.mask for x in states(measurements, Camera(mask, subframes=used))] == ["fits"] * 2


def test_a_cycle_that_is_not_stated():
    mask = make_mask((8, *SIZE))
    measurements = simulate(frames(), Camera(mask, subframes=4, order="cycle"))
    assert "order: cycle" in states(measurements, Camera(mask))[1].fault


@pytest.mark.parametrize("kind", MASKS)
def test_no_false_alarm_and_no_false_drift(kind):
    camera, rng = Camera(MASKS[kind]), np.random.default_rng(0)
    light, noise, time = simulate(frames(), camera)[0], rng.normal(size=SIZE), np.arange(8)[:, None, None]
    scenes = {
        "a flash": frames() * (time < 2),
        "a lamp that comes on": frames() * (time > 4),
        "flicker": frames() * (1 + 0.5 * np.sin(2.6 * time)),
        "fine texture": 255 * rng.random((8, *SIZE)) ** 4,
        "a checkerboard": frames() * ((ROWS + COLUMNS) % 2),
        "a small ball": 255 * np.clip(4.5 - np.hypot(ROWS - 50, COLUMNS - 10 - 2.5 * time), 0, 1),
    }
    measurements = {name: simulate(scene, camera)[0] for name, scene in scenes.items()} | {
        "lit": light,
        "black": 0 * light,
        "dark": 3 * noise,
        "dark, clipped": noise.clip(0).round(),
        "dark, with an unstated black level": 10 + 3 * noise,
        "dark, with column noise": np.uint16(200 + 8 * noise + rng.normal(0, 3, SIZE[1])),
        "dim": light / 100 + 3 * noise,
        "dim, with an unstated black level": light / 50 + 64 + 3 * noise,
        "a few photons": rng.poisson(light / 500),
        "flat": simulate(np.full_like(frames(), 100), camera, noise=0.02)[0],
        "constant": np.full(SIZE, 255),
        "burnt out": np.minimum(light, 150),
        "eight bits, filled": np.uint8(light * (255 / light.max())),
        "eight bits at the top of 16": np.uint16(light * (255 / light.max())) * 256,
        "huge": light * 1e30,
        "NaN": np.full(SIZE, np.nan),
    }
    found = {name: states([x], camera)[0] for name, x in measurements.items()}
    assert not {name: state for name, state in found.items() if state.fault or state.pose.is_moved}


@pytest.mark.parametrize("size", [(1, 1), (7, 300), (16, 16), (24, 32), (33, 47)])
def test_tiny_frames_raise_no_alarm(size):
    camera = Camera(make_mask((8, *size)) if min(size) > 1 else np.ones((8, 2, 2)), order="alternate")
    found = states(simulate(scene_frames(24, camera.size), camera, noise=0.02), camera)
    assert [(x.fault, x.pose.is_moved, x.position) for x in found] == [(None, False, n) for n in (0, 1, 0)]


def test_it_looks_where_the_light_is_and_says_when_it_cannot_tell():
    camera, rng = Camera(make_mask((8, 400, 600))), np.random.default_rng(0)
    scene, noise = np.zeros((8, *camera.size), np.float32), rng.normal(0, 2, camera.size)
    scene[:, 330:378, 20:68] = frames()[:, 24:72, 24:72]
    lit = camera.forward(scene) + noise
    assert MaskMonitor(camera).health(lit).verdict == "fits"
    foreign = MaskMonitor(Camera(make_mask((8, 400, 600), seed=1)))
    assert foreign.health(noise).verdict == "unknown" and "too dark" in foreign.health(noise).cause
    # The dark does not clear a mask that has been found wrong.
    assert [foreign.health(x).verdict for x in (lit, noise)] == ["wrong", "wrong"]


def test_a_fault_is_seen_at_once_and_ends_when_the_data_are_right_again():
    camera = Camera(MASKS["independent"])
    good = simulate(frames(), camera, noise=0.02)[0]
    found = states([good] * 6 + [good[::-1]] * 2 + [good] * 5, camera)
    assert [x.mask for x in found[:8]] == ["fits"] * 6 + ["wrong"] * 2 and found[8:] == found[:5]
