"""Opens a model on a GPU with the fastest options whose results agree with the CPU's."""

from __future__ import annotations

import gc
import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.gpu import cache, driver
from subframes.imaging.solvers.net.providers import ProviderError
from subframes.logs import log

Options = dict[str, Any]

LEAST_AGREEMENT_DB = 45.0
"""An error of this size costs a 32 dB result 0.2 dB. Simulated fp16 agrees to 53 dB or better."""

_FP16, _TIMING_CACHE = {"trt_fp16_enable": True}, {"trt_timing_cache_enable": True}
_CUDA_GRAPH, _CHANNELS_LAST = {"enable_cuda_graph": "1"}, {"prefer_nhwc": "1"}
STEPS: dict[str, dict[str, Options]] = {
    "tensorrt": {
        "fp16, timing cache, CUDA graph": _FP16 | _TIMING_CACHE | {"trt_cuda_graph_enable": True},
        "fp16, timing cache": _FP16 | _TIMING_CACHE,
        "fp16": _FP16,
        "fp32": {},
    },
    "cuda": {
        "CUDA graph, channels last": _CUDA_GRAPH | _CHANNELS_LAST,
        "CUDA graph": _CUDA_GRAPH,
        "channels last": _CHANNELS_LAST,
        "plain": {},
    },
}
"""Each provider's options by name, the fastest first."""

# A CUDA graph is recorded in its first runs and replayed in later ones, so each scene comes back.
_SCENES, _RUNS = 2, (0, 1, 0, 1)
_SAMPLES = 2**16
# One start that never finished may have been a power cut. Two are taken for a crash in the driver.
_MOST_UNFINISHED = 2

Runner = TypeVar("Runner")


class Binding(NamedTuple):
    """What a runner needs to know about the session that it is to run."""

    session: Any
    device: str
    """`cpu` or `cuda`."""
    replays_graph: bool
    """If so, every input and output must stay at one address on the device."""


def open_checked(
    model: Path,
    provider: str,
    threads: int,
    sizes: dict[str, int],
    masks: np.ndarray,
    bind: Callable[[Binding], Runner],
    run: Callable[[Runner, np.ndarray], np.ndarray],
) -> Runner:
    """Returns a warm runner, which `bind` made. On a GPU, its results agree with the CPU's on a test scene.

    `masks` is `(N, K, H, W)`, or `(N, 2, K, H, W)` for two buckets. `run` takes the measurements through
    them of a scene whose white is 1, and returns frames `(N, ...)`. If no options pass, this raises
    `ProviderError` with the reason for each.
    """
    providers.check_provider(provider)
    check = _Check(model, threads, sizes, bind, run)
    try:
        return check.warm_on_cpu(masks) if provider == "cpu" else check.best_on_gpu(provider, masks)
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise ProviderError(f"provider {provider}: {providers.cause_of(error)}") from error


@dataclass
class _Check(Generic[Runner]):
    model: Path
    threads: int
    sizes: dict[str, int]
    bind: Callable[[Binding], Runner]
    run: Callable[[Runner, np.ndarray], np.ndarray]

    def warm_on_cpu(self, masks: np.ndarray) -> Runner:
        runner = self._open("cpu", {})[0]
        self.run(runner, 0.5 * masks.sum(axis=-3))
        return runner

    def best_on_gpu(self, provider: str, masks: np.ndarray) -> Runner:
        self._scenes = _measure_test_scenes(masks)
        setup = [providers.onnx_runtime().__version__, driver.find_gpu()]
        self._shared = cache.folder_for(setup)
        self._folder = cache.folder_for(setup, cache.digest_of(self.model), self.sizes)
        with cache.waiting_for(self._folder):
            self._expected = self._frames_of_cpu()
            attempt = self._try_tensorrt if provider == "tensorrt" else partial(self._try, provider)
            return _first_that_passes(provider, self._folder / f"{provider}.json", attempt)

    def _open(self, provider: str, options: Options) -> tuple[Runner, Any]:
        session = providers.open_session(self.model, provider, self.threads, self.sizes, options)
        replays_graph = bool({"enable_cuda_graph", "trt_cuda_graph_enable"} & options.keys())
        return self.bind(Binding(session, providers.DEVICES[provider], replays_graph)), session

    def _frames_of_cpu(self) -> np.ndarray:
        """They are kept, as a large frame takes a small board's CPU many seconds."""
        path = self._folder / f"cpu-{hashlib.sha256(self._scenes.data).hexdigest()[:32]}.npz"
        with suppress(Exception), np.load(path) as stored:  # The archive has a checksum, so damage shows.
            return stored["frames"]
        runner = self._open("cpu", {})[0]
        frames = np.stack([_sample(self.run(runner, scene)) for scene in self._scenes])
        with atomic_write(path) as temporary:
            np.savez(temporary, frames=frames)
        return frames

    def _try(self, provider: str, options: Options) -> tuple[Runner, float]:
        runner, session = self._open(provider, options)
        agreement = min(_agreement(self.run(runner, self._scenes[n]), self._expected[n]) for n in _RUNS)
        providers.check_in_use(session, provider)
        if not agreement >= LEAST_AGREEMENT_DB:
            raise ProviderError(f"its frames agree with the CPU's to only {agreement:.0f} dB")
        return runner, agreement

    def _try_tensorrt(self, options: Options) -> tuple[Runner, float]:
        """The timing cache serves every model. TensorRT writes it in place, so it works on a copy."""
        precision = "fp16" if options.get("trt_fp16_enable") else "fp32"
        with cache.checked_folder(self._folder / precision) as engine:
            options = options | {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(engine)}
            if options.get("trt_timing_cache_enable"):
                options["trt_timing_cache_path"] = str(engine)
            is_built_now = not any(engine.iterdir())
            if is_built_now:
                _copy_timings(self._shared, engine)
            result = self._try("tensorrt", options)
            if is_built_now:
                _copy_timings(engine, self._shared)
            return result


