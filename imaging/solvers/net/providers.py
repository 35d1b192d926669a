"""Opens an ONNX Runtime session on exactly the provider asked for."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cache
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
DEVICES = {"tensorrt": "cuda", "cuda": "cuda", "cpu": "cpu"}
# TensorRT lowers a float model to fp16 by itself; CUDA needs a model that already is.
BEST_PRECISION: dict[str, Precision] = {"tensorrt": "fp32", "cuda": "fp16", "cpu": "int8"}


class ProviderError(InputError):
    """This provider does not work here; another may."""


class GpuMissingError(ProviderError):
    """The GPU cannot be used now. It may be later, so the config is not at fault."""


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
    """Raises `ProviderError` for the reasons that are quick to find."""
    if PROVIDERS[provider] not in onnx_runtime().get_available_providers():
        raise ProviderError(f"provider {provider}: this build of ONNX Runtime does not have it")
    if provider != "cpu":
        try:
            gpu.find_gpu()
        except gpu.NoGpuError as error:
            raise GpuMissingError(f"provider {provider}: {error}") from error


def read_metadata(path: Path) -> dict[str, str]:
    """Loads a model on the CPU, which also tells a damaged file from a provider that fails."""
    runtime = onnx_runtime()
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return runtime.InferenceSession(path, options, [PROVIDERS["cpu"]]).get_modelmeta().custom_metadata_map
    except Exception as error:  # ONNX Runtime's exceptions share no base class.
        raise InputError(f"{path}: is not an ONNX model that can be loaded ({cause_of(error)})") from error


def open_session(
    model: Path | bytes,
    provider: str,
    threads: int,
    sizes: dict[str, int],
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Opens a model with the provider's `options`. A GPU's results are unchecked: see `gpu.selfcheck`.

    `sizes` fixes the model's free dimensions, which folds its shape arithmetic away.
    """
    check_provider(provider)
    runtime = onnx_runtime()
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = threads, 3
    # Threads spin between the operators of one run, which are short, and sleep between runs.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    # A memory plan takes one block beside all that the first run took, which doubles the memory.
    settings.enable_mem_pattern = False
    for name, size in sizes.items():
        settings.add_free_dimension_override_by_name(name, size)
    # The providers after the first take any operator that it lacks.
    names = list(PROVIDERS.values())
    first, *others = names[names.index(PROVIDERS[provider]) :]
    chain = [(first, dict(options or {})), *((name, {}) for name in others)]
    missing = _load_gpu_libraries() if provider != "cpu" else ""
    try:
        session = runtime.InferenceSession(model, settings, chain, enable_fallback=False)
        session.disable_fallback()
        check_in_use(session, provider)
    except Exception as error:
        raise ProviderError(cause_of(error) + missing) from error
    return session


def check_in_use(session: Any, provider: str) -> None:
    """Raises `ProviderError` if ONNX Runtime has moved to another provider, which it does silently."""
    if (in_use := session.get_providers()[0]) != PROVIDERS[provider]:
        raise ProviderError(f"ONNX Runtime could not start {PROVIDERS[provider]}, and took {in_use}")


def cause_of(error: Exception) -> str:
    """Returns an error of ONNX Runtime's on one line, without the codes that lead it."""
    text = str(error) if isinstance(error, ProviderError) else str(error).rsplit(" : ", 1)[-1][:300]
    return " ".join(text.split()) or type(error).__name__


@cache
def _load_gpu_libraries() -> str:
    """Loads CUDA and cuDNN from pip's packages. Returns what to add to an error, if any is missing."""
    with redirect_stdout(io.StringIO()) as printed:  # It prints its failures, which would spoil `--json`.
        getattr(onnx_runtime(), "preload_dlls", lambda: None)()
    if not (complaints := printed.getvalue().splitlines()):
        return ""
    return f" ({complaints[0]}; outside a Jetson, the `gpu` extra installs CUDA and cuDNN)"
