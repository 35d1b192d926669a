import numpy as np
import pytest
from typer.testing import CliRunner

from subframes import InputError, load_camera, make_mask, open_measurements
from subframes.cli.main import app
from subframes.imaging.files.arrays import open_frames
from subframes.imaging.files.camera_file import camera_for


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("mask.npy", make_mask((4, 24, 30)))
    return lambda line: CliRunner().invoke(app, ["simulate", *line.split()], catch_exceptions=False)


@pytest.mark.parametrize("name", ["out.npz", "out.mat"])
@pytest.mark.parametrize("buckets", [1, 2])
def test_a_bundle_brings_the_calibrated_camera(simulate, tmp_path, name, buckets):
    (tmp_path / "design.yaml").write_text(f"mask: mask.npy\nbuckets: {buckets}\n")
    rig = "--step 2 --lag 0.3 --vignetting 0.3 --hot-pixels 0.01 --drift 0,0"
    simulate(f"--camera design.yaml {rig} --measurements 2 -o {name} --save-camera rig.yaml")
    for camera in (camera_for(tmp_path / name, {}), load_camera("rig.yaml")):
        expected = camera.forward(open_frames(name)[4:], 1)
        assert camera.bad_pixels.sum() == 7
        assert np.abs(open_measurements(name, camera)[1] - expected)[..., ~camera.bad_pixels].max() < 0.01


@pytest.mark.parametrize(
    "outputs", ["-o mask.npy", "-o y.npy --truth mask.npy", "-o y.npy --save-camera a.yaml"]
)
def test_no_output_replaces_an_input(simulate, tmp_path, outputs):
    (tmp_path / "a.yaml").write_text("mask: mask.npy\n")
    with pytest.raises(InputError, match="also an input"):
        simulate(f"--camera a.yaml {outputs} --overwrite")
