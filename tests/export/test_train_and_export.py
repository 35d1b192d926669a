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
import typer
from helpers import scene_frames, subframes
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
from subframes.cli import train as cli
from subframes.export import artifact
from subframes.export.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from subframes.export.network.layers import in_float, rounding_limits
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.export.training import loaders, trainer
from subframes.export.training.camera_augmentation import CameraDistribution, draw_batch
from subframes.export.training.dataset import built_in_footage, find_sources
from subframes.export.training.initialise import grown
from subframes.export.training.loaders import PooledFeed
from subframes.export.training.recipe import Recipe
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.files.video.writer import VideoWriter
from subframes.imaging.models import SHIPPED_MODELS, artifact_path, checkpoint_path
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import ArtifactInfo
from subframes.imaging.solvers.net.fused.runner import FusedRunner
from subframes.imaging.solvers.net.settings import PRESETS

TINY = {"stages": 2, "width": 16, "lower_width": 16, "blocks": 1, "crop": 32, "batch": 4}


@pytest.fixture
def train(footage, tmp_path, capsys, monkeypatch):
    """Runs `subframes train` in this process, with a small validation set, and returns what it printed."""

    def run(output, **options):
        cli.train(footage, tmp_path / output, threads=1, **options)
        return capsys.readouterr().out

    monkeypatch.setattr(trainer, "_VALIDATION_SAMPLES", 16)
    monkeypatch.setattr(trainer, "_VALIDATION_CROP", 64)
    yield run
    torch.set_flush_denormal(False)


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


@pytest.mark.parametrize("part", ["all", "aligned"])
def test_training_improves_and_an_interrupted_run_ends_as_an_unbroken_one(train, tmp_path, monkeypatch, part):
    options = TINY | {"steps": 40, "learning_rate": 0.005, "validate_every": 4}
    if part == "aligned":
        train("plain.pt", **TINY, steps=2, int8_share=0)
        options |= {
            "start_from": str(tmp_path / "plain.pt"),
            "aligned_stages": 1,
            "trains": part,
            "motion_width": 16,
            "steps": 30,
        }
        monkeypatch.setattr(loaders, "_BATCHES_PER_SET", 3)
    step, handler = trainer.Trainer.step, signal.getsignal(signal.SIGINT)

    def interrupted_step(self):
        if self.steps_done == 5:
            signal.raise_signal(signal.SIGINT)
        return step(self)

    with monkeypatch.context() as patch, pytest.raises(typer.Exit) as stop:
        patch.setattr(trainer.Trainer, "step", interrupted_step)
        train("broken.pt", **options)
    assert stop.value.exit_code == 130 and signal.getsignal(signal.SIGINT) is handler
    train("broken.pt", validate_every=1000)
    train("whole.pt", **options | {"validate_every": 1000})
    broken, whole = (load_checkpoint(tmp_path / name) for name in ("broken.pt", "whole.pt"))
    assert all(map(torch.equal, broken.network.parameters(), whole.network.parameters()))
    assert whole.training["history"][-1]["clean"] > broken.training["history"][0]["clean"]
    if part == "aligned":
        frozen = load_checkpoint(tmp_path / "plain.pt").network.denoisers
        assert all(map(torch.equal, frozen.parameters(), whole.network.denoisers.parameters()))
    with pytest.raises(InputError, match="has stages 2, not 3"):
        train("whole.pt", stages=3)


def test_a_grown_network_keeps_its_weights_and_copies_its_last_aligned_stage():
    trained = load_checkpoint(checkpoint_path("fast")).network
    network = grown(trained, trained.settings.model_copy(update={"aligned_stages": 4}))
    assert all(map(torch.equal, network.denoisers.parameters(), trained.denoisers.parameters()))
    assert all(
        map(torch.equal, network.aligned.stages[3].parameters(), trained.aligned.stages[-1].parameters())
    )
    assert rounding_limits(network).keys() == rounding_limits(trained).keys()


@torch.no_grad()
def test_a_wider_motion_estimate_starts_as_the_narrow_one():
    trained = load_checkpoint(checkpoint_path("fast")).network
    wider = grown(trained, trained.settings.model_copy(update={"motion_width": 48}))
    frames, mask = torch.tensor(scene_frames(8, (32, 32))[None] / 255).float(), torch.rand(1, 8, 32, 32)
    before, after = (network.refine(frames, mask).frames for network in (trained, wider))
    assert torch.allclose(before, after, atol=1e-4) and not torch.allclose(before, frames, atol=1e-2)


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


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_the_shipped_checkpoint_is_the_shipped_model(name):
    network, path = in_float(load_checkpoint(checkpoint_path(name)).network), artifact_path(name, "fp32")
    info = ArtifactInfo.from_metadata(providers.read_metadata(path), path)
    cameras = CameraDistribution(info.subframes, info.buckets)
    batch = draw_batch(built_in_footage(info.bayer), np.random.default_rng(0), 1, 32, cameras)
    assert artifact.check_agreement(network.eval(), path, info, batch).decibels > 80


def test_the_shipped_files_stay_under_35_mb():
    assert sum(path.stat().st_size for path in checkpoint_path("fast").parent.glob("*.*")) < 35e6


