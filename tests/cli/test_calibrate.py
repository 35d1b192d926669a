import subprocess

import numpy as np
import pytest
import tifffile
from helpers import COMMAND, scene_frames, subframes
from scipy.ndimage import gaussian_filter, shift

from subframes import Camera, load_camera, make_mask, psnr, reconstruct, simulate
from subframes.imaging.calibration.from_captures import correct

SIZE = (192, 192)
TRUTH = scene_frames(32, SIZE)
WIDER = make_mask((8, 224, 224))
MASK = WIDER[:, 16:-16, 16:-16]


def score(measurements, camera):
    return psnr(reconstruct(measurements, camera, method="bayes", check_mask=False), TRUTH).mean()


def test_a_shift_of_two_pixels_is_made_good(tmp_path):
    np.save(tmp_path / "y.npy", measurements := simulate(TRUTH, Camera(MASK), noise=0.01))
    np.save(tmp_path / "mask.npy", WIDER[:, 16:-16, 18:-14])
    output = subframes("calibrate", "y.npy", "--mask", "mask.npy", "-o", "rig.yaml", cwd=tmp_path).stdout
    assert "moved by 0 rows and 2 columns" in output
    assert score(measurements, load_camera(tmp_path / "rig.yaml")) > score(measurements, Camera(MASK)) - 0.5


@pytest.mark.parametrize("order", ["forward", "alternate"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda mask: mask,
        lambda mask: np.roll(mask[:, ::-1], (8, -7), (1, 2)),
        lambda mask: np.roll(mask, 3, 0).swapaxes(1, 2),
        lambda mask: mask[::-1],
        lambda mask: mask[[0, 6, 7, 1, 2, 3, 4, 5]],
    ],
    ids=["right", "flipped and shifted", "rotated and transposed", "reversed", "shuffled"],
)
def test_position_order_and_phase_come_back(spoil, order):
    camera = Camera(MASK, order=order, phase=int(order == "alternate"))
    found = correct(Camera(spoil(MASK)), simulate(TRUTH, camera, noise=0.01))[0]
    assert all(np.array_equal(found.forward(TRUTH[:8], n), camera.forward(TRUTH[:8], n)) for n in (0, 1))


def test_a_fraction_of_a_pixel():
    blurred = gaussian_filter(WIDER * 1.0, (0, 0.6, 0.6))
    seen = shift(blurred, (0, 1.3, -4.6), order=1)[:, 16:-16, 16:-16]
    found, (position, *_) = correct(
        Camera(blurred[:, 16:-16, 16:-16]), simulate(TRUTH, Camera(seen), noise=0.01)
    )
    assert np.abs(found.mask - seen)[:, 8:-8, 8:-8].max() < 0.03, position


def bench_frames(count=8):
    """Dark, flat and one capture for each subframe, from a vignetted sensor with a hot and a dead pixel."""
    rng, transmission = np.random.default_rng(0), 0.1 + 0.8 * MASK
    response = 2000 * (1 - 0.3 * np.hypot(*np.indices(SIZE) / 192 - 0.5))
    response[5, 7], dark = 0, np.full(SIZE, 100.0)
    dark[20, 30] = 900
    lights = [0, response, *(response * transmission)]
    return [
        rng.normal(dark + light, 4, (count, *SIZE)).round().astype(np.uint16) for light in lights
    ], transmission


def check_camera(path, transmission):
    camera = load_camera(path)
    assert (camera.black, camera.noise) == pytest.approx((100, 4), abs=0.15)
    assert np.argwhere(~camera.mask.any(axis=0)).tolist() == [[5, 7], [20, 30]]
    assert np.quantile(np.abs(camera.mask - transmission / 0.9), 0.999) < 0.02


def test_from_files(tmp_path):
    (dark, flat, *positions), transmission = bench_frames()
    np.save(tmp_path / "dark.npy", dark)
    np.save(tmp_path / "flat.npy", flat)
    (tmp_path / "positions").mkdir()
    for number, frames in enumerate(positions, 6):
        tifffile.imwrite(tmp_path / f"positions/{number}.tif", frames)
    command = [
        "calibrate",
        "--dark",
        "dark.npy",
        "--flat",
        "flat.npy",
        "--positions",
        "positions",
        "-o",
        "rig.yaml",
    ]
    subframes(*command, cwd=tmp_path)
    check_camera(tmp_path / "rig.yaml", transmission)
    assert "already exists" in subframes(*command, cwd=tmp_path, status=2).stderr


def test_by_grabbing(tmp_path):
    steps, transmission = bench_frames(10)
    for number, frames in enumerate(steps):
        frames.tofile(tmp_path / f"step{number}.raw")
    # Each start of this camera shows the next step.
    command = "[sh, -c, 'set -- step*.raw; mv $1 now; cat now']"
    (tmp_path / "g.yaml").write_text(
        f"camera: rig.yaml\nnodes: {{a: {{type: capture.pipe, format: uint12, command: {command}}}}}"
    )
    options = ["--grab", "g.yaml", "--size", "192x192", "--frames", "8", "-o", "rig.yaml"]
    subprocess.run([*COMMAND, "calibrate", *options], cwd=tmp_path, input="\n" * 11, text=True, check=True)
    check_camera(tmp_path / "rig.yaml", transmission)
