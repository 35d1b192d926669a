"""`subframes reconstruct` within the test's process: its outputs, its refusals, and work done in chunks."""

import shutil
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from helpers import json_lines, scene_frames
from recorded import EPOCH, measurement, record

import subframes
from subframes import Camera, InputError, make_mask, open_frames, open_measurements, psnr, read_mask, simulate
from subframes.cli.common.cluster import Cluster
from subframes.cli.main import app
from subframes.imaging.batch.cluster.worker import ClusterWorker
from subframes.imaging.isp.srgb import srgb_to_linear

QUICK = ("--method", "gap-tv", "--steps", "3", "--threads", "1")
CLUSTER = ("--scheduler", "tcp://127.0.0.1:1")
CAMERAS = (
    Camera(make_mask((8, 24, 32)), fps=10),
    Camera(make_mask((8, 24, 32), seed=1), fps=10, exposure=0.04),
)
TRUTH = scene_frames(8, (24, 32))


def reconstruct(*arguments):
    app(["reconstruct", *QUICK, *map(str, arguments)], standalone_mode=False)


@pytest.fixture(autouse=True)
def _chunks_are_solved_here(tmp_path, monkeypatch):
    """This stands in for Dask alone, which tests/cli/test_cluster.py runs for real."""

    def execute(self, job, chunks):
        worker = ClusterWorker(job)
        for pending, chunk in chunks:
            solved = worker.solve(chunk)
            yield (
                pending,
                worker.render(solved, pending.displays(pending.needs_samples and worker.sample(solved))),
            )

    monkeypatch.setattr(Cluster, "execute", execute)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    """Two runs of nine measurements, a minute apart, with different masks and exposures."""
    path = tmp_path_factory.mktemp("recording") / "raw"
    for number, camera in enumerate(CAMERAS):
        counts = np.uint16(simulate(TRUTH, camera)[0])
        entries = [measurement(n, start=60 * number)._replace(data=counts) for n in range(9)]
        record(path, entries, run=f"run {number}", camera=camera)
    return path


def test_a_recording_decodes_across_a_change_of_camera_with_true_times(raw):
    reconstruct(raw, "-o", "x.h5")
    with h5py.File("x.h5") as file:
        frames, time, unix_time = (file[name][:] for name in ("frames", "time", "unix_time"))
    for part, camera in zip(np.split(frames, 2), CAMERAS, strict=True):
        counts = np.uint16(simulate(np.tile(TRUTH, (9, 1, 1)), camera))
        assert np.allclose(part, subframes.reconstruct(counts, camera, method="gap-tv", steps=3), atol=1e-3)
    runs = [
        start + np.add.outer(np.arange(9) / 10, np.arange(8) * step)
        for start, step in ((0, 0.0125), (60, 0.005))
    ]
    assert np.allclose(time, np.ravel(runs)) and np.allclose(unix_time - EPOCH, time, atol=1e-6)
    assert [x["sequence"] for x in json_lines("x.h5.jsonl")[1:] if "camera" in x] == [9]


def test_the_api_opens_a_recording(raw):
    assert np.array_equal(read_mask(raw), CAMERAS[0].mask)
    late = open_measurements(raw, start=30)
    assert late.shape == (9, 24, 32) and np.array_equal(late[-1], np.uint16(simulate(TRUTH, CAMERAS[1])[0]))
    with pytest.raises(InputError, match="is a raw recording"):
        open_frames(raw)


@pytest.mark.parametrize(
    "output", ["x.npy", "x.tif", "x.h5", "x.mat", "x/", "x.mp4 --show-time", "x.mkv --codec ffv1 --show-time"]
)
def test_chunks_give_what_one_process_does_in_every_format(raw, output):
    name, *options = output.split()
    reconstruct(raw, "-o", f"one/{name}", *options)
    reconstruct(raw, "-o", f"many/{name}", *options, *CLUSTER)
    assert np.array_equal(open_frames(f"one/{name}"), open_frames(f"many/{name}"))
    assert json_lines(f"{Path('one', name)}.jsonl") == json_lines(f"{Path('many', name)}.jsonl")
    assert len(list(Path("many").iterdir())) == 2


