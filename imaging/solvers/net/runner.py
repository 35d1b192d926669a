"""Runs a session again and again on fixed buffers, with the masks uploaded once."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from subframes.imaging.solvers.net.gpu.selfcheck import Binding, open_checked
from subframes.imaging.solvers.net.providers import onnx_runtime


def open_runner(
    model: Path, provider: str, threads: int, masks: np.ndarray, ceiling: np.ndarray, is_baked: bool
) -> BoundRunner:
    """Returns a warm runner, which on a GPU has been checked against the CPU.

    `masks` is `(N, [2,] K, H, W)`. `ceiling` has the shape that each call will have, or one row of it.
    """
    sizes = {"planes": 1, "height": masks.shape[-2], "width": masks.shape[-1]}
    unsaturated = np.full((len(masks), *ceiling.shape[1:]), 1e4, np.float32)

    def bind(binding: Binding) -> BoundRunner:
        return BoundRunner(binding.session, binding.device, masks, ceiling, is_baked, binding.replays_graph)

    return open_checked(model, provider, threads, sizes, masks, bind, lambda run, y: run(y, unsaturated))


class BoundRunner:
    """Takes arrays as `Layout` gives them. Unless baked in, images run singly, which suits the cache."""

    def __init__(
        self,
        session: Any,
        device: str,
        masks: np.ndarray,
        ceiling: np.ndarray,
        is_baked: bool,
        replays_graph: bool = False,
    ) -> None:
        def on_device(array: np.ndarray) -> Any:
            return onnx_runtime().OrtValue.ortvalue_from_numpy(array, device, 0)

        planes, *buckets, knots, height, width = masks.shape
        batch = planes if is_baked else 1
        self._session = session
        self._frames = np.empty((planes, knots, height, width), np.float32)
        self._measurement = on_device(np.zeros((batch, *buckets, height, width), np.float32))
        self._ceiling = on_device(np.zeros((batch, *ceiling.shape[1:]), np.float32))
        self._is_on_host = device == "cpu"
        self.outputs: list[Any] = []
        """Each run's frames, on the device. On the host they share the memory of the result."""
        self._runs = []
        for first in range(0, planes, batch):
            chosen, binding, options = slice(first, first + batch), session.io_binding(), None
            binding.bind_ortvalue_input("measurement", self._measurement)
            binding.bind_ortvalue_input("ceiling", self._ceiling)
            mask = None if is_baked else on_device(np.ascontiguousarray(masks[chosen]))
            if mask is not None:
                binding.bind_ortvalue_input("mask", mask)
            self.outputs.append(on_device(self._frames[chosen]))
            binding.bind_ortvalue_output("frames", self.outputs[-1])
            if replays_graph and planes > batch:
                # A graph holds the address of its mask, so each image has a graph of its own.
                options = onnx_runtime().RunOptions()
                options.add_run_config_entry("gpu_graph_id", str(first + 1))
            self._runs.append((chosen, binding, options, mask))  # A binding does not keep its values alive.

    def set_masks(self, masks: np.ndarray) -> None:
        """Replaces the masks by others of the same shape, at the same addresses."""
        for chosen, _, _, mask in self._runs:
            if mask is None:
                raise ValueError("this model's mask is baked in")
            mask.update_inplace(np.ascontiguousarray(masks[chosen], np.float32))

    def run(self, measurement: np.ndarray, ceiling: np.ndarray) -> None:
        """Leaves the frames in `outputs`."""
        for chosen, binding, options, _ in self._runs:
            self._measurement.update_inplace(np.ascontiguousarray(measurement[chosen], np.float32))
            self._ceiling.update_inplace(np.ascontiguousarray(ceiling[chosen], np.float32))
            self._session.run_with_iobinding(binding, options)

    def __call__(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        """Returns `(N, K, H, W)`, which the next call overwrites."""
        self.run(measurement, ceiling)
        if self._is_on_host:
            return self._frames
        frames = [output.numpy() for output in self.outputs]
        return frames[0] if len(frames) == 1 else np.concatenate(frames, out=self._frames)
