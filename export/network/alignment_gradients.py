"""The aligned stages' operators for training on a CPU, where PyTorch's own are many times slower."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.net.fused import alignment
from subframes.imaging.solvers.net.fused.alignment import (
    copy_patch,
    cubic_taps,
    filter_block,
    load_block,
    shifted_block,
    split_shift,
    store_block,
)
from subframes.imaging.solvers.net.fused.vectors import lanes, load, pack, splat, store, total


def as_planes(frames: Tensor) -> np.ndarray:
    return frames.detach().contiguous().numpy()


def as_blocks(values: Tensor) -> np.ndarray:
    return values.detach().permute(0, 2, 3, 1).contiguous().numpy()


def for_each(function: Any, *arrays: np.ndarray) -> None:
    for sample in zip(*arrays, strict=True):
        function(0, arrays[0].shape[2] // 4, *sample)


def motion_statistics(frames: Tensor) -> Tensor:
    count, subframes, height, width = frames.shape
    out = torch.empty(count, 4 * subframes, height // 4, width // 4)
    for_each(alignment.motion_statistics, as_planes(frames), out.numpy())
    return out


class Warp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, flow: Tensor) -> Tensor:
        context.inputs, out = (as_planes(frames), as_blocks(flow)), torch.empty(frames.shape)
        for_each(alignment.warp, *context.inputs, out.numpy())
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        of_frames, of_flow = (torch.zeros(x.shape) for x in context.inputs)
        for_each(_warp_backward, *context.inputs, as_planes(gradient), of_frames.numpy(), of_flow.numpy())
        return of_frames, of_flow.permute(0, 3, 1, 2)


class FilterAlongMotion(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, frames: Tensor, ahead: Tensor, flow: Tensor, weights: Tensor) -> Tensor:
        context.inputs = as_planes(frames), as_planes(ahead), as_blocks(flow), as_blocks(weights)
        for_each(alignment.filter_along_motion, *context.inputs, (out := torch.empty(frames.shape)).numpy())
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        results = [torch.zeros(x.shape) for x in context.inputs]
        for_each(_filter_backward, *context.inputs, as_planes(gradient), *(x.numpy() for x in results))
        return *results[:2], *(x.permute(0, 3, 1, 2) for x in results[2:])


@subroutine
def _cubic_slopes(fraction: float) -> Any:
    slopes = pack(-2.25, 3.75, -3.75, 2.25) * fraction + pack(3, -4.5, 3, -1.5)
    return lanes(slopes * fraction + pack(-0.75, 0, 0.75, 0))


@subroutine
def _dot(a: Any, b: Any) -> float:
    return total(a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3])


@subroutine
def _spread_row(target: np.ndarray, at: int, row: Any, taps: Any) -> None:
    """Adds the transpose of `filter_row` to seven values, as two overlapping vectors."""
    (p, q, r, s), (a, b, c, d) = lanes(row), taps
    left = row * a + pack(0, p, q, r) * b + pack(0, 0, p, q) * c + pack(0, 0, 0, p) * d
    right = pack(0, s, 0, 0) * b + pack(0, r, s, 0) * c + pack(0, q, r, s) * d
    left, right = left + load(target, at), right + load(target, at + 3)
    store(target, at + 3, right)
    store(target, at, left)


@subroutine
def _block_backward(
    source: np.ndarray, target: np.ndarray, at: int, stride: int, across: float, down: float, rows: Any
) -> tuple[float, float]:
    """Adds the gradient of `filter_block`'s source to `target`, and returns those of the two fractions."""
    taps, (a, b, c, d), (r0, r1, r2, r3) = cubic_taps(across), cubic_taps(down), rows
    _spread_row(target, at, r0 * a, taps)
    _spread_row(target, at + stride, r0 * b + r1 * a, taps)
    _spread_row(target, at + 2 * stride, r0 * c + r1 * b + r2 * a, taps)
    _spread_row(target, at + 3 * stride, r0 * d + r1 * c + r2 * b + r3 * a, taps)
    _spread_row(target, at + 4 * stride, r1 * d + r2 * c + r3 * b, taps)
    _spread_row(target, at + 5 * stride, r2 * d + r3 * c, taps)
    _spread_row(target, at + 6 * stride, r3 * d, taps)
    return (
        _dot(rows, filter_block(source, at, stride, _cubic_slopes(across), (a, b, c, d))),
        _dot(rows, filter_block(source, at, stride, taps, _cubic_slopes(down))),
    )


