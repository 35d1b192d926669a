"""The kernels of the aligned stages, on frames `(T, H, W)` that are cut into 4x4 blocks.

Each takes a range of block rows first, for `Threads`. `export/network/alignment.py` says the same in PyTorch.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.net.fused.vectors import lanes, load, pack, splat, store, total


@subroutine
def cubic_taps(fraction: float) -> Any:
    """Keys's kernel with a = -0.75, as in ONNX's GridSample."""
    cubic = pack(-0.75, 1.25, -1.25, 0.75) * fraction + pack(1.5, -2.25, 1.5, -0.75)
    return lanes((cubic * fraction + pack(-0.75, 0, 0.75, 0)) * fraction + pack(0, 1, 0, 0))


@subroutine
def split_shift(shift: float) -> tuple[Any, float]:
    """The whole pixels and the fraction. Whatever the shift, the first is a safe index to clamp."""
    whole = np.floor(shift)
    return min(max(np.int32(whole), -(2**20)), 2**20), shift - whole


@subroutine
def copy_patch(frames: np.ndarray, t: int, top: int, left: int, patch: np.ndarray) -> None:
    """Fills a `(1, 7, 8)` patch, repeating the frame's edge."""
    _, height, width = frames.shape
    for row in range(7):
        inside = np.uintp(min(max(top + row, 0), height - 1))
        for column in range(7):
            patch[0, row, column] = frames[
                np.uintp(t), inside, np.uintp(min(max(left + column, 0), width - 1))
            ]


@subroutine
def filter_row(source: np.ndarray, at: int, taps: Any) -> Any:
    a, b, c, d = taps
    return (
        load(source, at) * a + load(source, at + 1) * b + load(source, at + 2) * c + load(source, at + 3) * d
    )


@subroutine
def filter_block(source: np.ndarray, at: int, stride: int, across: Any, down: Any) -> Any:
    """The four rows of a block, from the 7x7 pixels that start at a flat offset."""
    r0, r1 = filter_row(source, at, across), filter_row(source, at + stride, across)
    r2, r3 = filter_row(source, at + 2 * stride, across), filter_row(source, at + 3 * stride, across)
    r4, r5 = filter_row(source, at + 4 * stride, across), filter_row(source, at + 5 * stride, across)
    r6 = filter_row(source, at + 6 * stride, across)
    a, b, c, d = down
    return (
        r0 * a + r1 * b + r2 * c + r3 * d,
        r1 * a + r2 * b + r3 * c + r4 * d,
        r2 * a + r3 * b + r4 * c + r5 * d,
        r3 * a + r4 * b + r5 * c + r6 * d,
    )


@subroutine
def shifted_block(frames: np.ndarray, t: int, i: int, j: int, dx: float, dy: float, patch: np.ndarray) -> Any:
    """The four rows of block `(i, j)` of frame t, sampled at a shift."""
    _, height, width = frames.shape
    (left, across), (top, down) = split_shift(dx), split_shift(dy)
    top, left = 4 * i + top - 1, 4 * j + left - 1
    if 0 <= top <= height - 7 and 0 <= left <= width - 7:
        at = (t * height + top) * width + left
        return filter_block(frames, at, width, cubic_taps(across), cubic_taps(down))
    copy_patch(frames, t, top, left, patch)
    return filter_block(patch, 0, 8, cubic_taps(across), cubic_taps(down))


@subroutine
def store_block(target: np.ndarray, at: int, stride: int, rows: Any) -> None:
    store(target, at, rows[0])
    store(target, at + stride, rows[1])
    store(target, at + 2 * stride, rows[2])
    store(target, at + 3 * stride, rows[3])


