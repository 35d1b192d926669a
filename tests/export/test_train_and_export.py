import json
import multiprocessing
import os
import re
import shutil
import signal
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import json_lines, running, scene_frames, subframes
from PIL import Image

from subframes import (
    Camera,
    InputError,
    Reconstructor,
    RunError,
    make_mask,
    psnr,
    read_mask,
    reconstruct,
    simulate,
)
from subframes.export import artifact
from subframes.export.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from subframes.export.network.settings import PRESETS
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.export.training.camera_augmentation import CameraDistribution, draw_batch
from subframes.export.training.dataset import built_in_footage, find_sources
from subframes.export.training.loaders import PooledFeed
from subframes.export.training.recipe import Recipe
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.files.video.writer import VideoWriter
from subframes.imaging.models import SHIPPED_MODELS, artifact_path, checkpoint_path

TINY = "--stages 2 --width 16 --lower-width 16 --blocks 1 --crop 32 --batch 4 --threads 1".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("footage")
    frames = scene_frames(32, (130, 130)).astype(np.uint8)
    writer = VideoWriter(folder / "clip.MP4", frames.shape[1:], VideoSettings(), 1)
    writer.append(frames[:20])
    writer.close()
    for number, frame in enumerate(frames[20:], 1):
        Image.fromarray(frame).save(folder / f"frame{number}.png")
    Image.fromarray(frames[0]).save(folder / "still.jpg")
    (folder / "notes.txt").write_text("not footage")
    return folder


def test_numbered_images_are_a_clip_in_natural_order(footage):
    clips, stills = find_sources(footage)
    assert [path.name for path in clips[1]] == [f"frame{number}.png" for number in range(1, 13)]
    assert [path.name for path in stills] == ["still.jpg"]