def test_an_rgb_measurement_gives_colour_in_each_kind_of_output():
    np.save("m.npy", mask := CAMERAS[0].mask)
    np.save("y.npy", np.einsum("thw,thw,c->hwc", mask, TRUTH, [1, 0.5, 0.25]))
    for output in ("x.npy", "x.tif", "x.mkv --codec ffv1"):
        reconstruct("y.npy", "--mask", "m.npy", "-o", *output.split())
    frames, scale = np.load("x.npy"), json_lines("x.mkv.jsonl")[1]["display_scale"]
    assert frames.shape == (8, 24, 32, 3) and np.allclose(frames[..., 0], 4 * frames[..., 2], atol=0.01)
    for values in (open_frames("x.tif")[:], scale * srgb_to_linear(open_frames("x.mkv")[:] / 65535)):
        assert np.abs(values - frames.clip(0)).max() < 0.02


@pytest.mark.parametrize(
    "output", ["y.npy", "link.npy", "m.npy", "x.npy --posterior m.npy", "x.npy --posterior ./x.npy"]
)
def test_overwrite_spares_the_input_and_the_camera_files_mask(output):
    np.save("m.npy", CAMERAS[0].mask)
    np.save("y.npy", simulate(TRUTH, CAMERAS[0]))
    Path("link.npy").hardlink_to("y.npy")
    Path("rig.yaml").write_text("mask: m.npy")
    Path("graph.yaml").write_text("camera: rig.yaml\nnodes: {}")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(InputError, match=r"is also an input|of its own"):
        reconstruct("y.npy", "--camera", "graph.yaml", "--overwrite", "-o", *output.split())
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("output", ["in/", "in/00000001.tif", "in/new.tif"])
def test_no_output_lands_among_the_input_images(raw, output):
    reconstruct(raw, "-o", "in/", "--end", 0.05)
    np.save("m.npy", CAMERAS[0].mask)
    with pytest.raises(InputError, match="input"):
        reconstruct("in", "--mask", "m.npy", "--overwrite", "-o", output)


@pytest.mark.parametrize(
    ("output", "repeated"), [("a.mp4 --scale auto", 40), ("b.mkv --codec ffv1", 160), ("c.npy", 40)]
)
def test_what_the_first_release_left_unfinished_is_finished(tmp_path, monkeypatch, output, repeated):
    """That release simulated the scene too. Its FFV1 had 8 bits, so that video starts again."""
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    (name, *options), solved, solve = output.split(), [], ClusterWorker.solve
    if name == "a.mp4" and json_lines(f"{name}.resume")[0]["settings"]["PyAV"] != av.__version__:
        repeated = 160  # Another encoder's packets cannot follow the first ones.
    monkeypatch.setattr(ClusterWorker, "solve", lambda self, x: solved.extend(x.items) or solve(self, x))
    command = ("scene.npz", "--steps", 2, "--no-check-mask", *options, "-o")
    with pytest.raises(InputError, match="differs from this one in: steps"):
        reconstruct(*command, name, *CLUSTER, "--steps", 5)
    reconstruct(*command, name, *CLUSTER)
    reconstruct(*command, f"new-{name}")

    def linear(path):
        """The two releases choose different display scales, which the sidecar undoes."""
        values, scales = (
            open_frames(path)[:],
            [x.get("display_scale") for x in json_lines(f"{path}.jsonl")[1:]],
        )
        if path.endswith(".mp4"):
            return srgb_to_linear(values / 255) * np.repeat(scales, 8)[:, None, None]
        return values.astype(float)

    frames, new = linear(name), linear(f"new-{name}")
    assert 8 * len(solved) == repeated and psnr(frames, new, new.max()).min() > 25
    assert [x["first_frame"] for x in json_lines(f"{name}.jsonl")[1:]] == list(range(0, 160, 8))
    assert not list(tmp_path.glob(f"{name[0]}.*partial*")) and not Path(f"{name}.resume").exists()
