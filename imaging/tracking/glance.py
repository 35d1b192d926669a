"""The cheap test that every measurement gets: does it still look as it did at the last full check?"""

from __future__ import annotations

import numpy as np

from subframes.imaging.tracking.fit import Fit
from subframes.imaging.tracking.sample import detail

_BLOCKS = 32


class Glance:
    """Remembers how well some of a fit's blocks matched the mask, and how bright they were."""

    def __init__(self, fit: Fit) -> None:
        chosen = slice(None, None, -(-len(fit.sample.corners) // _BLOCKS))
        self._sampler, self._pose, self._black = fit.sampler, fit.pose, float(fit.levels.black[0])
        self._corners = fit.sample.corners[chosen]
        self._places: np.ndarray | None = None
        self._expected: dict[int, np.ndarray] = {}
        self.likeness, self._level = self._measured(fit.sample.counts[0, chosen], fit.index)

    def has_changed(self, counts: np.ndarray, index: int) -> bool:
        """Whether `counts`, `(planes, buckets, H, W)`, differ in their light or their match with a mask."""
        if self._places is None:
            self._places = self._sampler.places(self._corners)
        cells = np.take(counts, self._places)
        likeness, level = self._measured(cells.astype(np.float32), index)
        has_faded = self.likeness - likeness > 0.03 + 0.5 * self.likeness * (1 - self.likeness)
        has_appeared = likeness > self.likeness + 0.2
        return (
            has_faded
            or has_appeared
            or abs(level - self._level) > 0.5 * min(level, self._level)
            or np.isnan(likeness)
        )

    def _measured(self, cells: np.ndarray, index: int) -> tuple[float, float]:
        """The mean correlation of the cells with the mask, and the root mean square of their light."""
        if index not in self._expected:
            sums = self._sampler.mask_cells(self._sampler.mask_sum(index)[0], self._corners, self._pose)
            self._expected[index] = _unit(detail(sums))
        light = cells - self._black
        likeness = np.vdot(_unit(detail(light)), self._expected[index]) / (4 * len(cells))
        return float(likeness), float(np.sqrt(np.vdot(light, light) / light.size))


def _unit(cells: np.ndarray) -> np.ndarray:
    return cells / np.sqrt(np.einsum("...i,...i->...", cells, cells) + np.float32(1e-12))[..., None]