def _first_that_passes(
    provider: str, record: Path, attempt: Callable[[Options], tuple[Runner, float]]
) -> Runner:
    """The step that passed last time comes first. If it fails now, all are tried again."""
    known = cache.read_json(record) or {"passed": None, "unfinished": {}}
    steps, unfinished = STEPS[provider], known["unfinished"]
    failures: dict[str, str] = {}
    for name in [*({known["passed"]} & steps.keys()), *steps]:
        if unfinished.get(name, 0) >= _MOST_UNFINISHED and steps[name]:
            failures[name] = "the process has twice ended while trying it"
            continue
        cache.write_json(record, known | {"unfinished": unfinished | {name: unfinished.get(name, 0) + 1}})
        try:
            runner, agreement = attempt(steps[name])
        except Exception as error:
            failures[name] = providers.cause_of(error)
        else:
            cache.write_json(record, {"passed": name, "unfinished": unfinished | {name: 0}})
            figures = {"options": name, "agreement_db": round(agreement, 1), "passed_over": failures}
            log.info("GPU checked against the CPU", provider=provider, **figures)
            return runner
        cache.write_json(record, known)
        gc.collect()  # The failed session may hold most of the GPU's memory.
    causes = {cause: name for name, cause in failures.items()}
    reasons = [cause if len(causes) == 1 else f"{name}: {cause}" for cause, name in causes.items()]
    raise ProviderError("; ".join(reasons))


def _copy_timings(source: Path, target: Path) -> None:
    for path in source.glob("[!.]*.timing"):
        with atomic_write(target / path.name) as temporary:
            shutil.copy(path, temporary)


def _measure_test_scenes(masks: np.ndarray) -> np.ndarray:
    """Each image sees the built-in scene at another time, so that a mix-up of images shows too."""
    from subframes.imaging.simulation.scene import Scene  # A process on the CPU is spared this import.

    *_, subframes, height, width = masks.shape
    scene = Scene((height, width), colour=False)
    measurements = np.zeros((_SCENES, *masks.shape[:-3], height, width), np.float32)
    for number, image, subframe in np.ndindex(_SCENES, len(masks), subframes):
        frame = scene.at(7 * number + 3 * image + subframe / subframes) / np.float32(255)
        measurements[number, image] += masks[image][..., subframe, :, :] * frame
    return measurements


def _sample(frames: np.ndarray) -> np.ndarray:
    values = frames.reshape(len(frames), -1)
    return values[:, np.random.RandomState(0).randint(values.shape[1], size=_SAMPLES)]


def _agreement(frames: np.ndarray, expected: np.ndarray) -> float:
    """Returns the PSNR in dB of the worst image, with a peak of 1."""
    if not np.isfinite(frames).all():
        raise ProviderError("it gives NaN or infinite values")
    error = np.square(_sample(frames) - expected, dtype=np.float64).mean(axis=1).max()
    return float(-10 * np.log10(max(error, 1e-20)))
