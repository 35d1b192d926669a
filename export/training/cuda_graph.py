"""Runs a training step as one CUDA graph. Launched one by one, its kernels would leave the GPU idle."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

_CALLS_BEFORE_RECORDING = 3


class CudaGraphStep:
    """`step` must take tensors of fixed shapes, and never wait for the device."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step, self._calls = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        self._inputs = self._inputs or [torch.empty(x.shape, device="cuda") for x in inputs]
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given, non_blocking=True)
        self._calls += 1
        if self._calls <= _CALLS_BEFORE_RECORDING:  # These compile, tune and allocate.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                result = self._step(*self._inputs)
            torch.cuda.current_stream().wait_stream(self._stream)
            return result
        if self._calls == _CALLS_BEFORE_RECORDING + 1:
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._result = self._step(*self._inputs)
        self._graph.replay()
        return self._result
