"""Runs the shipped network on each provider, since ONNX Runtime lists providers that cannot work."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from subframes.cli.doctor.finding import Finding
from subframes.errors import InputError, RunError
from subframes.imaging.camera.masks import make_mask
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.api import Reconstructor
from subframes.imaging.solvers.net import gpu, providers
from subframes.imaging.solvers.net.gpu.driver import has_driver

_DEVICE_TREE = Path("/proc/device-tree/compatible")
_JETSON_BUILD = "install only the onnxruntime-gpu that was built for this JetPack; see docs/service.md"


def check_providers() -> Iterator[Finding]:
    # A custom kernel's release need not say so.
    is_jetson = "tegra" in platform.release() or (
        _DEVICE_TREE.exists() and b"tegra" in _DEVICE_TREE.read_bytes()
    )
    try:
        built_in = providers.onnx_runtime().get_available_providers()
    except InputError as error:
        hints = [_JETSON_BUILD if is_jetson else "uninstall any ONNX Runtime, and install one"]
        if not np.__version__.startswith("1."):
            hints.append(
                'if it was built for NumPy 1, as those for JetPack 6 were, run `pip install "numpy<2"`'
            )
        yield Finding("providers", "warn", f"{error}. `method: auto` takes bayes", hints)
        return
    if fault := _fault_of("cpu"):
        yield Finding("providers", "fail", fault, ["install ONNX Runtime again, or set `method: bayes`"])
    else:
        yield Finding("providers", "ok", "cpu runs the network")
    try:
        name = gpu.find_gpu().name
    except gpu.NoGpuError as error:
        yield Finding(
            "providers", "warn" if is_jetson or has_driver() else "note", f"tensorrt and cuda: {error}"
        )
        return
    for provider in ("tensorrt", "cuda"):
        if not (fault := _fault_of(provider)):
            yield Finding(
                "providers", "ok", f"{provider} runs the network on {name}, and agrees with the CPU"
            )
        elif provider == "tensorrt":
            yield Finding("providers", "note", fault)
        else:
            build = "install subframes with its `gpu` extra"
            if providers.PROVIDERS["cuda"] not in built_in:
                build = f"uninstall onnxruntime, and {build}"
            yield Finding(
                "providers", "warn", f"{name} goes unused: {fault}", [_JETSON_BUILD if is_jetson else build]
            )


def _fault_of(provider: str) -> str | None:
    try:
        Reconstructor(
            Camera(make_mask((8, 64, 64))), method="net", provider=provider, track=False, check_mask=False
        )
    except (InputError, RunError) as error:
        return str(error)
    return None
