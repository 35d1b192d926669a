"""3x3 convolutions for training on a CPU, by the fused path's kernel, which is three times as fast."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from subframes.export.network.layout import channels_first, channels_last
from subframes.imaging.jit import Threads, kernel, subroutine
from subframes.imaging.solvers.net.fused.convolution import FILTER_TRANSFORM, Winograd, copy_square, read_tile
from subframes.imaging.solvers.net.fused.vectors import load8, store

_TILES = 64  # Transformed together.


class WinogradConv(torch.autograd.Function):
    """Takes `(N, C, H, W)`, with channel counts that are multiples of 16."""

    @staticmethod
    def forward(context: Any, planes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(planes, weight)
        return _convolved(planes, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        planes, weight = context.saved_tensors
        of_planes = _convolved(gradient, weight.transpose(0, 1).flip(2, 3), torch.zeros(planes.shape[1]))
        return of_planes, _weight_gradient(planes, gradient), gradient.sum((0, 2, 3))


def _convolved(planes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    convolve = Winograd(weight.detach().numpy(), bias.detach().numpy())
    images = _images(planes)
    out = torch.empty(*images.shape[:3], len(bias))

    def convolve_some(first: int, end: int) -> None:
        for index in range(first, end):
            convolve(_threads(1), images[index], out.numpy()[index])

    _threads(torch.get_num_threads()).run(convolve_some, len(images), least=1)
    return channels_first(out)


def _weight_gradient(planes: Tensor, gradient: Tensor) -> Tensor:
    """The products are summed over all tiles in Winograd's domain, and only the sums are transformed back."""
    images, gradients = _images(planes), _images(gradient)
    (count, height, width, inputs), outputs = images.shape, gradients.shape[-1]
    tiles, sums = count * -(-height // 4) * -(-width // 4), torch.zeros(36, outputs, inputs)
    # The extra tile keeps the 36 rows from sharing the cache's sets.
    sources, targets = (torch.empty(36, _TILES + 1, channels) for channels in (inputs, outputs))
    rows = sources.flatten(1).numpy(), targets.flatten(1).numpy()
    for first in range(0, tiles, _TILES):
        used = min(_TILES, tiles - first)
        _transform_tiles(first, used, images, gradients, *rows)
        sums.baddbmm_(targets[:, :used].mT, sources[:, :used])
    return (sums.flatten(1).T @ torch.from_numpy(FILTER_TRANSFORM)).reshape(outputs, inputs, 3, 3)


def _images(planes: Tensor) -> np.ndarray:
    return channels_last(planes.detach()).contiguous().numpy()


@kernel
def _transform_tiles(
    first: int,
    count: int,
    images: np.ndarray,
    gradients: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
) -> None:
    (_, height, width, inputs), outputs = images.shape, gradients.shape[-1]
    down, across, stride = (height + 3) // 4, (width + 3) // 4, targets.shape[1]
    work, patch = np.empty(72 * max(inputs, outputs), np.float32), 24 * outputs
    for n in range(count):
        index, tile = divmod(first + n, down * across)
        top, left, gradient = 4 * (tile // across), 4 * (tile % across), gradients[index]
        read_tile(images[index], top - 1, left - 1, sources, n * inputs, work)
        copy_square(gradient, top, left, 4, work, patch)
        for c in range(0, 4 * outputs, 8):
            _transform_gradient(work, patch + c, 4 * outputs, work, c, 4 * outputs)
        for row in range(6):
            for c in range(0, outputs, 8):
                to = 6 * row * stride + n * outputs + c
                _transform_gradient(work, 4 * row * outputs + c, outputs, targets, to, stride)


@subroutine
def _transform_gradient(
    source: np.ndarray, at: int, step: int, out: np.ndarray, to: int, stride: int
) -> None:
    """The transpose of the transform that gives a tile's outputs."""
    a, b = load8(source, at), load8(source, at + step)
    c, d = load8(source, at + 2 * step), load8(source, at + 3 * step)
    store(out, to, a)
    store(out, to + stride, a + c + (b + d))
    store(out, to + 2 * stride, a + c - (b + d))
    store(out, to + 3 * stride, a + c * 4 + (b * 2 + d * 8))
    store(out, to + 4 * stride, a + c * 4 - (b * 2 + d * 8))
    store(out, to + 5 * stride, d)


_threads = cache(Threads)