@kernel
def warp(first: int, end: int, frames: np.ndarray, flow: np.ndarray, out: np.ndarray) -> None:
    """`out[t](p) = frames[t](p + flow[t])`. The flow is `(H/4, W/4, 2T)`: all shifts in x, then all in y."""
    count, height, width = frames.shape
    patch = np.empty((1, 7, 8), np.float32)
    for i in range(first, end):
        for t in range(count):
            for j in range(width // 4):
                rows = shifted_block(frames, t, i, j, flow[i, j, t], flow[i, j, count + t], patch)
                store_block(out, (t * height + 4 * i) * width + 4 * j, width, rows)


@subroutine
def load_block(source: np.ndarray, at: int, stride: int) -> Any:
    first, second = load(source, at), load(source, at + stride)
    return first, second, load(source, at + 2 * stride), load(source, at + 3 * stride)


@kernel
def filter_along_motion(
    first: int,
    end: int,
    frames: np.ndarray,
    ahead: np.ndarray,
    flow: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """`out[t] = sum_s w[t, s] (warp(ahead)[s] - warp(frames)[t])`, with weights `(H/4, W/4, T T)`."""
    count, height, width = frames.shape
    patch, blocks = np.empty((1, 7, 8), np.float32), np.empty((count, 16), np.float32)
    are_one = frames.ctypes.data == ahead.ctypes.data
    for i in range(first, end):
        for j in range(width // 4):
            for t in range(count):
                rows = shifted_block(ahead, t, i, j, flow[i, j, t], flow[i, j, count + t], patch)
                store_block(blocks, 16 * t, 4, rows)
            for t in range(count):
                r0 = r1 = r2 = r3 = leaving = splat(0)
                for s in range(count):
                    (a, b, c, d), weight = (
                        load_block(blocks, 16 * s, 4),
                        splat(weights[i, j, np.uintp(t * count + s)]),
                    )
                    r0, r1, r2, r3 = r0 + a * weight, r1 + b * weight, r2 + c * weight, r3 + d * weight
                    leaving += weight
                if are_one:
                    a, b, c, d = load_block(blocks, 16 * t, 4)
                else:
                    a, b, c, d = shifted_block(frames, t, i, j, flow[i, j, t], flow[i, j, count + t], patch)
                rows = r0 - a * leaving, r1 - b * leaving, r2 - c * leaving, r3 - d * leaving
                store_block(out, (t * height + 4 * i) * width + 4 * j, width, rows)


@subroutine
def _corners(frames: np.ndarray, at: int, below: int, is_last: bool) -> Any:
    """The sum over 2x2 pixels, and their differences in x and y. The frame's edge repeats."""
    upper, lower = load(frames, at), load(frames, at + below)
    if is_last:
        (_, a, b, c), (_, d, e, f) = lanes(upper), lanes(lower)
        upper_next, lower_next = pack(a, b, c, c), pack(d, e, f, f)
    else:
        upper_next, lower_next = load(frames, at + 1), load(frames, at + below + 1)
    left, right = upper + lower, upper_next + lower_next
    return left + right, right - left, (lower - upper) + (lower_next - upper_next)


@kernel
def motion_statistics(first: int, end: int, frames: np.ndarray, out: np.ndarray) -> None:
    """Fills `(4T, H/4, W/4)` with the block means that `export.network.alignment.motion_statistics` lists."""
    count, height, width = frames.shape
    pairs, plane = count - 1, height * width
    sums = np.empty((4 * count, 4), np.float32)
    for i in range(first, end):
        for j in range(width // 4):
            for k in range(4 * count):
                store(sums, 4 * k, splat(0))
            xx = xy = yy = splat(0)
            is_last = 4 * j + 4 == width
            for row in range(4 * i, 4 * i + 4):
                at, below = row * width + 4 * j, width if row + 1 < height else 0
                mean = load(frames, at)
                level, across, down = _corners(frames, at, below, is_last)
                for t in range(pairs):
                    mean += load(frames, at + (t + 1) * plane)
                    after = _corners(frames, at + (t + 1) * plane, below, is_last)
                    dt, dx, dy = (
                        (after[0] - level) * 0.25,
                        (after[1] + across) * 0.25,
                        (after[2] + down) * 0.25,
                    )
                    level, across, down = after
                    xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
                    for k, product in ((t, dx * dt), (pairs + t, dy * dt), (2 * pairs + t, dt * dt)):
                        store(sums, 12 + 4 * k, load(sums, 12 + 4 * k) + product)
                mean *= 1 / count
                for t in range(count):
                    deviation, k = load(frames, at + t * plane) - mean, 4 * (3 * count + t)
                    store(sums, k, load(sums, k) + deviation * deviation)
            for k, moment in ((0, xx), (4, xy), (8, yy)):
                store(sums, k, moment * (1 / pairs))
            for k in range(4 * count):
                out[k, i, j] = total(load(sums, 4 * k)) * np.float32(64 * 64 / 16)


@kernel
def halve(first: int, end: int, frames: np.ndarray, out: np.ndarray) -> None:
    """The means of 2x2 pixels, for a range of the result's rows."""
    for t in range(len(out)):
        for row in range(first, end):
            upper, lower, line = frames[t, 2 * row], frames[t, 2 * row + 1], out[t, row]
            for j in range(len(line)):
                line[j] = np.float32(0.25) * (
                    upper[2 * j] + upper[2 * j + 1] + lower[2 * j] + lower[2 * j + 1]
                )


@kernel
def return_and_project(
    first: int,
    end: int,
    filtered: np.ndarray,
    flow: np.ndarray,
    trust: np.ndarray,
    mask: np.ndarray,
    projection: np.ndarray,
    factors: np.ndarray,
    is_first: bool,
    frames: np.ndarray,
    step: np.ndarray,
    remaining: np.ndarray,
    ahead: np.ndarray,
    seen: np.ndarray,
    misfit: np.ndarray,
) -> None:
    """Warps a change back, and takes the rest of one aligned step. It updates the last six arrays.

    `factors` holds the weight of `step`, and the leads of `ahead` and of `seen`, which may be empty.
    """
    count, height, width = frames.shape
    link, lead, seen_lead, plane = factors[0], factors[1], factors[2], height * width
    patch, change = np.empty((1, 7, 8), np.float32), np.empty((count, 4 * width), np.float32)
    # For four rows of pixels. Frames are visited in turn, as all at once they would share the cache's sets.
    residuals, trusted, means = (
        np.empty(4 * width, np.float32),
        np.empty(4 * width, np.float32),
        np.empty(4 * width, np.float32),
    )
    for i in range(first, end):
        top = 4 * i * width
        for n in range(0, 4 * width, 4):
            store(residuals, n, splat(0) if is_first else load(remaining, top + n))
            store(means, n, splat(0))
        for t in range(count):
            for j in range(width // 4):
                rows = shifted_block(filtered, t, i, j, -flow[i, j, t], -flow[i, j, count + t], patch)
                store_block(change, 4 * (t * width + j), width, rows)
            for n in range(0, 4 * width, 4):
                at, own = t * plane + top + n, 4 * t * width + n
                moved, code = load(change, own), load(mask, at)
                if link:
                    moved += load(step, at) * link
                    store(change, own, moved)
                store(residuals, n, load(residuals, n) - code * moved)
                store(means, n, load(means, n) + code * (1 / count))
        for j in range(width // 4):
            squares = splat(0)
            for n in range(4 * j, 4 * width, width):
                residual = load(residuals, n)
                store(trusted, n, residual * trust[i, j, 0])
                store(remaining, top + n, residual - load(trusted, n))
                squares += residual * residual
            misfit[i, j] = total(squares) * np.float32(64 * 64 / 16)
        for t in range(count):
            for n in range(0, 4 * width, 4):
                at, a, b = t * plane + top + n, load(projection, top + n), load(projection, plane + top + n)
                code = load(mask, at)
                moved = load(change, 4 * t * width + n) + (code * a + b) * load(trusted, n)
                stepped, correction = (
                    load(frames, at) + moved,
                    (code - load(means, n)) * (a * load(residuals, n)),
                )
                store(frames, at, stepped)
                store(step, at, moved)
                store(ahead, at, stepped + correction * lead)
                if seen.size:
                    store(seen, at, stepped + correction * seen_lead)
