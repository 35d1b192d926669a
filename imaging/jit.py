"""How kernels are compiled, and run on several threads."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# NumPy's error model drops the test for division by zero, which would keep loops from vectorising.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_KEEPING_NAN = {"contract", "nsz", "reassoc"}


class _Cache(FunctionCache):
    """numba does not sync its cache, so a power cut can leave files that it would fail on at every start."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first loads the whole compiler, and SciPy. Compiled code needs only the runtime.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        # A full disk costs only the time to compile again.
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(*arguments)


def kernel(function: Callable[..., Any], keeps_nan: bool = False) -> Any:
    """Compiles a function that Python calls, and caches it. Without `keeps_nan`, it takes all as finite.

    numba sees changes to the kernel's own file only, so constants come as arguments.
    """
    compiled: Any = numba.njit(fastmath=_KEEPING_NAN if keeps_nan else True, **_OPTIONS)(function)
    compiled._cache = _Cache(function)
    return compiled


def subroutine(function: Callable[..., Any], keeps_nan: bool = False) -> Any:
    """For what only kernels call. It cannot allocate, and so is spared counting references to its arrays."""
    inlined = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return numba.njit(fastmath=_KEEPING_NAN if keeps_nan else True, **inlined, **_OPTIONS)(function)


class Threads:
    """Shares a range out among threads, which sleep between calls, unlike numba's own."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._pool = ThreadPoolExecutor(count, "solver")

    def run(self, function: Callable[..., None], length: int, *arguments: Any, least: int = 4) -> None:
        """Calls `function(first, end, *arguments)` on parts of `range(length)`, each `least` long or more."""
        parts = max(1, min(self._count, length // least))
        own, *rest = pairwise(length * part // parts for part in range(parts + 1))
        others = [self._pool.submit(function, *bounds, *arguments) for bounds in rest]
        function(*own, *arguments)
        for other in others:
            other.result()
