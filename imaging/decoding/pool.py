"""Solves a file's measurements two at a time.

Threads that share one measurement wait for each other at every layer, and so all stall whenever a writer
takes one core for a moment. Separate measurements do not.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.solving import MeasurementSolver
from subframes.imaging.solvers.net.gpu import first_gpu_name
from subframes.imaging.solvers.settings import SolverSettings
from subframes.process import available_cores

Result = TypeVar("Result")

# Each thread has a solver of its own, which larger frames have no memory for.
_MOST_MASK_VALUES = 2**20


def pool_size(camera: Camera, settings: SolverSettings) -> int:
    """How many measurements are best solved at a time."""
    if settings.still is not None:  # Each measurement then builds on the one before.
        return 1
    is_even = (settings.threads or available_cores()) % 2 == 0
    return 2 if is_even and camera.mask.size <= _MOST_MASK_VALUES and first_gpu_name() is None else 1


class SolverPool:
    """`count` solvers for one camera, which divide the settings' threads among them."""

    def __init__(self, camera: Camera, settings: SolverSettings, count: int) -> None:
        threads = max(1, (settings.threads or available_cores()) // count)
        self.solvers = [MeasurementSolver(camera, settings, threads) for _ in range(count)]
        self._executor = ThreadPoolExecutor(count, "solver")
        self._idle = deque(self.solvers)

    def submit(self, work: Callable[[MeasurementSolver], Result]) -> Future[Result]:
        """The first solver to be free takes the work, since one of them may be sharing its core."""
        return self._executor.submit(self._run, work)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _run(self, work: Callable[[MeasurementSolver], Result]) -> Result:
        solver = self._idle.popleft()
        try:
            return work(solver)
        finally:
            self._idle.append(solver)
