"""The commands as a user runs them."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import json_lines, scene_frames, subframes
from scipy.io import savemat

from subframes import Camera, Reconstructor, make_mask, psnr, read_mask, simulate
from subframes.imaging.files.video.reader import read_video


def test_help_loads_nothing_heavy():
    program = "import sys, subframes.cli.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"numpy", "pydantic", "structlog", "zmq", "torch"}
    assert "reconstruct" in subframes("--help").stdout


def test_benchmark_lists_each_provider_and_checks_it():
    lines = subframes("benchmark", "--size", "64x64", "--seconds", 0).stdout.splitlines()
    assert len(lines) == 6 and lines[3].endswith("int8, cpu") and float(lines[3].split()[3]) > 33


def test_demo(tmp_path):
    output = subframes("demo", "--size", "160x200", "--measurements", 2, cwd=tmp_path).stdout
    video = tmp_path / re.search(r"Video: +(.*)", output)[1]
    assert np.shape(list(read_video(video, colour=True))) == (16, 160, 200, 3)
    assert float(re.search(r"PSNR: +([\d.]+)", output)[1]) > 20 and "measurements/s" in output


@pytest.mark.parametrize("example", ["colour", "mono", "live", "recorder", "two-bucket"])
def test_each_starter_config_is_valid(tmp_path, example):
    subframes("init", "my camera/a.yaml", "--example", example, cwd=tmp_path)
    assert "is valid" in subframes("validate", "my camera/a.yaml", cwd=tmp_path).stdout


def test_init_keeps_what_is_there_and_its_config_runs(folder):
    mask = (folder / "mask.npy").read_bytes()
    subframes("init", "--example", "mono", cwd=folder)
    assert "already exists" in subframes("init", cwd=folder, status=2).stderr
    assert "flowchart" in subframes("graph", "subframes.yaml", "--format", "mermaid", cwd=folder).stdout
    subframes("run", "subframes.yaml", "--set", "capture.measurements=2", cwd=folder)
    assert (
        np.load(folder / "out/frames.npy").shape == (16, 32, 48)
        and (folder / "mask.npy").read_bytes() == mask
    )


def test_a_matlab_file_gives_the_same_frames_through_the_graph_and_the_command(tmp_path):
    mask, truth = make_mask((8, 64, 80)), scene_frames(24, (64, 80)).astype(np.uint8)
    variables = {"mask": mask, "meas": simulate(truth, Camera(mask))[:], "orig": truth}
    savemat(tmp_path / "a.mat", {name: np.moveaxis(value, 0, -1) for name, value in variables.items()})
    (tmp_path / "g.yaml").write_text("""
nodes:
  capture: {type: capture.file, path: a.mat}
  solve:   {type: reconstruct, input: capture}
  array:   {type: record.array, input: solve, path: graph.npy}
""")
    subframes("run", "g.yaml", cwd=tmp_path)
    subframes("reconstruct", "a.mat", "-o", "command.npy", cwd=tmp_path)
    frames = np.load(tmp_path / "command.npy")
    assert frames.dtype == np.float32 and np.array_equal(frames, np.load(tmp_path / "graph.npy"))

    # The truth is 8-bit video, so the frames get no second curve.
    subframes("reconstruct", "a.mat", "-o", "v.mkv", "--codec", "ffv1", cwd=tmp_path)
    assert np.abs(list(read_video(tmp_path / "v.mkv", colour=False)) - frames.clip(0, 255)).max() < 0.6
    assert json_lines(tmp_path / "v.mkv.jsonl")[1]["display_scale"] == 255

    solved = json.loads(subframes("evaluate", "a.mat", "--json", cwd=tmp_path).stdout)
    stored = json.loads(
        subframes("evaluate", "command.npy", "--truth", "a.mat", "--json", cwd=tmp_path).stdout
    )
    assert solved[0]["psnr"] == stored[0]["psnr"] == pytest.approx(psnr(frames, truth).mean())


def test_a_simulated_bundle_needs_no_options_to_be_read(tmp_path):
    subframes("mask", "-o", "m.mat", "--size", "96x128", "-T", 6, "--kind", "shifted", cwd=tmp_path)
    assert np.array_equal(read_mask(tmp_path / "m.mat"), make_mask((6, 96, 128), "shifted"))
    assert "binary mask" in subframes("mask", "m.mat", cwd=tmp_path).stdout
    options = ["--mask", "m.mat", "--bayer", "grbg", "--bits", 12, "--measurements", 2]
    subframes("simulate", "-o", "a.mat", *options, cwd=tmp_path)
    subframes("reconstruct", "a.mat", "-o", "a.mp4", cwd=tmp_path)
    frames = np.stack(list(read_video(tmp_path / "a.mp4", colour=True)))
    assert psnr(frames, scene_frames(12, (96, 128), colour=True, per_exposure=6)).mean() > 18

    # And that video can be filmed in turn.
    subframes("simulate", "a.mp4", "-o", "y.npy", "--truth", "x.npy", "--mask", "m.mat", cwd=tmp_path)
    camera = Camera(read_mask(tmp_path / "m.mat"))
    assert np.allclose(np.load(tmp_path / "y.npy"), simulate(np.load(tmp_path / "x.npy"), camera))
    table = subframes(
        "evaluate",
        "y.npy",
        "--truth",
        "x.npy",
        "--mask",
        "m.mat",
        "--method",
        "net",
        "--method",
        "gap-tv",
        cwd=tmp_path,
    )
    assert [line.split()[4] for line in table.stdout.splitlines()[1:]] == ["net,", "gap-tv,"]


def test_the_posterior_from_the_command_line(folder):
    camera = Camera(np.load(folder / "mask.npy"))
    np.save(folder / "y.npy", measurement := simulate(scene_frames(8), camera)[0])
    subframes(
        "reconstruct", "y.npy", "--mask", "mask.npy", "-o", "x.npy", "--posterior", "sd.npy", cwd=folder
    )
    assert np.array_equal(
        np.load(folder / "sd.npy"), Reconstructor(camera, method="bayes").with_posterior(measurement)[1]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("y.npy -o x.npy", "holds no mask"),
        (
            "y.npy --mask mask.npy -o x.npy --method byes",
            "--method: `byes` is not valid; did you mean `bayes`?",
        ),
        ("y.npy --mask mask.npy -o x.gif", "should end in .npy"),
        ("y.npy --mask mask.npy -o x.mp4 --codec ffv1", "goes into .mkv"),
        ("y.npy --mask mask.npy -o y.npy --overwrite", "also an input"),
        ("y.npy --mask mask.npy -o nan.npy", "already exists"),
        ("y.npy --mask mask.npy -o x.npy --method net --posterior sd.npy", "no posterior"),
        ("nan.npy --mask mask.npy -o x.mp4", "measurement 2 holds NaN"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(folder, arguments, message):
    np.save(folder / "y.npy", np.ones((3, 32, 48)))
    np.save(folder / "nan.npy", np.ones((3, 32, 48)) * np.array([1, 1, np.nan])[:, None, None])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    last_line = subframes("reconstruct", *arguments.split(), cwd=folder, status=2).stderr.splitlines()[-1]
    assert last_line.startswith("error: ") and message in last_line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
