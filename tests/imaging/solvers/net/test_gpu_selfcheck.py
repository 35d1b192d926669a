"""The fall-back logic runs on CPU sessions that misbehave as a GPU's can. The last tests need a real GPU."""

from ctypes.util import find_library
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers import scene_frames

from subframes import Camera, Reconstructor, make_mask, psnr, simulate
from subframes.imaging.models import artifact_path
from subframes.imaging.simulation import scene
from subframes.imaging.solvers.net import gpu, providers
from subframes.imaging.solvers.net.gpu import driver, selfcheck
from subframes.imaging.solvers.net.runner import BoundRunner, open_runner

MODEL = artifact_path("fast", "fp32")
MASKS = (np.random.default_rng(0).random((2, 8, 32, 32)) < 0.5).astype(np.float32)
CEILING = np.full(2, 1e4, np.float32)
MEASUREMENT = (MASKS * scene_frames(8, (32, 32)) / 255).sum(axis=1)
GRAPH, CHANNELS_LAST = "enable_cuda_graph", "prefer_nhwc"
real_session, cached_scene, sessions = providers.open_session, cache(scene.Scene), {}


class PowerCut(BaseException):
    pass


class FakeGpu:
    """`faults` says what goes wrong while an option is on. Engines are cached as ONNX Runtime does it."""

    def __init__(self):
        self.faults, self.tried, self.builds, self.cpu_sessions = {}, [], [], 0

    def open_session(self, model, provider, threads, sizes, options):
        if (key := (model, *sizes.values())) not in sessions:
            sessions[key] = real_session(model, "cpu", threads, sizes)
        if provider == "cpu":
            self.cpu_sessions += 1
            return sessions[key]
        self.tried.append(
            {name for name in options if not name.startswith("trt_engine") and "path" not in name}
        )
        fault = next((fault for name, fault in self.faults.items() if name in options or name == "any"), None)
        if provider == "tensorrt":
            self._build_engine(options, fault)
        if fault == "refused":
            raise RuntimeError("[ONNXRuntimeError] : 1 : FAIL : Unknown provider option")
        if fault == "crash":
            raise PowerCut
        return FakeSession(sessions[key], providers.PROVIDERS[provider], fault)

    def _build_engine(self, options, fault):
        engine = Path(options["trt_engine_cache_path"], "model.engine")
        if not engine.exists():
            timings = Path(options.get("trt_timing_cache_path", engine.parent), "sm87.timing")
            self.builds.append("with timings" if timings.exists() else "from nothing")
            engine.write_text("half" if fault == "crash" else "whole")
            timings.write_text("timings")
        elif engine.read_text() != "whole":
            raise RuntimeError("could not deserialize engine from cache")


class FakeSession:
    def __init__(self, session, provider, fault):
        self.io_binding, self._session, self._provider, self._fault = (
            session.io_binding,
            session,
            provider,
            fault,
        )
        self._runs, self._first_binding = 0, None

    def get_providers(self):
        return [
            "CPUExecutionProvider" if self._fault == "moves to the CPU" and self._runs else self._provider
        ]

    def run_with_iobinding(self, binding, options):
        self._runs, self._first_binding = self._runs + 1, self._first_binding or binding
        if self._fault == "stale replay" and self._runs > 4:
            return
        self._session.run_with_iobinding(
            self._first_binding if self._fault == "one graph" else binding, options
        )
        output = binding.get_outputs()[0]
        if self._fault in ("imprecise", "rounded", "NaN"):
            frames = output.numpy() + {"imprecise": 0.01, "rounded": 0.002, "NaN": 0}[self._fault]
            frames.flat[-1] *= np.nan if self._fault == "NaN" else 1
            output.update_inplace(frames)


