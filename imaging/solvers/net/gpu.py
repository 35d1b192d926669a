"""Asks NVIDIA's driver for a GPU. ONNX Runtime lists providers that were compiled in, usable or not."""

from __future__ import annotations

import ctypes
from functools import cache


@cache
def first_gpu_name() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    # Each call returns 0 for success.
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    return None if driver.cuDeviceGetName(name, len(name), device) else name.value.decode()
