"""Runs the shipped network on each provider, since ONNX Runtime lists providers that cannot work."""

from __future__ import annotations

import platform
from collections.abc import Iterator

import numpy as np

from subframes.cli.doctor.finding import Finding
from subframes.errors import InputError, RunError
from subframes.imaging.camera.masks import make_mask
from subframes.imaging.camera.model import Camera
from subframes.imaging.solvers.net import gpu, providers
from subframes.imaging.solvers.reconstructor import Reconstructor


def check_providers() -> Iterator[Finding]:
    try:
        providers.onnx_runtime()
    except InputError as error:
        yield Finding("providers", "warn", f"{error}. `method: auto` takes bayes", list(_import_cures()))
        return
    gpu_name = gpu.first_gpu_name()
    faults = {name: _fault_of(name) for name in (providers.PROVIDERS if gpu_name else ["cpu"])}
    for name, fault in faults.items():
        if not fault:
            yield Finding("providers", "ok", f"{name} runs the network{f' on {gpu_name}' * (name != 'cpu')}")
        elif name == "cpu":
            yield Finding("providers", "fail", fault, ["install ONNX Runtime again, or set `method: bayes`"])
        elif name == "tensorrt":
            yield Finding("providers", "note", fault)
        else:
            yield Finding("providers", "warn", f"{gpu_name} goes unused: {fault}", [_gpu_build()])
    if not gpu_name and _is_jetson():
        hint = "join the group `video`, and log in again"
        yield Finding("providers", "warn", "this is a Jetson, but its GPU cannot be opened", [hint])
    elif not gpu_name:
        yield Finding("providers", "note", "tensorrt and cuda: no NVIDIA GPU was found")


def _fault_of(provider: str) -> str | None:
    camera = Camera(make_mask((8, 64, 64)))
    try:
        Reconstructor(camera, method="net", provider=provider).warm_up()
    except (InputError, RunError) as error:
        return str(error)
    return None


def _import_cures() -> Iterator[str]:
    if not np.__version__.startswith("1."):
        yield 'if it was built for NumPy 1, as those for JetPack 6 were, run `pip install "numpy<2"`'
    yield (
        _gpu_build()
        if gpu.first_gpu_name() or _is_jetson()
        else "uninstall any ONNX Runtime, and install one"
    )


def _gpu_build() -> str:
    if _is_jetson():
        return "install the onnxruntime-gpu that was built for this JetPack; see docs/service.md"
    return "install onnxruntime-gpu in place of onnxruntime, with the CUDA and cuDNN that it was built for"


def _is_jetson() -> bool:
    return "tegra" in platform.release()
