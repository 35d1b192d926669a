"""The kernels between the plain stages' denoisers, for one bucket and a multiple of four frames.

Frames are `(H/2, W/2, 4T)`: each 2x2 cell's four pixels, each with its T values. `pixels` is
`(H/2, W/2, 4, 4)`, and holds for each pixel its measurement, its least residual, and the a and b of the
projection `(a mask + b) residual`. `export/network/data_steps.py` says the same in PyTorch.
"""

from __future__ import annotations

import numpy as np

from subframes.imaging.jit import kernel
from subframes.imaging.solvers.net.fused.vectors import lanes, load, splat, store, total, value_at


@kernel
def start(
    first: int,
    end: int,
    measurement: np.ndarray,
    ceilings: np.ndarray,
    planar_mask: np.ndarray,
    projection: np.ndarray,
    borrowed: float,
    pixels: np.ndarray,
    mask: np.ndarray,
    frames: np.ndarray,
    correction: np.ndarray,
) -> None:
    """Fills the last four from planar inputs. The frames are a still scene, projected."""
    count, height, width = planar_mask.shape
    openings = np.empty(4, np.float32)
    for i in range(first, end):
        for j in range(width // 2):
            light = all_open = np.float32(0)
            for p in range(4):
                row, column, opening = np.uintp(2 * i + p // 2), np.uintp(2 * j + p % 2), np.float32(0)
                for t in range(count):
                    value = value_at(planar_mask, t * height * width + np.intp(row) * width + np.intp(column))
                    mask[i, j, np.uintp(p * count + t)] = value
                    opening += value
                y = measurement[row, column]
                pixels[i, j, p, 0], pixels[i, j, p, 1] = y, -1e4 if y < ceilings[p] else 0
                pixels[i, j, p, 2], pixels[i, j, p, 3] = (
                    projection[0, row, column],
                    projection[1, row, column],
                )
                openings[p], light, all_open = opening, light + y, all_open + opening
            for p in range(4):
                pixel = (i * (width // 2) + j) * 4 + p
                y, least, a, b = lanes(load(pixels, 4 * pixel))
                shared = openings[p] + borrowed * all_open
                image = (y + borrowed * light) * shared / (shared * shared + np.float32(0.004))
                residual = max(y - openings[p] * image, least)
                for at in range(pixel * count, (pixel + 1) * count, 4):
                    step = (load(mask, at) * a + b) * residual
                    store(correction, at, step)
                    store(frames, at, step + image)


@kernel
def step(
    first: int,
    end: int,
    pixels: np.ndarray,
    mask: np.ndarray,
    change: np.ndarray,
    trust: np.ndarray,
    links: np.ndarray,
    newest: int,
    directions: np.ndarray,
    frames: np.ndarray,
    correction: np.ndarray,
) -> None:
    """Adds the change, extrapolates along `directions`, and projects.

    The step taken replaces direction `newest`, unless that is negative. An empty `trust` means 1.
    """
    count, per_row, size = frames.shape[2] // 4, 4 * frames.shape[1], frames.size
    for pixel in range(first * per_row, end * per_row):
        seen = splat(0)
        for at in range(pixel * count, (pixel + 1) * count, 4):
            moved = load(change, at)
            for link in range(len(links)):
                moved -= load(directions, link * size + at) * links[link]
            store(correction, at, moved)
            seen += load(mask, at) * (load(frames, at) + moved)
        y, least, a, b = lanes(load(pixels, 4 * pixel))
        residual = max(y - total(seen), least) * (value_at(trust, pixel) if trust.size else np.float32(1))
        for at in range(pixel * count, (pixel + 1) * count, 4):
            projected = (load(mask, at) * a + b) * residual
            moved = load(correction, at) + projected
            store(correction, at, projected)
            store(frames, at, load(frames, at) + moved)
            if newest >= 0:
                store(directions, newest * size + at, moved)


@kernel
def to_planes(first: int, end: int, frames: np.ndarray, out: np.ndarray) -> None:
    """To `(T, H, W)`."""
    count, cells = len(out), frames.shape[1]
    for row in range(2 * first, 2 * end):
        for t in range(count):
            at, line = (row // 2 * cells * 4 + row % 2 * 2) * count + t, out[t, row]
            for j in range(cells):
                line[2 * j] = value_at(frames, at + 4 * j * count)
                line[2 * j + 1] = value_at(frames, at + (4 * j + 1) * count)


@kernel
def still_scene(
    first: int,
    end: int,
    pixels: np.ndarray,
    mask: np.ndarray,
    frames: np.ndarray,
    head: np.ndarray,
    damping: float,
    out: np.ndarray,
) -> None:
    """Fills `(H, W)` with the early exit's image. `head` starts with four offsets and four spreads."""
    count, cells = frames.shape[2] // 4, frames.shape[1]
    for row in range(2 * first, 2 * end):
        line = out[row]
        for column in range(2 * cells):
            cell, p = row // 2 * cells + column // 2, row % 2 * 2 + column % 2
            pixel, level, opened = 4 * cell + p, splat(0), splat(0)
            for at in range(pixel * count, (pixel + 1) * count, 4):
                level, opened = level + load(frames, at), opened + load(mask, at)
            at = cell * head.shape[2] + p
            guess, spread = total(level) / np.float32(count) + value_at(head, at), value_at(head, at + 4)
            (y, least, _, _), opening = lanes(load(pixels, 4 * pixel)), total(opened)
            line[column] = guess + opening * max(y - opening * guess, least) / (
                opening**2 + spread**2 + damping
            )
