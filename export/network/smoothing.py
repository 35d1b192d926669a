"""Smoothing within each frame, which the aligned stages use where no motion explains a block."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from subframes.export.network.alignment import BLOCK, enlarged
from subframes.export.network.alignment_gradients import as_blocks, as_planes, for_each
from subframes.export.network.layers import has_kernels
from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.net.fused import smoothing
from subframes.imaging.solvers.net.fused.smoothing import blur_columns, fine_blur, wide_blur
from subframes.imaging.solvers.net.fused.vectors import lanes, load, pack, splat, store, total

GATES = 4
_FINE, _WIDE = (0, 0, 1, 2, 1, 0, 0), (1, 2, 3, 4, 3, 2, 1)


def blur_kernels() -> Tensor:
    """`(2, 1, 7, 7)`: the fine blur and the wide one."""
    return torch.stack([(x := torch.tensor(row) / sum(row)).outer(x) for row in (_FINE, _WIDE)])[:, None]


def smoothing_change(frames: Tensor, ahead: Tensor, gates: Tensor, kernels: Tensor) -> Tensor:
    """`g0 (F x - x) + g1 (W x - x) + g2 F (ahead - x) + g3 W (ahead - x)`, with gates `(N, 4, H/4, W/4)`.

    F and W are the `blur_kernels`. The last two terms spread the correction to the pixels around.
    """
    if has_kernels(frames):
        return _Smooth.apply(frames, ahead, gates)
    size, gates = frames.shape[2:], enlarged(gates, BLOCK)[:, None]
    sources = torch.stack([frames, ahead - frames], 2).reshape(-1, 1, *size)
    blurs = functional.conv2d(functional.pad(sources, (3, 3, 3, 3), "replicate"), kernels)
    blurs = blurs.reshape(-1, int(frames.shape[1]), GATES, *size)
    return (gates * blurs).sum(2) - gates[:, :, :2].sum(2) * frames


class _Smooth(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, ahead: Tensor, gates: Tensor) -> Tensor:
        context.inputs, out = (
            (as_planes(frames), as_planes(ahead), as_blocks(gates)),
            torch.empty(frames.shape),
        )
        for_each(smoothing.smooth, *context.inputs, np.zeros(len(frames), np.float32), out.numpy())
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        results = [torch.zeros(x.shape) for x in context.inputs]
        for_each(_smooth_backward, *context.inputs, as_planes(gradient), *(x.numpy() for x in results))
        return *results[:2], results[2].permute(0, 3, 1, 2)


@subroutine
def _spread(lines: np.ndarray, t: int, i: int, scratch: np.ndarray, target: np.ndarray) -> None:
    """Adds the transpose of both blurs of `lines`, which are `(2, 4, W + 16)` with margins of zero."""
    _, height, width = target.shape
    stride = width + 16
    for row in range(4):
        for x in range(4, width + 12, 4):
            store(scratch, x, fine_blur(lines, row * stride + x))
            store(scratch, stride + x, wide_blur(lines, (row + 4) * stride + x))
        for start in (8, stride + 8):  # What fell outside the frame belongs to its edge.
            scratch[start] += total(load(scratch, start - 4))
            scratch[start + width - 1] += total(load(scratch, start + width))
        for offset in range(-3, 4):
            at = (t * height + min(max(4 * i + row + offset, 0), height - 1)) * width
            fine, wide = np.float32(max(2 - abs(offset), 0)), np.float32(4 - abs(offset))
            for x in range(0, width, 4):
                spread = load(scratch, x + 8) * fine + load(scratch, stride + x + 8) * wide
                store(target, at + x, load(target, at + x) + spread)


@kernel
def _smooth_backward(
    first: int,
    end: int,
    frames: np.ndarray,
    ahead: np.ndarray,
    gates: np.ndarray,
    gradient: np.ndarray,
    of_frames: np.ndarray,
    of_ahead: np.ndarray,
    of_gates: np.ndarray,
) -> None:
    count, height, width = frames.shape
    own, led = np.empty((2, 4, width + 8), np.float32), np.empty((2, 4, width + 8), np.float32)
    to_own, to_led = np.zeros((2, 4, width + 16), np.float32), np.zeros((2, 4, width + 16), np.float32)
    scratch, stride = np.empty(2 * width + 32, np.float32), width + 8
    for t in range(count):
        for i in range(first, end):
            blur_columns(frames, t, i, own)
            blur_columns(ahead, t, i, led)
            for j in range(width // 4):
                block = i * width + 4 * j
                fine, wide, fine_lead, wide_lead = lanes(load(gates, block))
                a = b = c = d = splat(0)
                for row in range(4):
                    at, near = (t * height + 4 * i + row) * width + 4 * j, row * stride + 4 * j + 4
                    far, given, value = near + 4 * stride, load(gradient, at), load(frames, at)
                    finely, widely = fine_blur(own, near), wide_blur(own, far)
                    a, b = a + given * (finely - value), b + given * (widely - value)
                    c += given * (fine_blur(led, near) - finely)
                    d += given * (wide_blur(led, far) - widely)
                    store(of_frames, at, load(of_frames, at) - given * (fine + wide))
                    near = row * (width + 16) + 4 * j + 8
                    far = near + 4 * (width + 16)
                    store(to_own, near, given * (fine - fine_lead))
                    store(to_own, far, given * (wide - wide_lead))
                    store(to_led, near, given * fine_lead)
                    store(to_led, far, given * wide_lead)
                store(of_gates, block, load(of_gates, block) + pack(total(a), total(b), total(c), total(d)))
            _spread(to_own, t, i, scratch, of_frames)
            _spread(to_led, t, i, scratch, of_ahead)
