"""Runs a session again and again on fixed buffers, with the masks uploaded once."""

from __future__ import annotations

from typing import Any

import numpy as np

from subframes.imaging.solvers.net.providers import onnx_runtime


class BoundRunner:
    """Takes arrays as `Layout` gives them. Unless baked in, images run singly, which suits the cache."""

    def __init__(
        self, session: Any, device: str, masks: np.ndarray, ceiling: np.ndarray, is_baked: bool
    ) -> None:
        def on_device(array: np.ndarray) -> Any:
            return onnx_runtime().OrtValue.ortvalue_from_numpy(array, device, 0)

        planes, *buckets, knots, height, width = masks.shape
        batch = planes if is_baked else 1
        self._session = session
        self._frames = np.empty((planes, knots, height, width), np.float32)
        self._measurement = on_device(np.zeros((batch, *buckets, height, width), np.float32))
        self._ceiling = on_device(np.zeros((batch, *ceiling.shape[1:]), np.float32))
        self._runs = []
        for first in range(0, planes, batch):
            chosen, binding = slice(first, first + batch), session.io_binding()
            binding.bind_ortvalue_input("measurement", self._measurement)
            binding.bind_ortvalue_input("ceiling", self._ceiling)
            mask = None if is_baked else on_device(np.ascontiguousarray(masks[chosen]))
            if mask is not None:
                binding.bind_ortvalue_input("mask", mask)
            frames = self._frames[chosen]
            binding.bind_output("frames", "cpu", 0, np.float32, frames.shape, frames.ctypes.data)
            self._runs.append((chosen, binding, mask))  # A binding does not keep its values alive.

    def __call__(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        """Returns `(N, K, H, W)`, which the next call overwrites."""
        for chosen, binding, _ in self._runs:
            self._measurement.update_inplace(np.ascontiguousarray(measurement[chosen], np.float32))
            self._ceiling.update_inplace(np.ascontiguousarray(ceiling[chosen], np.float32))
            self._session.run_with_iobinding(binding)
        return self._frames
