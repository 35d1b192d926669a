"""The operators that follow motion, on frames `(N, T, H, W)` that are cut into 4x4 blocks.

A flow is `(N, 2T, H/4, W/4)`: for each block, every frame's shift in x and then in y, in pixels.
"""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from subframes.export.network import alignment_gradients as on_cpu
from subframes.export.network.layers import has_kernels

BLOCK = 4
LEVELS = 64
"""Statistics count in 64ths of white, which keeps their squares within the range of half precision."""


def enlarged(values: Tensor, factor: int) -> Tensor:
    return functional.interpolate(values, scale_factor=float(factor))


class Alignment:
    """Warps along one flow, by bicubic interpolation, with the frame's edge repeated."""

    def __init__(self, flow: Tensor) -> None:
        self._flow, self._subframes = flow, int(flow.shape[1]) // 2
        self._blocks = flow.shape[2:]
        self._size = [BLOCK * count for count in self._blocks]

    def warp(self, frames: Tensor, back: bool = False) -> Tensor:
        """`out[t](p) = frames[t](p + flow[t])`, or with `back` at `p - flow[t]`."""
        if has_kernels(frames):
            return on_cpu.Warp.apply(frames, -self._flow if back else self._flow)
        return self._sampled(frames, back).reshape_as(frames)

    def filter(self, frames: Tensor, ahead: Tensor, weights: Tensor) -> Tensor:
        """`out[t] = sum_s w[t, s] (warp(ahead)[s] - warp(frames)[t])`, with weights `(N, T T, H/4, W/4)`."""
        if has_kernels(frames):
            return on_cpu.FilterAlongMotion.apply(frames, ahead, self._flow, weights)
        subframes, (rows, columns) = self._subframes, self._blocks

        def aligned_blocks(source: Tensor) -> Tensor:
            blocks = self._sampled(source, False).reshape(-1, subframes, rows, BLOCK, columns, BLOCK)
            return blocks.permute(0, 2, 4, 1, 3, 5).reshape(-1, subframes, BLOCK * BLOCK)

        matrices, own = weights.permute(0, 2, 3, 1).reshape(-1, subframes, subframes), aligned_blocks(frames)
        change = matrices @ (own if ahead is frames else aligned_blocks(ahead))
        change = (change - matrices.sum(2, keepdim=True) * own).reshape(
            -1, rows, columns, subframes, BLOCK, BLOCK
        )
        return change.permute(0, 3, 1, 4, 2, 5).reshape_as(frames)

    def _sampled(self, frames: Tensor, back: bool) -> Tensor:
        images, grid = frames.reshape(-1, 1, *self._size), self._grids[back]
        return functional.grid_sample(images, grid, "bicubic", "border", align_corners=False)

    @cached_property
    def _grids(self) -> tuple[Tensor, Tensor]:
        """Where to sample each way, as `(N T, H, W, 2)` between -1 and 1."""
        rows, columns = (self._flow.new_ones(length).cumsum(0) for length in self._size)
        pixel = 2 / torch.stack([columns[-1], rows[-1]])
        centres = (torch.stack(torch.broadcast_tensors(columns, rows[:, None]), -1) - 0.5) * pixel - 1
        shifts = enlarged(self._flow, BLOCK).reshape(-1, 2, self._subframes, *self._size)
        shifts = shifts.permute(0, 2, 3, 4, 1).reshape(-1, *self._size, 2) * pixel
        return centres + shifts, centres - shifts


def motion_statistics(frames: Tensor, kernels: Tensor) -> Tensor:
    """`(N, 4T, H/4, W/4)` block means, through which no gradient passes.

    With dx, dy and dt the derivatives on each cube of 2x2x2 values, the channels are: dx dx, dx dy and dy dy,
    averaged over time; dx dt, dy dt and dt dt for each pair of frames; each frame's squared deviation from
    the mean frame. `kernels` come from `statistics_kernels`.
    """
    frames = frames.detach()
    if has_kernels(frames):
        return on_cpu.motion_statistics(frames)
    pairs = int(frames.shape[1]) - 1
    filtered = functional.conv2d(functional.pad(frames, (0, 1, 0, 1), "replicate"), kernels)
    dx, dy, dt, deviation = filtered.split([pairs, pairs, pairs, pairs + 1], 1)
    moments = [(a * b).mean(1, keepdim=True) for a, b in ((dx, dx), (dx, dy), (dy, dy))]
    return functional.avg_pool2d(
        torch.cat([*moments, dx * dt, dy * dt, dt * dt, deviation * deviation], 1), BLOCK
    )


def statistics_kernels(subframes: int) -> Tensor:
    """The 2x2 kernels that give dx, dy, dt and the deviation from the mean frame."""
    identity, step = torch.eye(subframes), torch.tensor([[-0.25, 0.25]] * 2)
    both, difference = identity[1:] + identity[:-1], identity[1:] - identity[:-1]
    corner = torch.tensor([[1.0, 0], [0, 0]])
    parts = (both, step), (both, step.T), (difference, step.abs()), (identity - 1 / subframes, corner)
    return LEVELS * torch.cat([time[..., None, None] * space for time, space in parts])
