"""Opens an ONNX Runtime session on exactly the provider asked for."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from subframes.errors import InputError
from subframes.imaging.solvers.net import gpu
from subframes.imaging.solvers.settings import Precision

PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
# TensorRT lowers a float model to fp16 by itself; CUDA needs a model that already is.
BEST_PRECISION: dict[str, Precision] = {"tensorrt": "fp32", "cuda": "fp16", "cpu": "int8"}


class ProviderError(InputError):
    """This provider does not work here; another may."""


def onnx_runtime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, while it is imported.
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError(
            f"ONNX Runtime cannot be imported ({error}); install it, or use method bayes"
        ) from error
    if not hasattr(onnxruntime, "InferenceSession"):
        raise InputError(
            "ONNX Runtime is broken; uninstall onnxruntime and onnxruntime-gpu, then install one"
        )
    return onnxruntime


def check_provider(provider: str) -> None:
    """The quick reasons why a provider cannot work."""
    if PROVIDERS[provider] not in onnx_runtime().get_available_providers():
        raise ProviderError(f"provider {provider}: this build of ONNX Runtime does not have it")
    if provider != "cpu" and gpu.first_gpu_name() is None:
        raise ProviderError(f"provider {provider}: no NVIDIA GPU was found")


def read_metadata(path: Path) -> dict[str, str]:
    """Also tells a file that no provider could load from a provider that fails."""
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return runtime.InferenceSession(path, options, [PROVIDERS["cpu"]]).get_modelmeta().custom_metadata_map
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise InputError(
            f"{path}: is not an ONNX model that can be loaded ({_last_clause(error)})"
        ) from error


def open_session(model: Path, provider: str, threads: int, sizes: dict[str, int]) -> Any:
    """`sizes` fixes the model's free dimensions, which folds its shape arithmetic away."""
    check_provider(provider)
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Threads spin between the operators of one run, which are short, and sleep between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.enable_mem_pattern = "height" in sizes  # It would keep a plan for every size that it meets.
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    if provider != "cpu" and hasattr(runtime, "preload_dlls"):
        runtime.preload_dlls()
    try:
        session = runtime.InferenceSession(
            model, options, provider_chain(model, provider, sizes), enable_fallback=False
        )
    except Exception as error:
        raise ProviderError(f"provider {provider}: {_last_clause(error)}") from error
    session.disable_fallback()
    check_in_use(session, provider)
    return session


def check_in_use(session: Any, provider: str) -> None:
    """ONNX Runtime has several ways of moving to the CPU without an error."""
    if (in_use := session.get_providers()[0]) != PROVIDERS[provider]:
        raise ProviderError(f"provider {provider}: ONNX Runtime could not start it, and took {in_use}")


def provider_chain(model: Path, provider: str, sizes: dict[str, int]) -> list[tuple[str, dict[str, Any]]]:
    """The provider with its options, then those that take any operator which it lacks."""
    chain: list[tuple[str, dict[str, Any]]] = [(PROVIDERS["cpu"], {})]
    if provider != "cpu":
        chain.insert(0, (PROVIDERS["cuda"], {}))
    if provider == "tensorrt":
        options: dict[str, Any] = {"trt_fp16_enable": True, "trt_engine_cache_enable": True}
        folder = engine_cache_folder(
            model.read_bytes(), [options, sizes, onnx_runtime().__version__, gpu.first_gpu_name()]
        )
        chain.insert(0, (PROVIDERS["tensorrt"], options | {"trt_engine_cache_path": str(folder)}))
    return chain


def engine_cache_folder(model: bytes, circumstances: object) -> Path:
    """TensorRT's own cache key ignores weights and shapes, so it would load a stale engine."""
    digest = hashlib.sha256(model + json.dumps(circumstances, sort_keys=True).encode()).hexdigest()
    folder = (
        Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "subframes/engines" / digest[:32]
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _last_clause(error: Exception) -> str:
    return " ".join(str(error).rsplit(" : ", 1)[-1].split())[:300]
