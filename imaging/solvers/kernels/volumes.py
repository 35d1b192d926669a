"""How the training-free methods store K planes: as one `(H, K, W)` volume with mirrored margins."""

from __future__ import annotations

import numpy as np

from subframes.imaging.jit import kernel, subroutine
from subframes.imaging.solvers.kernels.blocks import SIDE

MARGIN = SIDE
# A cache line of floats. It is also what four wavelet levels divide by.
LINE = 16


@kernel
def aligned_zeros(shape: tuple[int, int, int]) -> np.ndarray:
    """It starts on a cache line. Vectors that straddle two take twice as long to load and store."""
    size = shape[0] * shape[1] * shape[2]
    values = np.zeros(size + LINE, np.float32)
    start = -np.int64(values.ctypes.data // 4) % LINE
    return values[start : start + size].reshape(shape)


@subroutine
def copy_row(source: np.ndarray, target: np.ndarray) -> None:
    """Fills `target`. numba's own slice assignment does not vectorise."""
    for j in range(len(target)):
        target[j] = source[j]


def volume_of(planes: np.ndarray) -> np.ndarray:
    """`(..., H, W)` to a volume, with the leading axes as one."""
    height, width = planes.shape[-2:]
    rows, lines = (-(-(length + 2 * MARGIN) // LINE) for length in (height, width))
    # With an odd number of cache lines in a row, the rows of a block do not evict each other.
    below, right = rows * LINE - height - MARGIN, (lines | 1) * LINE - width - MARGIN
    by_rows = planes.reshape(-1, height, width).swapaxes(0, 1)
    padded = np.pad(by_rows, ((MARGIN, below), (0, 0), (MARGIN, right)), "symmetric")
    return np.ascontiguousarray(padded, np.float32)


def planes_of(volumes: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A `(..., K, H, W)` view of volumes, without their margins."""
    return volumes[..., MARGIN : MARGIN + size[0], :, MARGIN : MARGIN + size[1]].swapaxes(-3, -2)
