"""Takes up a GPU that appears after the start, as a Jetson's may when the service starts at boot."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from subframes.imaging.solvers.net.gpu import driver
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log

_POLL_SECONDS = 10.0

Built = TypeVar("Built")


class LateGpu(Generic[Built]):
    """Calls `build` on a thread of its own once a missing GPU appears, so that solving goes on meanwhile.

    Create it before the first solver, or a GPU that appears between the two would be missed. It does
    nothing if the GPU is there already, if no driver is installed, or if the settings leave no choice.
    """

    def __init__(self, settings: SolverSettings, build: Callable[[], Built]) -> None:
        self._built: list[Built] = []
        self._closed = threading.Event()
        is_open = settings.provider == "auto" and settings.method in ("auto", "net")
        if is_open and driver.has_driver() and not driver.first_gpu_name():
            threading.Thread(target=self._wait, args=[build], name="late GPU", daemon=True).start()

    def take(self) -> Built | None:
        """Returns what `build` returned, once. Until then, and afterwards, it returns None."""
        return self._built.pop() if self._built else None

    def close(self) -> None:
        self._closed.set()

    def _wait(self, build: Callable[[], Built]) -> None:
        while not self._closed.wait(_POLL_SECONDS):
            if name := driver.first_gpu_name():
                log.info("a GPU has appeared", gpu=name)
                self._built.append(build())
                return
