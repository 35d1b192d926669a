"""Numba building blocks that the training-free solvers share."""
