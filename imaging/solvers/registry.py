"""Builds the solver that the settings name. Each is imported only when used, as all are slow to import."""

from __future__ import annotations

import numpy as np

from subframes.imaging.camera.bayer import BayerOrder
from subframes.imaging.solvers.base import Solver
from subframes.imaging.solvers.settings import SolverSettings


def build_solver(
    mask: np.ndarray, settings: SolverSettings, threads: int, order: BayerOrder | None = None
) -> Solver:
    if settings.method == "auto":
        from subframes.imaging.solvers.auto import AutoSolver

        return AutoSolver(mask, settings, threads, order)
    if settings.method == "net":
        from subframes.imaging.solvers.net.solver import NetSolver

        return NetSolver(mask, settings, threads, order)
    if settings.method == "bayes":
        from subframes.imaging.solvers.bayesian.dct import BayesSolver

        return BayesSolver(mask, settings, threads)
    if settings.method == "bayes-wavelet":
        from subframes.imaging.solvers.bayesian.wavelet import BayesWaveletSolver

        return BayesWaveletSolver(mask, settings, threads)
    from subframes.imaging.solvers.gap_tv import GapTvSolver

    return GapTvSolver(mask, settings, threads)
