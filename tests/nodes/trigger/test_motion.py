import numpy as np
import pytest
from helpers import scene_frames

from subframes import Camera, make_mask, simulate
from subframes.imaging.analysis.motion import MotionDetector

SIZE = (96, 128)
CAMERA = Camera(make_mask((8, *SIZE)))
SCENE = scene_frames(1, SIZE)[0]


def film(count, moving=(), light=lambda time: 1.0, noise=0.02, camera=CAMERA):
    """A still scene, which a small square crosses during the measurements that are `moving`."""
    frames = np.stack([SCENE * light(n / 240) for n in range(8 * count)])
    for sequence in moving:
        for t in range(8):
            left = 10 + (8 * sequence + t) * 2 % 100
            frames[8 * sequence + t, 20:28, left : left + 8] = 0
    return simulate(frames, camera, white=255, noise=noise)


ROWS, COLUMNS = np.indices(SIZE)
LIGHTS = {
    "steady": lambda time: 1.0,
    "mains": lambda time: 1 + 0.8 * np.sin(2 * np.pi * 100 * time),
    "slow beat": lambda time: 1 + 0.5 * np.sin(2 * np.pi * 31 * time),
    "one lamp": lambda time: (
        1 + 0.6 * np.sin(2 * np.pi * 100 * time) * (np.hypot(ROWS - 60, COLUMNS - 90) < 30)
    ),
    "bands": lambda time: 1 + 0.4 * np.sin(2 * np.pi * 100 * time + ROWS / 9),
    "switched": lambda time: 0.3 + (time > 0.52),
}


@pytest.mark.parametrize("light", LIGHTS)
def test_motion_sets_it_off_and_light_does_not(light):
    detector = MotionDetector(CAMERA, 0.04)
    fired = {n for n, y in enumerate(film(60, [50, 51], LIGHTS[light])) if detector(y)}
    assert fired & {50, 51} and fired <= {50, 51, 52}


def test_lasting_motion_does_not_wear_off():
    assert all(list(map(MotionDetector(CAMERA, 0.04), film(300, range(10, 300))))[10:])


def test_darkness_does_not_set_it_off():
    assert not any(map(MotionDetector(CAMERA, 0.04), film(100, light=lambda time: 0.0)))


@pytest.mark.parametrize(
    ("region", "fires"), [((16, 0, 16, 128), True), ((48, 0, 48, 128), False), ((0, 120, 96, 8), False)]
)
def test_only_motion_within_the_region_counts(region, fires):
    assert any(map(MotionDetector(CAMERA, 0.04, region), film(16, [13, 14]))) == fires


def test_a_cycle_of_masks_is_not_motion():
    camera = Camera(make_mask((24, *SIZE)), order="cycle", subframes=8)
    detector = MotionDetector(camera, 0.04)
    fired = {n for n, y in enumerate(film(24, [18], camera=camera)) if detector(y, n)}
    assert 18 in fired and fired <= {18, 21}
