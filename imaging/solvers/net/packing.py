"""Puts a solver's planes into the form that a network takes, and its frames back."""

from __future__ import annotations

import numpy as np

from subframes.imaging.camera.bayer import BayerOrder, join_planes, plane_offsets, split_planes
from subframes.imaging.solvers.net.artifact import ArtifactInfo
from subframes.imaging.solvers.net.interpolation import knot_basis, knot_mask


class Layout:
    """For a mask `(P, B, T, H, W)`. The network's images are padded planes, or else one RGGB mosaic."""

    def __init__(self, mask: np.ndarray, info: ArtifactInfo, order: BayerOrder | None) -> None:
        self._info, self._shape = info, mask.shape
        self._order = order if info.bayer else None
        self._basis = knot_basis(mask.shape[2], info.subframes)
        seen, self._gain = knot_mask(mask, self._basis)
        self.mask = self._images(seen)
        """`(N, K, H', W')`, or `(N, 2, K, H', W')` for two buckets."""

    def measurement(self, measurement: np.ndarray) -> np.ndarray:
        return self._images(self._gain * measurement)

    def ceiling(self, ceiling: np.ndarray) -> np.ndarray:
        ceiling = self._gain * (ceiling.T[None] if self._order else ceiling)
        return ceiling[:, 0] if self._info.buckets == 1 else ceiling

    def frames(self, knots: np.ndarray) -> np.ndarray:
        """`(N, K, H', W')` to `(P, T, H, W)`."""
        *_, subframes, height, width = self._shape
        if self._order:
            knots = _mirrored_to_rggb(split_planes(knots[0], "RGGB")[..., :height, :width], self._order)
        knots = knots[..., :height, :width]
        if subframes <= self._info.subframes:
            return knots[:, :subframes]
        return (self._basis @ knots.reshape(*knots.shape[:2], -1)).reshape(-1, subframes, height, width)

    def _images(self, planes: np.ndarray) -> np.ndarray:
        planes = planes[:, 0] if self._info.buckets == 1 else planes
        if not self._order:
            return _padded(planes, self._info.size_multiple)
        planes = _padded(_mirrored_to_rggb(planes, self._order), max(1, self._info.size_multiple // 2))
        return join_planes(planes, "RGGB")[None]


def rggb_mosaic(planes: np.ndarray, order: BayerOrder) -> np.ndarray:
    """`(4, ..., H, W)` as a joint network sees them."""
    return join_planes(_mirrored_to_rggb(planes, order), "RGGB")


def _mirrored_to_rggb(planes: np.ndarray, order: BayerOrder) -> np.ndarray:
    """Every Bayer order is RGGB in a mirror."""
    row, column = plane_offsets(order)[0]
    return planes[..., :: 1 - 2 * row, :: 1 - 2 * column]


def _padded(planes: np.ndarray, multiple: int) -> np.ndarray:
    """Mirroring mask and measurement alike gives a true measurement of a mirrored scene."""
    extra = [(0, -length % multiple) for length in planes.shape[-2:]]
    return np.pad(planes, [(0, 0)] * (planes.ndim - 2) + extra, "symmetric") if np.any(extra) else planes
