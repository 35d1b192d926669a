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
from subframes.imaging.solvers.net.gpu import first_gpu_name
from subframes.imaging.solvers.reconstructor import Reconstructor
from subframes.imaging.solvers.settings import SolverSettings
from subframes.process import available_cores

Result = TypeVar("Result")

# Each thread has a solver of its own, which larger frames have no memory for.
_MOST_MASK_VALUES = 2**22


def pool_size(camera: Camera, settings: SolverSettings) -> int:
    if settings.still is not None:  # Each measurement then builds on the one before.
        return 1
    is_even = (settings.threads or available_cores()) % 2 == 0
    return 2 if is_even and camera.mask.size <= _MOST_MASK_VALUES and first_gpu_name() is None else 1


class ReconstructorPool:
    def __init__(self, camera: Camera, settings: SolverSettings, count: int) -> None:
        self.threads = settings.threads or available_cores()
        keywords = settings.model_dump() | {"threads": self.threads // count}
        self.reconstructors = [Reconstructor(camera, **keywords) for _ in range(count)]
        self._executor = ThreadPoolExecutor(count, "solver")
        self._idle = deque(self.reconstructors)

    def submit(self, work: Callable[[Reconstructor], Result]) -> Future[Result]:
        """The first reconstructor to be free takes it, since one of them may be sharing its core."""
        return self._executor.submit(self._run, work)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)

    def _run(self, work: Callable[[Reconstructor], Result]) -> Result:
        reconstructor = self._idle.popleft()
        try:
            return work(reconstructor)
        finally:
            self._idle.append(reconstructor)
