import numpy as np
import pytest
from helpers import json_lines, run_nodes, scene_frames

from subframes import Camera, InputError, Reconstructor, make_mask, psnr, reconstruct, simulate
from subframes.imaging.files.video.reader import read_video
from subframes.nodes import specs
from subframes.nodes.reconstruct import Reconstruct
from subframes.pipeline.node import Context

FILE = {"capture": {"type": "capture.file", "path": "y.npy"}}
COLOUR = {
    "split": {"type": "bayer_split", "input": "capture"},
    "reconstruct": {"type": "reconstruct", "input": "split"},
    "demosaic": {"type": "demosaic", "input": "reconstruct"},
}


def array(source, name="array"):
    return {name: {"type": "record.array", "input": source, "path": f"{name}.npy"}}


def video(source, **settings):
    return {"video": {"type": "record.video", "input": source, "directory": "video", **settings}}


def film(folder, count, size=(32, 48), **settings):
    np.save(folder / "mask.npy", make_mask((8, *size)))
    camera = Camera(np.load(folder / "mask.npy"), **settings)
    measurements = simulate(scene_frames(8 * count, size, colour=bool(camera.bayer)), camera)
    np.save(folder / "y.npy", measurements)
    return camera, measurements


@pytest.mark.parametrize("method", ["auto", "bayes"])
def test_changing_the_method_is_all_that_a_swap_takes(folder, method):
    settings = {"order": "alternate", "phase": 1, "black": 16}
    camera, measurements = film(folder, 3, **settings)
    solve = {"solve": {"type": "reconstruct", "input": "capture", "method": method}}
    run_nodes(folder, FILE | solve | array("solve"), **settings)
    assert np.array_equal(np.load(folder / "array.npy"), reconstruct(measurements, camera, method=method))
    lines = json_lines(folder / "array.npy.jsonl")[1:]
    assert [(line["first_frame"], line["method"].split(",")[0]) for line in lines] == [
        (first, method.replace("auto", "net")) for first in (0, 8, 16)
    ]


def test_8_bit_frames_from_the_solver_make_the_same_video(folder, monkeypatch):
    monkeypatch.setattr(specs, "PART_BYTES", 2 * 4 * 32 * 48)
    film(folder, 2, order="alternate")
    nodes = dict(FILE)
    for output in ("linear", "display"):
        nodes[output] = {"type": "reconstruct", "input": "capture", "precision": "fp16", "output": output}
        nodes[f"{output}_video"] = video(output, codec="ffv1", directory=output)["video"]
    run_nodes(folder, nodes, order="alternate")
    paths = [next((folder / output).glob("*.mkv")) for output in ("linear", "display")]
    linear, display = (np.stack(list(read_video(path, colour=False))).astype(int) for path in paths)
    assert len(linear) == 16 and np.abs(linear - display).max() <= 1
    linear, display = (json_lines(f"{path}.jsonl")[1]["display_scale"] for path in paths)
    assert display == pytest.approx(linear, rel=1e-4)


@pytest.mark.parametrize(
    ("gpu", "settings", "camera", "kind"),
    [
        ("Orin", {}, {}, specs.DISPLAY_SUBFRAMES),
        (None, {}, {}, specs.SUBFRAMES),
        ("Orin", {"method": "bayes"}, {}, specs.SUBFRAMES),
        ("Orin", {"output": "linear"}, {}, specs.SUBFRAMES),
        ("Orin", {}, {"bayer": "RGGB"}, specs.SUBFRAME_PLANES),
    ],
)
def test_a_gpu_gives_8_bit_frames_if_only_grey_video_is_wanted(monkeypatch, gpu, settings, camera, kind):
    monkeypatch.setattr("subframes.nodes.reconstruct.first_gpu_name", lambda: gpu)
    camera = Camera(make_mask((8, 16, 16)), **camera)
    spec = specs.measurement_spec(camera, "uint16")
    spec = spec.replace(kind=specs.MEASUREMENT_PLANES, shape=camera.planes_shape) if camera.bayer else spec
    for preferred, expected in ((specs.DISPLAY_SUBFRAMES, kind), (None, kind.removeprefix("display "))):
        context = Context("solve", {"main": spec}, connected_outputs={"main"}, preferred=preferred)
        assert Reconstruct(Reconstruct.Params(**settings), context).describe()["main"].kind == expected


def test_large_results_travel_in_parts_and_arrive_whole(folder, monkeypatch):
    monkeypatch.setattr(specs, "PART_BYTES", 3 * 4 * 34 * 48)
    camera, measurements = film(folder, 2, (33, 47), bayer="GBRG")
    stats = run_nodes(
        folder, FILE | COLOUR | array("demosaic") | video("demosaic", codec="ffv1"), bayer="GBRG"
    )
    assert np.array_equal(np.load(folder / "array.npy"), reconstruct(measurements, camera))
    assert stats.processed["video"] == 2 and len(list(read_video(folder / "video/000001.mkv", True))) == 16
    assert [line["first_frame"] for line in json_lines(folder / "video/000001.mkv.jsonl")[1:]] == [0, 8]


def test_the_colour_graph_gives_back_the_scene_and_overwrites_nothing(folder):
    np.save(folder / "mask.npy", make_mask((8, 192, 192)))
    (folder / "video").mkdir()
    (folder / "video/000007.mp4").write_text("an earlier take")
    capture = {"capture": {"type": "capture.simulate", "measurements": 2, "bits": 12}}
    run_nodes(folder, capture | COLOUR | video("demosaic"), bayer="BGGR", black=64)
    (written,) = {*(folder / "video").glob("*.mp4")} - {folder / "video/000007.mp4"}
    frames, truth = np.stack(list(read_video(written, True))), scene_frames(16, (192, 192), True)
    assert psnr(frames, truth).mean() > 21
    assert np.abs(frames.mean(axis=(0, 1, 2)) - truth.mean(axis=(0, 1, 2))).max() < 3
    assert (folder / "video/000007.mp4").read_text() == "an earlier take"


def test_the_posterior_is_a_further_output(folder):
    camera, measurements = film(folder, 1, buckets=2)
    solve = {"solve": {"type": "reconstruct", "input": "capture"}}
    run_nodes(folder, FILE | solve | array("solve") | array("solve.posterior", "deviation"), buckets=2)
    frames, deviation = Reconstructor(camera, method="bayes").with_posterior(measurements[0])
    assert np.array_equal(np.load(folder / "array.npy"), frames)
    assert np.array_equal(np.load(folder / "deviation.npy"), deviation) and deviation.min() > 0


def test_a_fallback_is_named_in_the_sidecar(folder):
    film(folder, 2)
    (folder / "bad.onnx").write_text("not a model")
    run_nodes(
        folder,
        FILE | {"solve": {"type": "reconstruct", "input": "capture", "model": "bad.onnx"}} | video("solve"),
    )
    lines = json_lines(folder / "video/000001.mp4.jsonl")[1:]
    assert len(lines) == 2 and all("bayes" in x["method"] and "bad.onnx" in x["method"] for x in lines)
    assert lines[0]["display_scale"] == lines[1]["display_scale"] > 0


def test_an_existing_array_is_replaced_only_on_request(folder):
    _, measurements = film(folder, 2)
    (folder / "array.npy").write_text("precious")
    with pytest.raises(InputError, match="overwrite: true"):
        run_nodes(folder, FILE | array("capture"))
    assert (folder / "array.npy").read_text() == "precious"
    run_nodes(folder, FILE | {"array": array("capture")["array"] | {"overwrite": True}})
    assert np.array_equal(np.load(folder / "array.npy"), measurements)
