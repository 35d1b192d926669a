import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import scene_frames

from subframes import Camera, InputError, Reconstructor, make_mask, psnr, reconstruct, simulate
from subframes.imaging.camera.bayer import BAYER_ORDERS
from subframes.imaging.models import artifact_path
from subframes.imaging.solvers.net import gpu, solver
from subframes.imaging.solvers.net.fused.runner import FusedRunner
from subframes.imaging.solvers.registry import build_solver
from subframes.imaging.solvers.settings import SolverSettings

SIZE = (96, 96)
FRAMES = scene_frames(16, SIZE)
CAMERA = Camera(make_mask((8, *SIZE)))
MEASUREMENTS = simulate(FRAMES, CAMERA)
without_gpu = pytest.mark.skipif(gpu.first_gpu_name() is not None, reason="this machine has a GPU")


def score(frames, camera, **settings):
    return psnr(reconstruct(simulate(frames, camera), camera, **settings), frames).mean()


@pytest.mark.parametrize("kind", ["independent", "shifted", "tiled"])
@pytest.mark.parametrize("size", [SIZE, (75, 101)])
def test_the_shipped_model_beats_gap_tv_on_any_mask_and_size(kind, size):
    frames, camera = scene_frames(8, size), Camera(make_mask((8, *size), kind, seed=5))
    assert score(frames, camera, method="net") > score(frames, camera, method="gap-tv") + 2


@pytest.mark.parametrize("subframes", [2, 5, 14, 32])
def test_other_numbers_of_subframes(subframes):
    frames, camera = (
        scene_frames(subframes, SIZE, per_exposure=subframes),
        Camera(make_mask((subframes, *SIZE))),
    )
    assert score(frames, camera, method="net") > score(frames, camera, method="gap-tv") + 2


def test_the_shipped_precisions_agree():
    fp32, fp16, int8 = (
        score(FRAMES, CAMERA, method="net", precision=p, provider="cpu") for p in ("fp32", "fp16", "int8")
    )
    assert fp16 == pytest.approx(fp32, abs=0.02) and int8 == pytest.approx(fp32, abs=0.15)


@pytest.mark.parametrize(("model", "bayer"), [("fast", None), ("fast", "GBRG"), ("best", None)])
def test_tiles_leave_no_seam(monkeypatch, model, bayer):
    frames, camera = (
        scene_frames(8, (150, 201), colour=bool(bayer)),
        Camera(make_mask((8, 150, 201)), bayer=bayer),
    )
    whole = reconstruct(simulate(frames, camera), camera, model=model, precision="fp32")
    monkeypatch.setattr(solver, "MOST_SIDE", 100)
    tiled = reconstruct(simulate(frames, camera), camera, model=model, precision="fp32")
    worst_line = max(np.sqrt(np.mean((tiled - whole) ** 2, axis=axes)).max() for axes in ((0, 1), (0, 2)))
    assert 0 < worst_line < 0.3 * np.sqrt(np.mean((whole - frames) ** 2))


def test_the_frames_give_back_the_measurement():
    residual = CAMERA.forward(reconstruct(MEASUREMENTS[0], CAMERA)) - MEASUREMENTS[0]
    assert np.sqrt(np.mean(residual**2)) < 0.005 * MEASUREMENTS.max()


@pytest.mark.parametrize(("scale", "black"), [(1 / 255, 0), (16, 0), (1e-9, 0), (4, 240)])
def test_units_and_black_level_change_only_the_scale(scale, black):
    camera = Camera(CAMERA.mask, black=black)
    frames = reconstruct(MEASUREMENTS * scale + black, camera) / scale
    assert psnr(frames, reconstruct(MEASUREMENTS, CAMERA)).min() > 45


def test_the_result_depends_on_nothing_but_the_measurement():
    one, two = (Reconstructor(CAMERA, threads=threads) for threads in (1, 2))
    first = one(MEASUREMENTS[0])
    one(MEASUREMENTS[1] * 50)
    assert np.array_equal(first, one(MEASUREMENTS[0])) and np.allclose(first, two(MEASUREMENTS[0]), atol=1e-3)


def test_an_alternating_mask_comes_out_in_time_order():
    camera = Camera(CAMERA.mask, order="alternate")
    assert score(FRAMES, camera) == pytest.approx(score(FRAMES, CAMERA), abs=0.7)
    assert (
        psnr(reconstruct(simulate(FRAMES, camera), CAMERA), FRAMES)[8:].mean() < score(FRAMES, CAMERA) - 1.5
    )


@pytest.mark.parametrize("order", BAYER_ORDERS)
def test_colours_come_out_right_in_every_bayer_order(order):
    frames = np.broadcast_to(np.float32([200, 100, 30]), (8, 33, 47, 3))
    camera = Camera(make_mask((8, 33, 47)), bayer=order.lower())
    assert psnr(reconstruct(simulate(frames, camera), camera), frames).min() > 35


def test_saturated_pixels_are_only_a_lower_bound():
    known, unknown = Camera(CAMERA.mask, white=900), CAMERA
    clipped = simulate(FRAMES, known)
    assert (
        psnr(reconstruct(clipped, known), FRAMES).mean()
        > psnr(reconstruct(clipped, unknown, track=False), FRAMES).mean() + 1
    )


def test_darkness_and_nan():
    assert not reconstruct(np.zeros(SIZE), CAMERA).any()
    damaged = MEASUREMENTS.copy()
    damaged[1, 5, 5] = np.nan
    with pytest.raises(InputError, match="measurement 1 holds NaN"):
        reconstruct(damaged, CAMERA)


