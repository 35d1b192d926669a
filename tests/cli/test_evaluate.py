"""`subframes evaluate`: which methods it compares, and its picture."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import scene_frames
from PIL import Image
from recorded import measurement, record
from scipy.io import savemat

from subframes import Camera, InputError, make_mask, psnr, reconstruct, simulate
from subframes.cli.main import app
from subframes.imaging.camera.bayer import mosaic_of
from subframes.imaging.evaluation import ground_truth
from subframes.imaging.evaluation.compare import Score, contenders
from subframes.imaging.evaluation.figure import side_by_side
from subframes.imaging.models import artifact_path

CAMERA = Camera(make_mask((8, 64, 64)))
TRUTH = scene_frames(16, (64, 64)).astype(np.uint8)


@pytest.fixture
def bundle(tmp_path):
    np.savez(tmp_path / "a.npz", mask=CAMERA.mask, meas=simulate(TRUTH, CAMERA), orig=TRUTH)
    np.savez(tmp_path / "real.npz", mask=CAMERA.mask, meas=simulate(TRUTH, CAMERA))
    return tmp_path


@pytest.fixture
def evaluate(bundle, monkeypatch, capsys):
    """Runs the command in this process, and returns what it printed."""
    monkeypatch.chdir(bundle)

    def run(*arguments):
        app(["evaluate", *map(str, arguments)], standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture
def score(evaluate):
    return lambda *x: json.loads(evaluate(*x, "--method", "gap-tv", "--steps", 5, "--json"))[0]["psnr"]


def time_last(**arrays):
    return {name: np.moveaxis(array, 0, -1) for name, array in arrays.items()}


def panel(picture, column, row):
    """Of a 64x64 frame, which is drawn at four times its size."""
    top, left = 56 + 264 * row, 8 + 264 * column
    return np.asarray(picture)[top + 1 : top + 256 : 4, left + 1 : left + 256 : 4].astype(int)


@pytest.mark.parametrize(
    ("methods", "models", "expected"),
    [
        ("", "", "auto"),
        ("", "a", "auto a"),
        ("", "a b a", "net a, net b"),
        ("bayes net bayes", "a b", "bayes, net a, net b"),
        ("gap-tv", "a", "gap-tv, net a"),
        ("all", "a", "net a, bayes, bayes-wavelet, gap-tv"),
    ],
)
def test_a_network_runs_once_for_each_model(methods, models, expected):
    assert ", ".join(" ".join(x.values()) for x in contenders(methods.split(), models.split())) == expected


def test_the_table_and_the_picture_show_each_model(bundle, evaluate):
    shutil.copy(artifact_path("fast", "int8"), bundle / "mine.onnx")
    options = ("--model", "fast", "--model", "mine.onnx", "--picture", "p.png", "--frame", 11, "--json")
    scores = json.loads(evaluate("a.npz", *options))
    assert [score["method"].split(", ")[1] for score in scores] == ["fast", "mine.onnx"]
    frames = reconstruct(simulate(TRUTH, CAMERA), CAMERA, method="net", model=str(bundle / "mine.onnx"))
    assert scores[1]["psnr"] == pytest.approx(psnr(frames, TRUTH).mean())
    with Image.open(bundle / "p.png") as picture:
        assert np.array_equal(panel(picture, 1, 0)[..., 0], TRUTH[11])
        assert np.abs(panel(picture, 3, 0)[..., 0] - frames[11].clip(0, 255)).max() < 0.6


def test_captures_without_a_truth_are_compared_by_eye(bundle, evaluate):
    table = evaluate("real.npz", "--picture", "p.png", "--method", "gap-tv")
    assert table.splitlines()[1].split()[:2] == ["-", "-"] and (bundle / "p.png").exists()
    for arguments, message in [
        ("real.npz", "--picture"),
        ("a.npz --picture p.png", "already exists"),
        ("a.npz --picture q.png --frame 16", "0 to 15"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(*arguments.split())
    assert not (bundle / "q.png").exists()


def test_every_kind_of_input_gets_the_same_score(score):
    mask, counts = CAMERA.mask, simulate(TRUTH, CAMERA)
    np.save("truth.npy", TRUTH)
    np.save("long.npy", np.concatenate([mask, make_mask((5, 64, 64), seed=1)]))
    np.uint16(counts + 64).tofile("dump.raw")
    record(Path("raw"), [measurement(n)._replace(data=np.uint16(counts[n])) for n in range(2)], camera=CAMERA)
    savemat("unfilmed.mat", time_last(mask=mask, orig=TRUTH))
    savemat("renamed.mat", time_last(Phi=mask, y=counts, gt=TRUTH))
    np.savez("unnamed.npz", code=mask, y=counts, orig=TRUTH)
    expected = psnr(reconstruct(counts, CAMERA, method="gap-tv", steps=5), TRUTH).mean()
    for arguments in [
        "a.npz",
        "raw --truth truth.npy",
        "dump.raw --format uint12 --black 64 --mask long.npy -T 8 --truth truth.npy",
        "unfilmed.mat",
        "unfilmed.mat --truth unfilmed.mat",
        "renamed.mat",
        "unnamed.npz",
    ]:
        assert score(*arguments.split()) == pytest.approx(expected, abs=0.01), arguments


def test_a_colour_benchmark_is_scored_in_rgb_or_else_as_a_mosaic(score):
    rgb, camera = np.uint8(scene_frames(8, (64, 64), colour=True)), Camera(CAMERA.mask, bayer="RGGB")
    counts, mosaic = simulate(rgb, camera), mosaic_of(rgb, "RGGB")
    variables = time_last(mask_bayer=camera.mask, meas_bayer=counts, orig_bayer=mosaic)
    savemat("mosaic.mat", variables)
    savemat("rgb.mat", variables | time_last(orig=rgb))
    frames = reconstruct(counts, camera, method="gap-tv", steps=5)
    assert score("rgb.mat", "--bayer", "RGGB") == pytest.approx(psnr(frames, rgb).mean())
    assert score("mosaic.mat", "--bayer", "RGGB") == pytest.approx(
        psnr(mosaic_of(frames, "RGGB"), mosaic).mean()
    )
    with pytest.raises(InputError, match="--bayer"):
        score("rgb.mat")


@pytest.mark.parametrize("factor", [1 / 255, 1 / 8, 16])
def test_a_truth_on_another_scale_is_scored_on_its_own_and_named(score, evaluate, monkeypatch, factor):
    monkeypatch.setattr(ground_truth, "log", SimpleNamespace(warning=(warnings := []).append))
    np.savez("b.npz", mask=CAMERA.mask, meas=simulate(TRUTH, CAMERA) * factor, orig=TRUTH)
    assert score("b.npz") == pytest.approx(score("a.npz"), abs=0.05)
    np.save("x.npy", (TRUTH + np.resize([-2, 2], TRUTH.shape)) * factor)
    (result,) = json.loads(evaluate("x.npy", "--truth", "a.npz", "--json"))
    assert result["psnr"] == pytest.approx(20 * np.log10(255 / 2), abs=0.01)
    assert len(warnings) == 2 and all(f"multiplied by {1 / factor:.4g}" in x for x in warnings)


def test_the_truth_is_never_scored_against_itself(evaluate):
    np.save("truth.npy", TRUTH)
    np.savez("only.npz", orig=TRUTH, fps=30)
    np.savez("result.npz", orig=TRUTH, recon=TRUTH + 1.0)
    for arguments in ("only.npz", "truth.npy --truth ./truth.npy"):
        with pytest.raises(InputError, match="holds only the truth"):
            evaluate(*arguments.split())
    for arguments in ("result.npz", "result.npz --truth truth.npy"):
        assert evaluate(*arguments.split()).splitlines()[1].split()[0] == "48.13"


def test_the_worst_place_is_magnified_and_glows():
    truth = np.full((64, 64, 3), 100.0)
    wrong = truth.copy()
    wrong[56:, :8, 0] = 255
    score = Score("x" * 99, 20.0, 0.5, 1, 255, shown=wrong)
    picture = side_by_side([score], truth, None, "srgb", "")
    assert np.mean(panel(picture, 1, 1)[..., 0] == 255) == 0.25
    assert np.array_equal(panel(picture, 1, 2).any(axis=-1), wrong[..., 0] == 255)


@pytest.mark.parametrize("size", [(2, 2), (11, 3000), (1080, 1920)])
def test_any_size_makes_a_picture_that_fits_a_screen(size):
    frame = np.random.default_rng(0).random(size)
    picture = side_by_side([Score("a", None, None, 1, None, 1.0, frame)], None, frame, "linear", "")
    assert max(picture.size) < 1100
