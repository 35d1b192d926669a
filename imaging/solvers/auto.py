"""The `auto` method: the network where it suits the camera and while it works, and else `bayes`."""

from __future__ import annotations

import numpy as np

from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.models import MODELS
from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.net.artifact import WrongModelError
from subframes.imaging.solvers.net.providers import ProviderError
from subframes.imaging.solvers.registry import build_solver
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log

# Counted in measurements, so that a file gives the same result on a fast machine and a slow one.
_FIRST_RETRY, _LONGEST_RETRY = 8, 8192


def may_fall_back(error: Exception, settings: SolverSettings) -> bool:
    """At start-up, a model or GPU provider that was asked for by name must be there."""
    lacks_named_gpu = isinstance(error, ProviderError) and settings.provider in ("tensorrt", "cuda")
    return settings.method == "auto" and not lacks_named_gpu and not isinstance(error, WrongModelError)


def _bayes_is_better(mask: np.ndarray, settings: SolverSettings) -> bool:
    """As measured against the shipped model, unless a setting asks for the network."""
    is_left_open = (settings.provider, settings.precision, settings.still) == ("auto", "auto", None)
    return is_left_open and settings.model in MODELS and mask.shape[1] == 2


class AutoSolver(Solver):
    def __init__(
        self, mask: np.ndarray, settings: SolverSettings, threads: int, order: BayerOrder | None
    ) -> None:
        self._mask, self._settings, self._threads, self._order = mask, settings, threads, order
        self._network: Solver | None = None
        self._fallback: Solver | None = None
        self._cause = ""
        self._until_retry: float = np.inf
        self._retry_interval = _FIRST_RETRY
        if _bayes_is_better(mask, settings):
            self._cause = "the better choice for two buckets"
            log.info("choosing bayes", cause=self._cause)
        else:
            try:
                self._network = self._build("net")
            except Exception as error:
                if not may_fall_back(error, settings):
                    raise
                self._give_up_network(error)
        self.description = self._network.description if self._network else self._fallback_description()

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        if posterior:
            self._cause = "as a network gives no posterior"
        elif self._network or self._until_retry <= 0:
            try:
                return self._solve_with_network(measurement, ceiling)
            except Exception as error:
                self._give_up_network(error)
                self._until_retry = self._retry_interval
                self._retry_interval = min(2 * self._retry_interval, _LONGEST_RETRY)
        self._until_retry -= 1
        self.description = self._fallback_description()
        return self._bayes().solve(measurement, ceiling, posterior)

    def forget(self) -> None:
        if self._network:
            self._network.forget()

    def _solve_with_network(self, measurement: np.ndarray, ceiling: np.ndarray) -> Estimate:
        self._network = self._network or self._build("net")
        estimate = self._network.solve(measurement, ceiling)
        self.description = self._network.description
        # The back-off eases gradually, or a network that fails now and then would be rebuilt without end.
        self._retry_interval = max(_FIRST_RETRY, self._retry_interval - 1)
        return estimate

    def _give_up_network(self, error: Exception) -> None:
        self._network, self._cause = None, f"as a fallback: {(cause := ' '.join(str(error).split())[:300])}"
        log.warning("falling back to bayes", cause=cause)

    def _bayes(self) -> Solver:
        self._fallback = self._fallback or self._build("bayes")
        return self._fallback

    def _fallback_description(self) -> str:
        return f"{self._bayes().description}, {self._cause}"

    def _build(self, method: str) -> Solver:
        return build_solver(
            self._mask, self._settings.model_copy(update={"method": method}), self._threads, self._order
        )