def test_training_improves_and_an_interrupted_run_ends_as_an_unbroken_one(footage, tmp_path):
    options = [*TINY, "--steps", 120, "--validate-every", 60, "--learning-rate", 0.005]
    with running("train", footage, "-o", "broken.pt", *options, cwd=tmp_path) as run:
        run.wait_for_event("validated")
        os.killpg(run.process.pid, signal.SIGINT)
        assert run.status() == 130
    subframes("train", footage, "-o", "broken.pt", "--threads", 1, cwd=tmp_path)
    subframes("train", footage, "-o", "whole.pt", *options, cwd=tmp_path)
    broken, whole = (load_checkpoint(tmp_path / name) for name in ("broken.pt", "whole.pt"))
    assert all(map(torch.equal, broken.network.parameters(), whole.network.parameters()))
    assert whole.training["history"][-1]["clean"] > json_lines(run.log_path)[1]["clean"]
    assert (
        "has stages 2, not 3"
        in subframes("train", footage, "-o", "whole.pt", "--stages", 3, cwd=tmp_path, status=2).stderr
    )


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_checkpoint_cannot_run_code(tmp_path):
    torch.save({"subframes_checkpoint": 1, "weights": Trap(str(tmp_path / "sprung"))}, tmp_path / "a.pt")
    with pytest.raises(InputError, match="more than tensors"):
        load_checkpoint(tmp_path / "a.pt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_shipped_artifacts_suit_old_runtimes(name, precision):
    model = onnx.load(artifact_path(name, precision))
    assert model.ir_version == 8 and [(entry.domain, entry.version) for entry in model.opset_import] == [
        ("", 17)
    ]
    assert json.loads(model.metadata_props[0].value)["precision"] == precision


def test_the_shipped_checkpoint_is_the_shipped_model(tmp_path):
    subframes("export", "fast", "-o", "again.onnx", cwd=tmp_path)
    camera = Camera(make_mask((8, 30, 50)))
    measurements = simulate(scene_frames(8, (30, 50)), camera)
    again = reconstruct(measurements, camera, method="net", model=str(tmp_path / "again.onnx"))
    assert np.allclose(again, reconstruct(measurements, camera, method="net", precision="fp32"), atol=0.05)
    assert [path.name for path in tmp_path.iterdir()] == ["again.onnx"]


@pytest.mark.parametrize(("precision", "bayer", "grey"), [("int8", None, 0), ("fp16", "GRBG", 0.1)])
def test_a_baked_mask_serves_itself_and_refuses_any_other(tmp_path, precision, bayer, grey):
    camera = Camera(np.maximum(make_mask((8, 46, 62)), grey), bayer=bayer)
    network, model = load_checkpoint(checkpoint_path("fast")).network, str(tmp_path / "baked.onnx")
    artifact.export_artifact(network, tmp_path / "baked.onnx", precision, camera, built_in_footage())
    measurements = simulate(scene_frames(8, (46, 62), colour=bool(bayer)), camera)
    baked = reconstruct(measurements, camera, method="net", model=model, provider="cpu")
    assert psnr(baked, reconstruct(measurements, camera, precision="fp32", planes="apart")).min() > 35
    other = camera.mask.copy()
    other[3, 5, 7] = 1 - other[3, 5, 7]
    for method in ("net", "auto"):
        with pytest.raises(InputError, match="another mask"):
            Reconstructor(Camera(other, bayer=bayer), method=method, model=model)


def test_the_papers_form_exports_and_runs(tmp_path):
    settings = PRESETS["paper"].model_copy(update={"stages": 2, "width": 8, "subframes": 4})
    save_checkpoint(tmp_path / "paper.pt", Checkpoint(network := UnrolledNetwork(settings)))
    artifact.export_artifact(
        load_checkpoint(tmp_path / "paper.pt").network, tmp_path / "a.onnx", "fp32", None, built_in_footage()
    )
    camera = Camera(make_mask((4, 15, 17)))
    measurement = simulate(scene_frames(4, (15, 17)), camera)
    expected = network(torch.tensor(measurement), torch.tensor(camera.mask)[None], torch.tensor([1e9]))[0]
    frames = reconstruct(measurement, camera, method="net", model=str(tmp_path / "a.onnx"))
    assert np.allclose(frames, expected.detach(), rtol=1e-3, atol=0.01)


def test_an_artifact_that_disagrees_is_not_written(tmp_path, monkeypatch):
    network = load_checkpoint(checkpoint_path("fast")).network
    monkeypatch.setattr(artifact, "with_constants_folded", lambda *_, **__: UnrolledNetwork(network.settings))
    with pytest.raises(RunError, match="disagrees with PyTorch"):
        artifact.export_artifact(network, tmp_path / "a.onnx", "fp32", None, built_in_footage())
    assert not list(tmp_path.iterdir())


OWN_MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = torch.nn.Conv2d(4, 6, 2, 2), torch.nn.ConvTranspose2d(6, 4, 2, 2)

    def forward(self, measurement, mask):
        still = (measurement / mask.sum(1).clamp(min=1))[:, None]
        return still + self.up(self.down(mask))
"""


def test_a_users_own_model_is_exported_and_runs(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    exec(OWN_MODEL, namespace := {})
    model = namespace["Model"]()
    torch.nn.init.zeros_(model.up.weight), torch.nn.init.zeros_(model.up.bias)
    torch.save(model.state_dict(), tmp_path / "w.pt")
    subframes(
        "export",
        "mine:Model",
        "--weights",
        "w.pt",
        "-T",
        4,
        "--size-multiple",
        2,
        "-o",
        "a.onnx",
        cwd=tmp_path,
    )
    camera = Camera(make_mask((4, 15, 17)))
    measurement = simulate(scene_frames(4, (15, 17)), camera)[0]
    frames = reconstruct(measurement, camera, model=str(tmp_path / "a.onnx"))
    assert np.allclose(frames, measurement / camera.mask.sum(axis=0).clip(1), atol=1e-3)
    with pytest.raises(InputError, match="is for 4 subframes"):
        Reconstructor(Camera(make_mask((8, 16, 16))), model=str(tmp_path / "a.onnx"))


def test_fine_tuning_to_a_mask_reports_its_gain(footage, tmp_path):
    np.save(tmp_path / "mask.npy", 0.3 + 0.4 * make_mask((12, 40, 50)))
    options = ["--mask", "mask.npy", "--noise", 0.1, "--steps", 100, "--learning-rate", 0.005, *TINY]
    output = subframes("train", footage, "-o", "a.pt", *options, cwd=tmp_path)
    before, after = map(float, re.findall(r"([\d.]+) dB", output.stdout))
    assert after > before + 0.1


def test_a_learned_mask_is_trained_and_exported_in_every_form(footage, tmp_path):
    options = ["--learn-mask", "--size", "24x40", "--subframes", 4, "--steps", 60, *TINY]
    output = subframes("train", footage, "-o", "a.pt", *options, "--learning-rate", 0.005, cwd=tmp_path)
    before, after = map(float, re.findall(r"([\d.]+) dB", output.stdout))
    assert after > before + 0.5
    subframes("export", "a.pt", "-o", "a.onnx", "--precision", "int8", cwd=tmp_path)
    mask = np.load(tmp_path / "a.mask.npy")
    assert mask.shape == (4, 24, 40) and set(np.unique(mask)) == {0, 1}
    assert Image.open(tmp_path / "a.mask/00.png").mode == "1"
    for name in ("a.mask.mat", "a.mask"):
        assert np.array_equal(Camera(read_mask(tmp_path / name)).mask, mask)
    frames, model = scene_frames(4, (24, 40)), str(tmp_path / "a.onnx")
    assert psnr(reconstruct(simulate(frames, Camera(mask)), Camera(mask), model=model), frames).mean() > 18
    with pytest.raises(InputError, match="another mask"):
        Reconstructor(Camera(make_mask(mask.shape)), model=model)


def test_a_two_bucket_colour_network_trains_exports_and_runs(footage, tmp_path):
    subframes("train", footage, "-o", "a.pt", "--buckets", 2, "--colour", "--steps", 10, *TINY, cwd=tmp_path)
    network = load_checkpoint(tmp_path / "a.pt").network
    artifact.export_artifact(network, tmp_path / "a.onnx", "int8", None, built_in_footage(colour=True))
    frames = np.broadcast_to(np.float32([200, 100, 30]), (8, 22, 30, 3))
    camera = Camera(make_mask((8, 22, 30)), bayer="GBRG", buckets=2)
    solved = reconstruct(simulate(frames, camera), camera, method="net", model=str(tmp_path / "a.onnx"))
    assert psnr(solved, frames).min() > 30


def test_files_of_format_1_still_work(footage, tmp_path):
    stored = Path(__file__).parent / "format-1"
    camera = Camera(make_mask((8, 16, 16)))
    expected = np.load(stored / "frames.npy")
    measurement = camera.forward(np.tile(np.linspace(0, 1, 16, dtype=np.float32), (8, 16, 1)))
    network = load_checkpoint(stored / "checkpoint.pt").network
    artifact.export_artifact(network, tmp_path / "a.onnx", "fp32", None, built_in_footage())
    for model in (stored / "artifact.onnx", tmp_path / "a.onnx"):
        assert np.allclose(
            reconstruct(measurement, camera, method="net", model=str(model)), expected, atol=1e-4
        )
    shutil.copy(stored / "checkpoint.pt", tmp_path)
    assert (
        "for 9 steps" in subframes("train", footage, "-o", "checkpoint.pt", "--steps", 9, cwd=tmp_path).stdout
    )


def test_the_pooled_feed_gives_true_samples_in_every_view():
    cameras = CameraDistribution(8, recipe=Recipe(variety=0, other_lengths=0))
    draw = partial(draw_batch, built_in_footage(), size=16, cameras=cameras)
    feed = PooledFeed(lambda rng, count: draw(rng, count), 4, [0], 1, 8, torch.device("cpu"))
    for seed in range(30):
        measurement, mask, _, truth, _ = feed(np.random.default_rng(seed))
        assert torch.allclose((mask.float() * truth).sum(1), measurement, atol=0.01)
    feed.close()
    assert not multiprocessing.active_children()
