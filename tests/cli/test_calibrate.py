from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from helpers import run_nodes, scene_frames
from PIL import Image
from typer.testing import CliRunner

from subframes import Camera, InputError, RunError, load_camera, make_mask, psnr, reconstruct, simulate
from subframes.cli.main import app

MASK = make_mask((8, 96, 112))
STILLS = "--dark stills/dark.npy --flat stills/flat.npy"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("mask.npy", MASK)

    def invoke(line, *words, typed=None):
        result = CliRunner().invoke(app, [*line.split(), *words], input=typed, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return invoke


def film(run, options=""):
    files = "-o y.npy --truth truth.npy --save-camera true.yaml --save-stills stills"
    run(f"simulate {options or '--mask mask.npy --rig dmd'} --measurements 4 {files}")
    return load_camera("true.yaml")


def loss(camera):
    """Against the perfect calibration, in dB, after one overall gain."""
    truth, scores = np.load("truth.npy")[:16], []
    for each in (load_camera("true.yaml"), camera):
        frames = reconstruct(np.load("y.npy")[:2], each, method="bayes", track=False)
        scores.append(psnr(frames * truth.mean() / frames.mean(), truth).mean())
    return scores[0] - scores[1]


def test_a_piezo_from_still_frames_and_captures(run):
    film(run, "--mask mask.npy --rig piezo --lag 0.3 --bayer RGGB")
    stated = "--bayer RGGB --order alternate --colour-matrix 1,0,0;0,1,0;0,0,1"
    said = run(f"calibrate y.npy {STILLS} --positions stills/positions {stated} -o rig.yaml")
    camera = load_camera("rig.yaml")
    assert "Lag:      0.3" in said or "Lag:      0.29" in said
    assert camera.colour_matrix[1] == (0, 1, 0) and loss(camera) < 0.3


def test_a_modulators_bitmaps_of_another_size(run):
    film(run)
    np.save("larger.npy", np.pad(MASK, ((0, 0), (0, 20), (40, 10)), "wrap"))
    run("mask larger.npy -o patterns/ --format bmp")
    assert "elements of 2.00" in run(f"calibrate y.npy {STILLS} --mask patterns -o rig.yaml")
    assert loss(load_camera("rig.yaml")) < 0.3
    run("calibrate y.npy --mask patterns -o bare.yaml")
    assert np.abs(load_camera("bare.yaml").patterns - load_camera("rig.yaml").patterns).mean() < 0.01


def test_crop_mirror_and_the_sensors_own_arrays_survive_a_correction(run):
    np.save("flat.npy", flat := np.linspace(0.7, 1, MASK[0].size, dtype="f4").reshape(96, 112))
    np.save("bad.npy", bad := np.eye(96, 112))
    np.save("moved.npy", np.roll(MASK, 2, 2))
    keys = {"bayer": "GRBG", "crop": [3, 4, 80, 90], "mirror": "horizontal"}
    camera = Camera(MASK, bad, flat=flat, **keys)
    np.save("y.npy", simulate(scene_frames(16, camera.size, colour=True), camera))
    Path("old.yaml").write_text(
        yaml.safe_dump(keys | {"mask": "moved.npy", "flat": "flat.npy", "bad_pixels": "bad.npy"})
    )
    assert "moved by 0 rows and 2 columns" in run("calibrate y.npy --camera old.yaml -o rig.yaml")
    found = load_camera("rig.yaml")
    assert (found.readout, found.bayer) == (camera.readout, camera.bayer)
    assert np.array_equal(found.flat, camera.flat) and np.array_equal(
        found.mask[..., 2:], camera.mask[..., 2:]
    )


def test_a_range_of_a_recording(run, tmp_path):
    moving = {"drift": [0, 3], "drift_start": 4, "drift_over": 1}
    nodes = {
        "capture": {"type": "capture.simulate", "measurements": 7, "bits": 12, **moving},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw"},
    }
    run_nodes(tmp_path, nodes, black=7)
    assert "moved by 0 rows and 3 columns" in run("calibrate raw --start 0.15 -o late.yaml")
    np.save("transposed.npy", MASK.swapaxes(1, 2))
    said = run("calibrate raw --end 0.02 --mask transposed.npy -o early.yaml")
    assert "it was transposed; moved by 0 rows and 0 columns" in said and load_camera("early.yaml").black == 7


@pytest.mark.parametrize("layout", ["", "--bucket-layout side-by-side"])
def test_two_buckets_from_stacks(run, layout):
    Path("two.yaml").write_text("mask: mask.npy\nbuckets: 2\ngain: [1, 0.8]\nblack: [50, 60]\n")
    true = film(run, "--camera two.yaml --rig dmd")
    stills = np.array(
        [np.load(path) for path in [Path("stills/dark.npy"), *sorted(Path("stills/positions").iterdir())]]
    )
    stills = np.concatenate([stills[:, :, 0], stills[:, :, 1]], axis=-1) if layout else stills
    np.save("dark.npy", stills[0])
    tifffile.imwrite("positions.tif", stills[1:].mean(axis=1, dtype="f4"), photometric="minisblack")
    run(f"calibrate --dark dark.npy --positions positions.tif {layout} -o rig.yaml")
    camera = load_camera("rig.yaml")
    assert camera.gain == pytest.approx((1, 0.8), abs=0.003) and np.abs(camera.mask - true.mask).max() < 0.03


@pytest.mark.parametrize("is_stepped", [False, True])
def test_by_grabbing(run, is_stepped):
    true = film(run, "--mask mask.npy -T 3 --rig dmd")
    for number, name in enumerate(["dark", "flat", "positions/00", "positions/01", "positions/02"], -2):
        np.load(f"stills/{name}.npy").tofile(f"{number} of it" if is_stepped else f"step{number + 2}.raw")
    # Without a command to step it, each start of this camera shows the next still.
    command = "[cat, now]" if is_stepped else "[sh, -c, 'set -- step*.raw; mv $1 now; cat now']"
    Path("g.yaml").write_text(
        f"camera: rig.yaml\nnodes: {{a: {{type: capture.pipe, format: uint12, command: {command}}}}}"
    )
    line = "calibrate --grab g.yaml --size 96x112 -T 3 --frames 8 -o rig.yaml"
    if is_stepped:
        with pytest.raises(RunError, match="--step failed at position 0"):
            run(f"{line} {STILLS} --step false")
        run(f"{line} {STILLS} --step", "cp '{position} of it' now")
    else:
        run(line, typed="\n" * 6)
    assert np.abs(load_camera("rig.yaml").mask - true.mask).mean() < 0.008


@pytest.mark.parametrize(
    "line",
    [
        "calibrate y.npy --camera true.yaml -o true.yaml",
        "calibrate y.npy --mask true.mask.npy -o true.yaml",
        "calibrate y.npy --camera other.yaml -o true.yaml",
        "calibrate --dark stills/dark.npy --positions true.mask.npy -o true.yaml",
        "calibrate --grab true.yaml --size 9x9 -o true.yaml",
        "mask true.mask.npy -o true.mask.npy",
    ],
)
def test_no_output_replaces_an_input(run, line):
    for name in ("true", "other"):
        Path(f"{name}.yaml").write_text("mask: true.mask.npy\n")
    np.save("true.mask.npy", MASK)
    with pytest.raises(InputError, match="input"):
        run(f"{line} --overwrite")
    assert np.array_equal(load_camera("true.yaml").mask, MASK)


@pytest.mark.parametrize("output", ["sheet.bmp", "sheet.png", "each/ --format bmp", "each/"])
def test_masks_as_1_bit_images(run, output):
    run(f"mask --size 30x44 -T 4 --kind shifted --element 2 --axis columns --step 3 -o {output}")
    name = Path(output.split()[0])
    images = [Image.open(path) for path in (sorted(name.iterdir()) if name.is_dir() else [name])]
    assert {(image.mode, image.format) for image in images} == {("1", "BMP" if "bmp" in output else "PNG")}
    expected = make_mask((4, 30, 44), "shifted", element=2, axis="columns", step=3)
    Path("rig.yaml").write_text(f"mask: {name}\nsubframes: 4\n")
    assert np.array_equal(load_camera("rig.yaml").mask, expected)


def test_a_shorter_mask_does_not_leave_old_patterns_in_its_folder(run):
    run("mask --size 8x8 -T 6 -o each/")
    with pytest.raises(InputError, match="holds other images"):
        run("mask --size 8x8 -T 4 -o each/ --overwrite")
