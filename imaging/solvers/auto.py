"""The `auto` method: the network where it suits the camera and while it works, and else `bayes`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.models import MODELS, network_for
from subframes.imaging.solvers.base import DeviceFrames, Estimate, Solver, Tile
from subframes.imaging.solvers.net.artifact import WrongModelError
from subframes.imaging.solvers.net.providers import ProviderError
from subframes.imaging.solvers.registry import build_solver
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log

# Counted in measurements, so that a file gives the same result on a fast machine and a slow one.
_FIRST_RETRY, _LONGEST_RETRY = 8, 8192
_FEW_OPENINGS = 2.8  # At T = 16 the two are about level there.

Result = TypeVar("Result")


def may_fall_back(error: Exception, settings: SolverSettings) -> bool:
    """At start-up, a model or GPU provider that was asked for by name must be there."""
    lacks_named_gpu = isinstance(error, ProviderError) and settings.provider in ("tensorrt", "cuda")
    return settings.method == "auto" and not lacks_named_gpu and not isinstance(error, WrongModelError)


def _why_bayes_is_better(mask: np.ndarray, settings: SolverSettings) -> str | None:
    """As measured against the shipped networks by benchmarks/models.py, unless a setting asks for them."""
    is_left_open = (settings.provider, settings.precision, settings.still) == ("auto", "auto", None)
    if not is_left_open or settings.model not in MODELS:
        return None
    if mask.shape[1] == 2:
        return "the better choice for two buckets"
    rows = mask[..., :: max(1, mask.shape[-2] // 128) | 1, :]
    openings, subframes = _openings(rows), mask.shape[2]
    is_sparse = openings < min(_FEW_OPENINGS, 1 + (subframes - 1) / 4)
    if is_sparse and network_for(settings.model, mask, settings.planes == "joint") == "fast":
        # This one has learned sparse masks, and is ahead as long as most pixels open at all.
        is_sparse = np.median(sums := rows.sum(axis=2)) < sums.mean() / 2
    return "the better choice for a sparse mask" if is_sparse else None


def _openings(rows: np.ndarray) -> float:
    """Over how many subframes a pixel spreads its light: `sum (sum_t m)^2 / sum m^2`.

    It is 1 for a one-hot mask, and `1 + (T - 1) p` for a random one. Dark pixels and the scale do not count.
    """
    return float(np.square(rows.sum(axis=2)).sum() / max(np.square(rows).sum(), 1e-30))


class AutoSolver(Solver):
    def __init__(
        self, mask: np.ndarray, settings: SolverSettings, threads: int, order: BayerOrder | None
    ) -> None:
        self._mask, self._settings, self._threads, self._order = mask, settings, threads, order
        self._network: Solver | None = None
        self._fallback: Solver | None = None
        self._latest_mask: np.ndarray | None = None
        self._cause = ""
        self._until_retry: float = np.inf
        self._retry_interval = _FIRST_RETRY
        if cause := _why_bayes_is_better(mask, settings):
            self._cause = cause
            log.info("choosing bayes", cause=self._cause)
        else:
            try:
                self._network = self._build("net")
            except Exception as error:
                if not may_fall_back(error, settings):
                    raise
                self._give_up_network(error)
        self.description = (
            self._network.description if self._network else f"{self._bayes().description}, {self._cause}"
        )

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        return self._with_either(lambda solver: solver.solve(measurement, ceiling, posterior), posterior)

    def solve_tiles(self, measurement: np.ndarray, ceiling: np.ndarray) -> list[Tile]:
        return self._with_either(lambda solver: solver.solve_tiles(measurement, ceiling), False)

    def solve_for_display(self, measurement: np.ndarray, ceiling: np.ndarray) -> list[Tile] | DeviceFrames:
        return self._with_either(lambda solver: solver.solve_for_display(measurement, ceiling), False)

    def set_mask(self, mask: np.ndarray) -> None:
        self._latest_mask = mask
        if self._fallback:
            self._fallback.set_mask(mask)
        try:
            if self._network:
                self._network.set_mask(mask)
        except WrongModelError:
            raise
        except Exception as error:
            self._retry_later(error)

    def forget(self) -> None:
        if self._network:
            self._network.forget()

    def _with_either(self, solve: Callable[[Solver], Result], posterior: bool) -> Result:
        if not posterior and (self._network or self._until_retry <= 0):
            try:
                self._network = self._network or self._build("net")
                result = solve(self._network)
            except Exception as error:
                self._retry_later(error)
            else:
                self.description = self._network.description
                # The back-off eases gradually, or a network that fails now and then would be rebuilt forever.
                self._retry_interval = max(_FIRST_RETRY, self._retry_interval - 1)
                return result
        self._until_retry -= 1
        cause = "as a network gives no posterior" if posterior else self._cause
        self.description = f"{self._bayes().description}, {cause}"
        return solve(self._bayes())

    def _retry_later(self, error: Exception) -> None:
        self._give_up_network(error)
        self._until_retry = self._retry_interval
        self._retry_interval = min(2 * self._retry_interval, _LONGEST_RETRY)

    def _give_up_network(self, error: Exception) -> None:
        self._network, self._cause = None, f"as a fallback: {(cause := ' '.join(str(error).split())[:300])}"
        log.warning("falling back to bayes", cause=cause)

    def _bayes(self) -> Solver:
        self._fallback = self._fallback or self._build("bayes")
        return self._fallback

    def _build(self, method: str) -> Solver:
        settings = self._settings.model_copy(update={"method": method})
        solver = build_solver(self._mask, settings, self._threads, self._order)
        if self._latest_mask is not None:
            solver.set_mask(self._latest_mask)
        return solver