@subroutine
def _shift_backward(
    frames: np.ndarray, flow: np.ndarray, place: Any, rows: Any, results: Any, patches: Any
) -> None:
    """The backward pass of `shifted_block`, for the block at `(t, i, j)`."""
    (count, height, width), (t, i, j), (of_frames, of_flow), (patch, spread) = (
        frames.shape,
        place,
        results,
        patches,
    )
    (left, across), (top, down) = split_shift(flow[i, j, t]), split_shift(flow[i, j, count + t])
    top, left = 4 * i + top - 1, 4 * j + left - 1
    if 0 <= top <= height - 7 and 0 <= left <= width - 7:
        slopes = _block_backward(
            frames, of_frames, (t * height + top) * width + left, width, across, down, rows
        )
    else:
        copy_patch(frames, t, top, left, patch)
        for at in range(0, 56, 4):
            store(spread, at, splat(0))
        slopes = _block_backward(patch, spread, 0, 8, across, down, rows)
        for row in range(7):
            inside = np.uintp(min(max(top + row, 0), height - 1))
            for column in range(7):
                of_frames[t, inside, np.uintp(min(max(left + column, 0), width - 1))] += spread[
                    0, row, column
                ]
    of_flow[i, j, t] += slopes[0]
    of_flow[i, j, count + t] += slopes[1]


@kernel
def _warp_backward(
    first: int,
    end: int,
    frames: np.ndarray,
    flow: np.ndarray,
    gradient: np.ndarray,
    of_frames: np.ndarray,
    of_flow: np.ndarray,
) -> None:
    count, height, width = frames.shape
    patches = np.empty((1, 7, 8), np.float32), np.empty((1, 7, 8), np.float32)
    for i in range(first, end):
        for j in range(width // 4):
            for t in range(count):
                rows = load_block(gradient, (t * height + 4 * i) * width + 4 * j, width)
                _shift_backward(frames, flow, (t, i, j), rows, (of_frames, of_flow), patches)


@kernel
def _filter_backward(
    first: int,
    end: int,
    frames: np.ndarray,
    ahead: np.ndarray,
    flow: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    of_frames: np.ndarray,
    of_ahead: np.ndarray,
    of_flow: np.ndarray,
    of_weights: np.ndarray,
) -> None:
    count, height, width = frames.shape
    patches = np.empty((1, 7, 8), np.float32), np.empty((1, 7, 8), np.float32)
    blocks, given = np.empty((count, 16), np.float32), np.empty((count, 16), np.float32)
    for i in range(first, end):
        for j in range(width // 4):
            for t in range(count):
                rows = shifted_block(ahead, t, i, j, flow[i, j, t], flow[i, j, count + t], patches[0])
                store_block(blocks, 16 * t, 4, rows)
                store_block(
                    given, 16 * t, 4, load_block(gradient, (t * height + 4 * i) * width + 4 * j, width)
                )
            for t in range(count):
                own, leaving = load_block(given, 16 * t, 4), np.float32(0)
                rows = shifted_block(frames, t, i, j, flow[i, j, t], flow[i, j, count + t], patches[0])
                with_itself = _dot(own, rows)
                r0 = r1 = r2 = r3 = splat(0)
                for s in range(count):
                    of_weights[i, j, t * count + s] = _dot(own, load_block(blocks, 16 * s, 4)) - with_itself
                    (a, b, c, d), weight = load_block(given, 16 * s, 4), weights[i, j, s * count + t]
                    r0, r1, r2, r3 = r0 + a * weight, r1 + b * weight, r2 + c * weight, r3 + d * weight
                    leaving -= weights[i, j, t * count + s]
                _shift_backward(ahead, flow, (t, i, j), (r0, r1, r2, r3), (of_ahead, of_flow), patches)
                rows = own[0] * leaving, own[1] * leaving, own[2] * leaving, own[3] * leaving
                _shift_backward(frames, flow, (t, i, j), rows, (of_frames, of_flow), patches)
