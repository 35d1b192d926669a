"""The fast Bayesian method: spike-and-slab shrinkage of 8x8xT DCT blocks, on a grid that keeps shifting."""

from subframes.imaging.solvers.bayesian.dct.solver import BayesSolver

__all__ = ["BayesSolver"]
