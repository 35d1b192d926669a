"""How the solvers' kernels are compiled, and run on several threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba

# NumPy's error model drops the test for division by zero, which would keep loops from vectorising.
kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")

# A band repeats a few rows of its neighbours' work, and waking a thread takes time.
_MIN_BAND_ROWS = 32


class Bands:
    """Shares the rows of a frame out among threads, which sleep between calls, unlike numba's own."""

    def __init__(self, height: int, threads: int) -> None:
        count = max(1, min(threads, height // _MIN_BAND_ROWS))
        self._bands = list(pairwise(height * band // count for band in range(count + 1)))
        self._pool = ThreadPoolExecutor(count, "solver")

    def run(self, function: Callable[..., None], *arguments: Any) -> None:
        """Calls `function(first_row, end_row, *arguments)` for each band, and waits for all."""
        others = [self._pool.submit(function, *band, *arguments) for band in self._bands[1:]]
        function(*self._bands[0], *arguments)
        for other in others:
            other.result()
