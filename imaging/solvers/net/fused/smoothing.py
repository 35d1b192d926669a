"""The aligned stages' smoothing within each frame. `export/network/smoothing.py` says the same in PyTorch.

Its two blurs are triangles of three and of seven pixels, each way, with the frame's edge repeated.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.net.fused.vectors import lanes, load, splat, store


@subroutine
def _triangle(a: Any, b: Any, c: Any) -> Any:
    return (a + c) + (b + b)


@subroutine
def blur_columns(frames: np.ndarray, t: int, i: int, lines: np.ndarray) -> None:
    """Fills `(2, 4, W + 8)` with block row i, blurred downwards finely and widely, and not yet scaled."""
    _, height, width = frames.shape
    top, stride = (t * height + 4 * i) * width, width + 8
    above, below = width if i else 0, width if 4 * i + 4 < height else 0
    for x in range(0, width, 4):
        at, last = top + x, top + x + 3 * width
        a, b, c = load(frames, at - 3 * above), load(frames, at - 2 * above), load(frames, at - above)
        d, e, f, g = (
            load(frames, at),
            load(frames, at + width),
            load(frames, last - width),
            load(frames, last),
        )
        h, k, m = load(frames, last + below), load(frames, last + 2 * below), load(frames, last + 3 * below)
        fine = _triangle(c, d, e), _triangle(d, e, f), _triangle(e, f, g), _triangle(f, g, h)
        wide = (
            _triangle(_triangle(a, b, c), fine[0], fine[2]),
            _triangle(_triangle(b, c, d), fine[1], fine[3]),
            _triangle(fine[0], fine[2], _triangle(g, h, k)),
            _triangle(fine[1], fine[3], _triangle(h, k, m)),
        )
        for row in range(4):
            store(lines, row * stride + x + 4, fine[row])
            store(lines, (row + 4) * stride + x + 4, wide[row])
    for start in range(0, 8 * stride, stride):
        store(lines, start, splat(lanes(load(lines, start + 4))[0]))
        store(lines, start + width + 4, splat(lanes(load(lines, start + width))[3]))


@subroutine
def fine_blur(lines: np.ndarray, at: int) -> Any:
    """Finishes the fine blur of the four pixels at a flat offset."""
    return _triangle(load(lines, at - 1), load(lines, at), load(lines, at + 1)) * (1 / 16)


@subroutine
def wide_blur(lines: np.ndarray, at: int) -> Any:
    """Likewise the wide one."""
    return (
        (load(lines, at - 3) + load(lines, at + 3)) * (1 / 256)
        + (load(lines, at - 2) + load(lines, at + 2)) * (2 / 256)
        + (load(lines, at - 1) + load(lines, at + 1)) * (3 / 256)
        + load(lines, at) * (4 / 256)
    )


@kernel
def smooth(
    first: int,
    end: int,
    frames: np.ndarray,
    ahead: np.ndarray,
    gates: np.ndarray,
    link: float,
    step: np.ndarray,
) -> None:
    """Sets `step` to the smoothing plus `link` times itself, for block rows. Gates are `(H/4, W/4, 4)`.

    A link of 0 ignores what `step` holds.
    """
    count, height, width = frames.shape
    own, led = np.empty((2, 4, width + 8), np.float32), np.empty((2, 4, width + 8), np.float32)
    stride = width + 8
    for t in range(count):
        for i in range(first, end):
            blur_columns(frames, t, i, own)
            blur_columns(ahead, t, i, led)
            for j in range(width // 4):
                fine, wide, fine_lead, wide_lead = lanes(load(gates, i * width + 4 * j))
                for row in range(4):
                    at, near = (t * height + 4 * i + row) * width + 4 * j, row * stride + 4 * j + 4
                    far = near + 4 * stride
                    change = fine_blur(own, near) * (fine - fine_lead) + fine_blur(led, near) * fine_lead
                    change += wide_blur(own, far) * (wide - wide_lead) + wide_blur(led, far) * wide_lead
                    change -= load(frames, at) * (fine + wide)
                    store(step, at, change + load(step, at) * link if link else change)