def small_network(**changes):
    """It has every part, and weights that are far enough from their start to show a fault in any."""
    torch.manual_seed(0)
    shape = {
        "stages": 2,
        "width": 16,
        "lower_width": 16,
        "blocks": 1,
        "aligned_stages": 1,
        "motion_levels": 1,
    }
    network = UnrolledNetwork(PRESETS["fast"].model_copy(update=shape | changes))
    for parameter in network.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    return network


@pytest.mark.parametrize(("precision", "bayer", "grey"), [("int8", None, 0), ("fp16", "GRBG", 0.1)])
def test_a_baked_mask_serves_itself_and_refuses_any_other(tmp_path, monkeypatch, precision, bayer, grey):
    monkeypatch.setattr(artifact, "_CALIBRATION_CROPS", 8)
    camera, network = Camera(np.maximum(make_mask((8, 46, 62)), grey), bayer=bayer), small_network()
    for name, lowered, baked in (("baked", precision, camera), ("any", "fp32", None)):
        artifact.export_artifact(network, tmp_path / f"{name}.onnx", lowered, baked, built_in_footage())
    measurements, model = (
        simulate(scene_frames(8, (46, 62), colour=bool(bayer)), camera),
        str(tmp_path / "baked.onnx"),
    )
    results = (
        reconstruct(measurements, camera, method="net", model=x) for x in (model, str(tmp_path / "any.onnx"))
    )
    assert psnr(*results).min() > 45
    other = camera.mask.copy()
    other[3, 5, 7] = 1 - other[3, 5, 7]
    for method in ("net", "auto"):
        with pytest.raises(InputError, match="another mask"):
            Reconstructor(Camera(other, bayer=bayer), method=method, model=model)


@pytest.mark.parametrize(
    "changes",
    [
        {"subframes": 4, "history": 0, "bayer": True, "aligned_smoothing": True},
        {"stages": 5, "history": 3, "aligned_steps": 3, "mirrored": True},
    ],
)
def test_other_shapes_take_the_fused_path_and_agree_with_pytorch(tmp_path, changes):
    network, path = small_network(**changes), tmp_path / "a.onnx"
    footage, settings = built_in_footage(network.settings.bayer), network.settings
    artifact.export_artifact(network, path, "fp32", None, footage)
    batch = draw_batch(footage, np.random.default_rng(0), 2, 32, CameraDistribution(settings.subframes))
    fused = FusedRunner(path, ArtifactInfo.from_metadata(providers.read_metadata(path), path), 1, batch.mask)
    expected = network(*map(torch.tensor, batch[:3])).detach()
    assert np.allclose(fused(batch.measurement, batch.ceiling), expected, atol=2e-4)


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
    network = small_network(aligned_stages=0)
    monkeypatch.setattr(artifact, "with_constants_folded", lambda *_, **__: UnrolledNetwork(network.settings))
    with pytest.raises(RunError, match="disagrees with PyTorch"):
        artifact.export_artifact(network, tmp_path / "a.onnx", "fp32", None, built_in_footage())
    assert not list(tmp_path.iterdir())


def test_fine_tuning_to_a_mask_reports_its_gain(train, tmp_path):
    np.save(tmp_path / "mask.npy", 0.3 + 0.4 * make_mask((12, 40, 50)))
    output = train("a.pt", mask=tmp_path / "mask.npy", noise=0.1, steps=60, learning_rate=0.005, **TINY)
    before, after = map(float, re.findall(r"([\d.]+) dB", output))
    assert after > before + 0.1


def test_a_learned_mask_is_trained_and_exported_in_every_form(train, tmp_path):
    output = train("a.pt", learn_mask=True, size="24x40", subframes=4, steps=60, learning_rate=0.005, **TINY)
    before, after = map(float, re.findall(r"([\d.]+) dB", output))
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


def test_a_two_bucket_colour_network_trains_exports_and_runs(train, tmp_path):
    train("a.pt", buckets=2, colour=True, aligned_stages=1, motion_levels=1, steps=10, **TINY)
    network = load_checkpoint(tmp_path / "a.pt").network
    artifact.export_artifact(network, tmp_path / "a.onnx", "int8", None, built_in_footage(colour=True))
    frames = np.broadcast_to(np.float32([200, 100, 30]), (8, 22, 30, 3))
    camera = Camera(make_mask((8, 22, 30)), bayer="GBRG", buckets=2)
    solved = reconstruct(simulate(frames, camera), camera, method="net", model=str(tmp_path / "a.onnx"))
    assert psnr(solved, frames).min() > 30


@pytest.mark.parametrize("version", [1, 2])
def test_files_of_earlier_formats_still_work(train, tmp_path, version):
    stored = Path(__file__).parent / f"format-{version}"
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
    options = {} if version == 1 else {"start_from": str(stored / "checkpoint.pt"), "batch": 1}
    assert "for 9 steps" in train("checkpoint.pt" if version == 1 else "tuned.pt", steps=9, **options)


def test_the_pooled_feed_gives_true_samples_in_every_view():
    cameras = CameraDistribution(8, recipe=Recipe(variety=0, other_lengths=0))
    draw = partial(draw_batch, built_in_footage(), size=16, cameras=cameras)
    feed = PooledFeed(lambda rng, count: draw(rng, count), 4, [0], 1, 8, torch.device("cpu"))
    for seed in range(30):
        measurement, mask, _, truth, _ = feed(np.random.default_rng(seed), seed)
        assert torch.allclose((mask.float() * truth).sum(1), measurement, atol=0.01)
    feed.close()
    assert not multiprocessing.active_children()
