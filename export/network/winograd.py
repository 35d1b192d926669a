"""3x3 convolutions for training on a CPU, by the fused path's kernel, which is three times as fast."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from subframes.export.network.layout import channels_first, channels_last
from subframes.imaging.jit import Threads
from subframes.imaging.solvers.net.fused.convolution import Winograd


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
        of_weight = conv2d_weight(planes, weight.shape, gradient, padding=1)
        return of_planes, of_weight, gradient.sum((0, 2, 3))


def _convolved(planes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    convolve = Winograd(weight.detach().numpy(), bias.detach().numpy())
    images: np.ndarray = channels_last(planes.detach()).contiguous().numpy()
    out = torch.empty(*images.shape[:3], len(bias))

    def convolve_some(first: int, end: int) -> None:
        for index in range(first, end):
            convolve(_threads(1), images[index], out.numpy()[index])

    _threads(torch.get_num_threads()).run(convolve_some, len(images), least=1)
    return channels_first(out)


_threads = cache(Threads)
