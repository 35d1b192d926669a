"""`record.array` in a graph: the formats that it shares with `subframes reconstruct`, and what it spares."""

import numpy as np
import pytest
from helpers import json_lines, run_nodes, scene_frames, write_config

from subframes import Camera, InputError, open_frames, reconstruct
from subframes.nodes.loader import load_graph

SOURCE = {"capture": {"type": "capture.file", "path": "y.npy"}}


@pytest.fixture(autouse=True)
def _measurements(folder):
    np.save(folder / "y.npy", np.random.default_rng(0).random((3, 32, 48), "f4"))


def recorder(path, **keys):
    return {"type": "record.array", "input": "capture", "path": path, **keys}


def test_a_stack_and_a_folder_of_images(folder):
    run_nodes(folder, SOURCE | {"stack": recorder("a.h5"), "images": recorder("take.1/")})
    assert np.array_equal(open_frames(folder / "a.h5"), values := np.load(folder / "y.npy"))
    assert np.abs(open_frames(folder / "take.1")[:] - values).max() < 2**-14
    assert [x["file_seconds"] for x in json_lines(folder / "take.1.jsonl")[1:]] == pytest.approx(
        [0, 1 / 30, 2 / 30]
    )


@pytest.mark.parametrize(("path", "message"), [("mask.npy", "also an input"), ("a.mp4", "should end in")])
def test_a_wrong_path_is_refused_before_the_graph_starts(folder, path, message):
    with pytest.raises(InputError, match=message):
        load_graph(write_config(folder, SOURCE | {"array": recorder(path, overwrite=True)}))


def test_rgb_measurements_decode_in_a_graph_as_they_do_in_python(folder):
    camera, solver = Camera(np.load(folder / "mask.npy")), {"method": "gap-tv", "steps": 3}
    counts = np.einsum("thw,thwc->hwc", camera.mask, scene_frames(8, colour=True))[None]
    np.save(folder / "y.npy", counts)
    solve = {"type": "reconstruct", "input": "capture", **solver}
    run_nodes(folder, SOURCE | {"solve": solve, "array": recorder("x.npy", input="solve")})
    frames = np.load(folder / "x.npy")
    assert frames.shape == (8, 32, 48, 3) and np.allclose(
        frames, reconstruct(counts, camera, **solver), atol=1e-3
    )
