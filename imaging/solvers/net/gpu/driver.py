"""Asks NVIDIA's driver for a GPU. ONNX Runtime lists providers that were compiled in, usable or not.

A process in which CUDA has once failed to start cannot count on a second try. So the question is put by a
child process, which runs this file as a script, with the standard library alone.
"""

from __future__ import annotations

import ctypes
import json
import subprocess
import sys
from functools import cache
from typing import NamedTuple

_LIBRARY = "libcuda.so.1"
_PATIENCE_SECONDS = 30
# By CUDA's error code.
_HINTS = {
    100: "if there is one, its driver may not have been loaded yet",
    801: "on a Jetson, the user must be in the groups `video` and `render`",
    803: "restart the machine if the driver was updated",
    999: "check that the module nvidia-uvm is loaded",
}


class Gpu(NamedTuple):
    name: str
    driver_version: int


class NoGpuError(Exception):
    """No GPU can be used now. The message gives CUDA's own reason."""


def has_driver() -> bool:
    """Tells whether NVIDIA's driver is installed, so that a GPU which is missing now may yet appear."""
    try:
        ctypes.CDLL(_LIBRARY)
    except OSError:
        return False
    return True


@cache
def find_gpu() -> Gpu:
    """Returns the first GPU that this process may see. After a `NoGpuError`, the next call asks again."""
    if not has_driver():
        raise NoGpuError(f"no NVIDIA GPU was found, as its driver ({_LIBRARY}) is not installed")
    command = [sys.executable, "-I", "-S", __file__, _LIBRARY]
    try:
        child = subprocess.run(command, capture_output=True, timeout=_PATIENCE_SECONDS, check=True)
    except subprocess.TimeoutExpired as error:
        raise NoGpuError(f"NVIDIA's driver did not answer in {_PATIENCE_SECONDS} s") from error
    except subprocess.CalledProcessError as error:
        raise NoGpuError(f"NVIDIA's driver crashed, with status {error.returncode}") from error
    answer = json.loads(child.stdout.splitlines()[-1])  # A Jetson's driver prints its own complaints first.
    if isinstance(answer, str):
        raise NoGpuError(answer)
    return Gpu(*answer)


def first_gpu_name() -> str | None:
    """Returns None if no GPU can be used."""
    try:
        return find_gpu().name
    except NoGpuError:
        return None


def _ask(library: str) -> Gpu | str:
    driver = ctypes.CDLL(library)
    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    code = (
        driver.cuInit(0)
        or driver.cuDriverGetVersion(ctypes.byref(version))
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
    )
    if not code:
        return Gpu(name.value.decode(), version.value)
    symbol, meaning = ctypes.c_char_p(), ctypes.c_char_p()
    driver.cuGetErrorName(code, ctypes.byref(symbol))
    driver.cuGetErrorString(code, ctypes.byref(meaning))
    words = ": ".join(text.decode() for text in (symbol.value, meaning.value) if text)
    return f"CUDA gives error {code} ({words})" + (f"; {_HINTS[code]}" if code in _HINTS else "")


if __name__ == "__main__":
    print("\n" + json.dumps(_ask(sys.argv[1])))
