import numpy as np
import pytest

from subframes import InputError
from subframes.nodes.loader import load_graph
from subframes.pipeline.graph import draw

CONFIG = """\
camera:
  mask: mask.npy
  bayer: RGGB
nodes:
  capture:     {type: capture.file, path: y.npy}
  split:       {type: bayer_split, input: capture}
  reconstruct: {type: reconstruct, input: split, method: auto}
  demosaic:    {type: demosaic, input: reconstruct}
  video:       {type: record.video, input: demosaic, directory: out}
"""


def load(folder, old="", new="", overrides=()):
    assert old in CONFIG
    np.save(folder / "y.npy", np.zeros((3, 32, 48)))
    np.save(folder / "small.npy", np.ones((8, 16, 16)))
    (folder / "g.yaml").write_text(CONFIG.replace(old, new))
    return load_graph(folder / "g.yaml", overrides)


MISTAKES = [
    ("method:", "metod:", "g.yaml:7:50: nodes.reconstruct.metod: unknown key; did you mean `method`?"),
    ("input: split", "inptu: split", "did you mean `input`?"),
    ("path:", "pth:", "did you mean `path`?"),
    ("nodes:", "node:", "g.yaml:4:1: node: unknown key; did you mean `nodes`?"),
    ("bayer:", "baye:", "g.yaml:3:3: camera.baye: unknown key; did you mean `bayer`?"),
    ("RGGB", "RGBG", "camera.bayer: `RGBG` is not valid; did you mean"),
    ("bayer: RGGB", "fps: fast", "camera.fps: should be a valid number"),
    ("method: auto", "method: gaptv", "did you mean `gap-tv`?"),
    (
        "type: demosaic",
        "type: demosaik",
        "g.yaml:8:17: nodes.demosaic.type: unknown type `demosaik`; did you mean",
    ),
    ("input: split", "input: splt", "there is no node `splt`; did you mean `split`?"),
    ("input: capture", "input: demosaic", "makes a cycle"),
    ("input: reconstruct", "input: reconstruct.posterio", "did you mean `posterior`?"),
    (", input: capture", "", "nodes.split.input: is required"),
    ("y.npy", "z.npy", "g.yaml:5:37: nodes.capture.path:"),
    ("y.npy", "yy.npy", "no such file; did you mean `y.npy`?"),
    ("mask.npy", "maks.npy", "g.yaml:2:3: camera.mask:"),
    ("mask.npy", "small.npy", "is 32x48, but the mask is for 16x16"),
    ("  mask: mask.npy\n", "", "holds no mask"),
    ("input: split", "input: capture", "put a `bayer_split` node before"),
    ("input: demosaic", "input: reconstruct", "put `demosaic` before"),
    ("  bayer: RGGB\n", "", "the camera is monochrome"),
    ("method: auto", "model: best.onnx", "nodes.reconstruct.model:"),
    ("method: auto", "queue: {sise: 3}", "nodes.reconstruct.queue.sise: unknown key; did you mean `size`?"),
    ("method: auto", "queue: 3", "should be a mapping"),
    ("directory: out", "directory: y.npy", "`capture` uses"),
    ("directory: out", "directory: mask.npy/x", "is a file"),
    ("type: demosaic", "type: 'nowhere:Thing'", "no module `nowhere`"),
    ("type: demosaic", "type: 'probes:Ad'", "did you mean `Add`?"),
    ("type: demosaic", "type: 'probes:Incomplete'", "needs a `process` method"),
    ("type: demosaic", "type: 'os:system'", "no subclass of Node"),
    (
        "type: capture.file, path: y.npy",
        "type: 'probes:Counter', shape: [1000000, 1000000]",
        "split.input: takes",
    ),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES)
def test_a_mistake_is_reported_with_its_place_and_cure(folder, old, new, message):
    with pytest.raises(InputError) as caught:
        load(folder, old, new)
    assert message in str(caught.value) and "\n" not in str(caught.value)


def test_checking_writes_nothing(folder):
    load(folder)
    assert not (folder / "out").exists()


def test_overrides(folder):
    graph = load(
        folder,
        overrides=[
            "reconstruct.method=gap-tv",
            "camera.fps=60",
            "video.queue.size=2",
            "video.directory=a #1",
        ],
    )
    assert graph.nodes["reconstruct"].settings["method"] == "gap-tv"
    assert graph.nodes["video"].settings["directory"] == "a #1"
    assert graph.spec(graph.links[-1]).meta["camera"]["fps"] == 60 and graph.links[-1].size == 2
    for override, message in [
        ("vido.fps=3", "did you mean `video`"),
        ("video.fp=3", "--set video.fp=3: "),
        ("x", "node.key"),
    ]:
        with pytest.raises(InputError, match=message):
            load(folder, overrides=[override])


def test_the_camera_may_be_a_file_whose_paths_start_at_its_own_folder(folder):
    (folder / "rig").mkdir()
    (folder / "rig/camera.yaml").write_text("mask: ../mask.npy\nbayer: bggr\nfps: 10")
    graph = load(
        folder, "camera:\n  mask: mask.npy\n  bayer: RGGB", "camera: rig/camera.yaml", ["camera.fps=5"]
    )
    camera = graph.spec(graph.links[0]).meta["camera"]
    assert (camera["bayer"], camera["fps"]) == ("BGGR", 5)


def test_only_a_live_source_makes_queues_drop(folder):
    assert {link.policy for link in load(folder).links} == {"block"}
    live = load(folder, overrides=["capture.realtime=true"])
    assert [link.consumer for link in live.links if link.policy == "drop_oldest"] == ["split", "reconstruct"]


def test_a_graph_that_cannot_fit_in_memory_is_refused(folder):
    nodes = (
        "nodes: {a: {type: 'probes:Counter', shape: [1000000, 1000000]}, b: {type: 'probes:Add', input: a}}"
    )
    with pytest.raises(InputError, match=r"nodes.b.queue.size: the queues need \d+"):
        load(folder, CONFIG, nodes)


def test_demosaic_gives_what_its_consumers_need(folder):
    def dtype(overrides):
        return load(folder, overrides=overrides).nodes["demosaic"].context.outputs["main"].dtype

    assert dtype([]) == "uint8"
    assert dtype(["nodes.array={type: record.array, input: demosaic, path: a.npy}"]) == "float32"


def test_drawings(folder):
    graph = load(folder)
    assert "└─ split (bayer_split)  <- measurements 32x48 float64, queue 4 block" in draw.as_text(graph)
    assert draw.as_mermaid(graph).count("-->") == draw.as_dot(graph).count("->") == 4