@without_gpu
@pytest.mark.parametrize("method", ["auto", "net"])
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
def test_a_provider_named_but_absent_is_an_error(method, provider):
    with pytest.raises(InputError, match=f"provider {provider}"):
        Reconstructor(CAMERA, method=method, provider=provider)


@without_gpu
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_auto_names_the_provider_and_the_precision_that_suits_the_cpu(monkeypatch, precision):
    monkeypatch.setattr(solver, "_is_float_faster", lambda: precision == "fp32")
    assert Reconstructor(CAMERA).description == f"net, fast, {precision}, cpu"


@without_gpu
def test_a_gpu_on_which_no_provider_starts_is_passed_over(monkeypatch, tmp_path):
    for module in (gpu, gpu.driver):
        monkeypatch.setattr(module, "find_gpu", lambda: gpu.Gpu("a GPU without libraries", 0))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Reconstructor(CAMERA, method="net").description.endswith("cpu")
    with pytest.raises(InputError, match="provider cuda"):
        Reconstructor(CAMERA, provider="cuda")


def test_auto_falls_back_from_a_damaged_model_but_not_from_a_mistyped_name(tmp_path):
    damaged = tmp_path / "cut.onnx"
    damaged.write_bytes(artifact_path("fast", "int8").read_bytes()[:5000])
    reconstructor = Reconstructor(CAMERA, model=str(damaged))
    assert np.array_equal(
        reconstructor(MEASUREMENTS[0]), reconstruct(MEASUREMENTS[0], CAMERA, method="bayes")
    )
    assert reconstructor.description.startswith("bayes") and "cut.onnx" in reconstructor.description
    with pytest.raises(InputError, match="not an ONNX model"):
        Reconstructor(CAMERA, model=str(damaged), method="net")
    with pytest.raises(InputError, match="no such model"):
        Reconstructor(CAMERA, model="fsat")


def test_auto_falls_back_for_a_camera_that_the_network_does_not_fit():
    description = Reconstructor(Camera(CAMERA.mask, buckets=2), model="fast-long").description
    assert "two" in description.partition("fallback")[2]


def test_auto_takes_bayes_where_that_is_better():
    camera = Camera(CAMERA.mask, buckets=2)
    assert Reconstructor(camera).description.endswith("the better choice for two buckets")
    assert Reconstructor(camera, provider="cpu").description.startswith("net")


def test_auto_takes_bayes_for_sparse_masks_but_not_for_dim_or_partly_dark_ones():
    one_hot = np.tile(np.arange(16).reshape(4, 4), (8, 8)) == np.arange(16)[:, None, None]
    short = one_hot[:8] | one_hot[8:]
    for mask in (one_hot, 0.5 * one_hot, *(make_mask((n, 32, 32), open_fraction=0.04) for n in (2, 8))):
        assert Reconstructor(Camera(mask)).description.endswith("the better choice for a sparse mask")
    assert Reconstructor(Camera(short), model="best").description.startswith("bayes")
    usual = make_mask((8, 32, 32))
    for mask in (0.2 * usual, usual * (np.arange(32) < 10), usual[:4], short):
        assert Reconstructor(Camera(mask)).description.startswith("net")


@pytest.mark.parametrize("fault", ["raises", np.nan, 1e3])
def test_auto_survives_a_failure_in_mid_run_and_returns_to_the_network(monkeypatch, fault):
    reconstructor, methods = Reconstructor(CAMERA), []
    for sequence in range(30):
        with monkeypatch.context() as patch:
            if 2 <= sequence < 12:
                patch.setattr(
                    FusedRunner,
                    "__call__",
                    lambda *_: 1 / 0 if fault == "raises" else np.full((1, 8, *SIZE), fault),
                )
            assert psnr(reconstructor(MEASUREMENTS[0]), FRAMES[:8]).mean() > 20
        methods.append(reconstructor.description[0])
    assert "".join(methods) == "nn" + "b" * (8 + 16) + "nnnn"


def test_running_needs_neither_torch_nor_onnx_runtime():
    program = """
import sys
sys.modules.update(torch=None)
import os, subframes
camera = subframes.Camera(subframes.make_mask((8, 16, 16)))
print(subframes.Reconstructor(camera).description, os.environ["ORT_DISABLE_TELEMETRY"])
sys.modules["onnxruntime"] = None
print(subframes.Reconstructor(camera).description)
"""
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    first, second = subprocess.check_output(
        [sys.executable, "-c", program], text=True, env=environment
    ).splitlines()
    assert first.startswith("net") and first.endswith(" 1")
    assert second.startswith("bayes") and "ONNX Runtime cannot be imported" in second


@pytest.mark.parametrize("settings", [{"method": "net"}, {"precision": "fp32"}, {"still": 0.01}])
def test_a_new_mask_gives_what_a_new_solver_would(settings):
    first, second = (np.float32(make_mask((8, 40, 50), seed=seed))[None, None] for seed in range(2))
    measurement, ceiling = (second * FRAMES[:8, :40, :50] / 255).sum(2, "f4"), np.full((1, 1), 1e4)
    moved, fresh = (build_solver(mask, SolverSettings(**settings), 1) for mask in (first, second))
    moved.solve(measurement, ceiling)
    moved.set_mask(second)
    for posterior in {False, "method" not in settings}:
        given, wanted = (x.solve(measurement, ceiling, posterior).frames for x in (moved, fresh))
        assert psnr(given, wanted, 1).min() > (40 if posterior else 90)
