"""Stochastic Gauss-Newton on the mean log squared error, with derivatives by finite differences.

A solve gives thousands of errors, not just one score, so one solve for each constant yields a whole Hessian.
The search runs the shipped kernels themselves, and needs no differentiable copy of them.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, get_type_hints

import numpy as np
from scipy.special import expit, logit

# Past 50 dB nobody sees a gain, and still scenes would otherwise decide the fit.
LEAST_ERROR = 1e-5
# A power acts on a log that spans several units, so it moves in smaller steps than a factor.
_POWER_UNIT = 0.4
_LONGEST_MOVE = 0.5


def _leaves(constants: NamedTuple) -> Iterator[tuple[str, float, float | None, float | None]]:
    for name, hint in get_type_hints(type(constants), include_extras=True).items():
        value = getattr(constants, name)
        yield from _leaves(value) if isinstance(value, tuple) else [(name, value, *hint.__metadata__)]


def to_vector(constants: NamedTuple) -> np.ndarray:
    """Maps nested constants to numbers that may take any value."""
    return np.array(
        [
            value / _POWER_UNIT if low is None else np.log(value) if high is None else logit(value / high)
            for _, value, low, high in _leaves(constants)
        ]
    ).clip(-30, 30)


def from_vector(vector: np.ndarray, like: NamedTuple) -> NamedTuple:
    """Undoes `to_vector`."""
    values = (
        x * _POWER_UNIT if low is None else np.exp(x) if high is None else high * expit(np.clip(x, -4, 4))
        for x, (_, _, low, high) in zip(vector, _leaves(like), strict=True)
    )

    def rebuilt(part: NamedTuple) -> NamedTuple:
        return type(part)(*(rebuilt(x) if isinstance(x, tuple) else float(next(values)) for x in part))

    return rebuilt(like)


def log_error(errors: np.ndarray) -> float:
    """Returns the loss of one sample, in dB."""
    return 10 * np.log10(np.mean(np.square(errors)) + LEAST_ERROR)


class Search:
    def __init__(self, constants: NamedTuple, probe: float, seed: int, only: Sequence[str] = ()) -> None:
        """`only` names the constants that may change. All do if it is empty."""
        is_free = [not only or name in only for name, *_ in _leaves(constants)]
        self._axes = np.eye(len(is_free))[is_free]
        self.constants, self._probe, self._rng = constants, probe, np.random.default_rng(seed)
        self._hessian = self._velocity = 0.0

    def step(
        self, problems: Iterator[tuple[Callable[[NamedTuple], np.ndarray], float]], rate: float
    ) -> float:
        """Takes one step, and returns the mean gain over the reference before it, in dB.

        A problem is a function from constants to errors, and the loss of a reference method. Those where the
        lead over the reference is small count up to four times, so that no kind of camera is given up.
        """
        start = to_vector(self.constants)
        signs = (1, -1)
        probes = [
            [from_vector(start + sign * self._probe * axis, self.constants) for sign in signs]
            for axis in self._axes
        ]
        gradient, hessian, leads = 0.0, 0.0, []
        for errors_of, reference in problems:
            errors = errors_of(self.constants).ravel()
            leads.append(reference - log_error(errors))
            sides = self._rng.integers(2, size=len(probes))
            jacobian = np.stack(
                [
                    (errors_of(pair[side]).ravel() - errors) * np.float32(signs[side] / self._probe)
                    for pair, side in zip(probes, sides, strict=True)
                ]
            )
            weight = (1 + 3 * expit(2 * (1 - leads[-1]))) / (errors @ errors + LEAST_ERROR * errors.size)
            gradient, hessian = (
                gradient + weight * (jacobian @ errors),
                hessian + weight * (jacobian @ jacobian.T),
            )
        self._hessian = 0.7 * self._hessian + 0.3 * hessian if np.ndim(self._hessian) else hessian
        scale = np.diag(self._hessian)
        move = -np.linalg.solve(self._hessian + np.diag(0.03 * scale + 0.01 * np.median(scale)), gradient)
        self._velocity = 0.5 * self._velocity + rate * move / max(1, np.abs(move).max() / _LONGEST_MOVE)
        self.constants = from_vector(start + self._velocity @ self._axes, self.constants)
        return float(np.mean(leads))
