"""`subframes evaluate`: which methods it compares, and its picture."""

import json
import shutil

import numpy as np
import pytest
from helpers import scene_frames, subframes
from PIL import Image

from subframes import Camera, make_mask, psnr, reconstruct, simulate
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


def test_the_table_and_the_picture_show_each_model(bundle):
    shutil.copy(artifact_path("fast", "int8"), bundle / "mine.onnx")
    options = ("--model", "fast", "--model", "mine.onnx", "--picture", "p.png", "--frame", 11, "--json")
    scores = json.loads(subframes("evaluate", "a.npz", *options, cwd=bundle).stdout)
    assert [score["method"].split(", ")[1] for score in scores] == ["fast", "mine.onnx"]
    frames = reconstruct(simulate(TRUTH, CAMERA), CAMERA, method="net", model=str(bundle / "mine.onnx"))
    assert scores[1]["psnr"] == pytest.approx(psnr(frames, TRUTH).mean())
    with Image.open(bundle / "p.png") as picture:
        assert np.array_equal(panel(picture, 1, 0)[..., 0], TRUTH[11])
        assert np.abs(panel(picture, 3, 0)[..., 0] - frames[11].clip(0, 255)).max() < 0.6


def test_captures_without_a_truth_are_compared_by_eye(bundle):
    assert "--picture" in subframes("evaluate", "real.npz", cwd=bundle, status=2).stderr
    table = subframes("evaluate", "real.npz", "--picture", "p.png", cwd=bundle).stdout
    assert table.splitlines()[1].split()[:2] == ["-", "-"] and (bundle / "p.png").exists()
    assert (
        "already exists" in subframes("evaluate", "a.npz", "--picture", "p.png", cwd=bundle, status=2).stderr
    )
    late = subframes("evaluate", "a.npz", "--picture", "q.png", "--frame", 16, cwd=bundle, status=2)
    assert "0 to 15" in late.stderr and not (bundle / "q.png").exists()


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