@pytest.fixture
def fake(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(providers, "check_provider", lambda provider: None)
    monkeypatch.setattr(providers, "DEVICES", dict.fromkeys(providers.PROVIDERS, "cpu"))
    monkeypatch.setattr(driver, "find_gpu", lambda: gpu.Gpu("Orin", 12060))
    monkeypatch.setattr(providers, "open_session", (fake := FakeGpu()).open_session)
    monkeypatch.setattr(scene, "Scene", cached_scene)
    monkeypatch.setattr(selfcheck.gc, "collect", lambda: None)
    return fake


@pytest.fixture(scope="module")
def expected():
    return BoundRunner(real_session(MODEL, "cpu", 1, {}), "cpu", MASKS, CEILING, False)(MEASUREMENT, CEILING)


def start(provider, masks=MASKS):
    return open_runner(MODEL, provider, 1, masks, CEILING, False)


@pytest.mark.parametrize(
    ("faults", "chosen"),
    [
        ({}, {GRAPH, CHANNELS_LAST}),
        ({"any": "rounded"}, {GRAPH, CHANNELS_LAST}),
        ({CHANNELS_LAST: "refused"}, {GRAPH}),
        ({CHANNELS_LAST: "NaN"}, {GRAPH}),
        ({GRAPH: "stale replay"}, {CHANNELS_LAST}),
        ({GRAPH: "one graph", CHANNELS_LAST: "imprecise"}, set()),
    ],
)
def test_the_fastest_options_that_agree_are_taken_and_remembered(fake, expected, faults, chosen):
    fake.faults = faults
    assert np.abs(start("cuda")(MEASUREMENT, CEILING) - expected).max() < 0.003
    assert fake.tried[-1] == chosen
    fake.tried.clear()
    start("cuda")
    assert fake.tried == [chosen] and fake.cpu_sessions == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [("imprecise", "to only 40 dB"), ("moves to the CPU", "took CPU")]
)
def test_a_gpu_that_has_gone_wrong_since_the_last_start_is_refused(fake, fault, cause):
    start("cuda")
    fake.faults = {"any": fault}
    with pytest.raises(providers.ProviderError, match=f"^provider cuda: [^;]*{cause}[^;]*$"):
        start("cuda")


def test_options_that_end_the_process_twice_are_passed_over(fake):
    fake.faults = {CHANNELS_LAST: "crash"}
    for _ in range(2):
        with pytest.raises(PowerCut):
            start("cuda")
    start("cuda")
    assert fake.tried[-1] == {GRAPH}


def test_tensorrt_gives_up_fp16_last(fake):
    fake.faults = {"trt_fp16_enable": "NaN"}
    start("tensorrt")
    assert [len(options) for options in fake.tried] == [3, 2, 1, 0]


def test_an_engine_survives_a_restart_and_is_rebuilt_after_a_power_cut(fake, tmp_path):
    fake.faults = {"any": "crash"}
    with pytest.raises(PowerCut):
        start("tensorrt")
    fake.faults = {}
    start("tensorrt")
    start("tensorrt")
    assert fake.builds == ["from nothing"] * 2
    for path in tmp_path.rglob("*.*"):  # The names reached the disk, but not the contents.
        path.write_bytes(b"")
    start("tensorrt")
    assert len(fake.builds) == 3 and all(len(options) == 3 for options in fake.tried)


def test_each_size_has_its_own_engine_and_all_share_the_timings(fake):
    start("tensorrt")
    start("tensorrt", np.tile(MASKS, 2))
    assert fake.builds == ["from nothing", "with timings"]


@pytest.mark.skipif(not gpu.first_gpu_name(), reason="no GPU")
@pytest.mark.parametrize("provider", ["cuda", "tensorrt"])
@pytest.mark.parametrize("model", ["fast", "best"])
@pytest.mark.parametrize("keys", [{}, {"bayer": "RGGB"}, {"buckets": 2}])
def test_a_real_gpu_agrees_with_the_cpu(provider, model, keys):
    is_built_in = providers.PROVIDERS[provider] in providers.onnx_runtime().get_available_providers()
    if provider == "tensorrt" and not (is_built_in and find_library("nvinfer")):
        pytest.skip("no TensorRT")
    camera = Camera(make_mask((8, 96, 128)), **keys)
    measurements = simulate(scene_frames(24, (96, 128), colour="bayer" in keys), camera)
    on_gpu = Reconstructor(camera, method="net", model=model, provider=provider)
    on_cpu = Reconstructor(camera, method="net", model=model, provider="cpu", precision="fp32")
    assert provider in on_gpu.description
    for sequence, measurement in enumerate(measurements):
        assert psnr(on_gpu(measurement, sequence), on_cpu(measurement, sequence)).mean() > 43
