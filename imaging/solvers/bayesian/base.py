"""What the two Bayesian methods share: they solve each plane alone, and can give a posterior."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from subframes.imaging.jit import Threads
from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.bayesian.constants import PosteriorWeights
from subframes.imaging.solvers.bayesian.posterior import VarianceAccumulator
from subframes.imaging.solvers.bayesian.spectral_mask import SpectralMask
from subframes.imaging.solvers.kernels.data_step import Sensing
from subframes.imaging.solvers.kernels.volumes import planes_of


class BayesianSolver(Solver):
    posterior_weights: PosteriorWeights

    def __init__(self, mask: np.ndarray, threads: int) -> None:
        self._threads = Threads(threads)
        self._masks = [SpectralMask(plane) for plane in mask]
        height, _, subframes, width = self._masks[0].codes.shape
        self._frames = np.empty((len(mask), height, subframes, width), np.float32)

    def set_mask(self, mask: np.ndarray) -> None:
        for prepared, plane in zip(self._masks, mask, strict=True):
            prepared.set_codes(plane)

    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        deviations = []
        for plane, mask in enumerate(self._masks):
            spread = VarianceAccumulator(mask) if posterior else None
            self._solve_plane(
                plane, mask.sensing(measurement[plane], ceiling[plane]), self._frames[plane], spread
            )
            if spread:
                deviations.append(spread.deviation(self.posterior_weights))
        size = measurement.shape[-2:]
        return Estimate(
            planes_of(self._frames, size), planes_of(np.stack(deviations), size) if posterior else None
        )

    def spread_of(
        self, measurement: np.ndarray, ceiling: np.ndarray
    ) -> tuple[np.ndarray, VarianceAccumulator]:
        """Returns the first plane's volume and the parts of its posterior, to fit the weights on."""
        spread = VarianceAccumulator(mask := self._masks[0])
        self._solve_plane(0, mask.sensing(measurement[0], ceiling[0]), self._frames[0], spread)
        return self._frames[0], spread

    @abstractmethod
    def _solve_plane(
        self, plane: int, sensing: Sensing, frames: np.ndarray, spread: VarianceAccumulator | None
    ) -> None:
        """Fills the volume `frames`, and adds its last steps to `spread`."""
