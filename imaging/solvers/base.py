"""What every method implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    frames: np.ndarray
    """`(P, T, H, W)` float32. It may be the solver's own buffer, valid until its next call."""
    deviation: np.ndarray | None = None
    """The posterior standard deviation of each value in `frames`, if it was asked for."""


class Tile(NamedTuple):
    """A rectangle of one plane's subframes."""

    plane: int
    top: int
    left: int
    frames: np.ndarray
    """`(T, h, w)` float32, with any strides. It may be the solver's own buffer, valid until its next call."""


class DeviceFrames(ABC):
    """One plane's subframes, which stay on the device that made them until the solver's next call."""

    sample: np.ndarray
    """`(T, h, w)`: some of the pixels. It is all NaN if any value at all is not finite."""

    @abstractmethod
    def highlights(self) -> list[Tile]:
        """Two frames, to which a display adapts as it would to all."""

    @abstractmethod
    def encoded(self, gain: float, curve: np.ndarray) -> list[Tile]:
        """`curve[round(gain * value)]`, as uint8."""


class Solver(ABC):
    """Recovers subframes through a mask of shape `(P, B, T, H, W)`, float32.

    P counts planes (1, or 4 for Bayer) and B buckets (1 or 2). Levels, scale and mask order are dealt
    with before a solver sees a measurement.
    """

    description: str
    """Says in logs and sidecars what made the frames. It starts with the method's name."""

    @abstractmethod
    def solve(self, measurement: np.ndarray, ceiling: np.ndarray, posterior: bool = False) -> Estimate:
        """A pure function of its arguments, unless `still` is set.

        `measurement` is `(P, B, H, W)`: finite, contiguous float32, and scaled so that each plane's white
        is about 1. A value at or above `ceiling`, `(P, B)`, is saturated and only a lower bound.
        """

    def solve_tiles(self, measurement: np.ndarray, ceiling: np.ndarray) -> list[Tile]:
        """Returns the frames of `solve` as tiles that cover each plane once, so that none need be copied."""
        return [Tile(plane, 0, 0, x) for plane, x in enumerate(self.solve(measurement, ceiling).frames)]

    def solve_for_display(self, measurement: np.ndarray, ceiling: np.ndarray) -> list[Tile] | DeviceFrames:
        """As `solve_tiles`, for a caller that needs only 8-bit frames of its one plane."""
        return self.solve_tiles(measurement, ceiling)

    def set_mask(self, mask: np.ndarray) -> None:
        """Takes a mask of the same shape and kind: the first one after drift, or the next of a cycle.

        It costs much less than a solve. Later results depend on the first mask and on this one, and on none
        in between.
        """
        raise NotImplementedError(f"{self.description} cannot change its mask")

    def forget(self) -> None:  # noqa: B027
        """Makes the next result independent of earlier measurements."""
