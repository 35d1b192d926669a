"""The paper's Bayesian method: a tree-structured spike-and-slab prior on Daubechies-8 x DCT coefficients."""

from subframes.imaging.solvers.bayesian.wavelet.solver import BayesWaveletSolver

__all__ = ["BayesWaveletSolver"]
