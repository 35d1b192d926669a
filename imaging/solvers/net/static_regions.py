"""Spares the network where a fixed camera's measurement has not changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

_BLOCK = 4
# In blocks around a change: how far its frames are renewed, and how far the network looks to do that.
_RENEWED, _SEEN = 1, 3
_MOST_SHARE = 0.6

Run = Callable[[np.ndarray, np.ndarray], np.ndarray]


class StaticRegionCache:
    """Works on `Layout`'s arrays. Each block is compared with the measurement that its frames came from,
    not with the latest, so that a slow drift adds up until it is noticed.
    """

    def __init__(self, run_whole: Run, session: Any, mask: np.ndarray, still: float) -> None:
        self._run_whole, self._session, self._mask = run_whole, session, mask
        full_scale = float(mask.sum(axis=-3).mean())
        self._most_energy = (still * full_scale * _BLOCK) ** 2
        self._solved_from: np.ndarray | None = None

    def set_masks(self, masks: np.ndarray) -> None:
        self._mask = masks
        self.forget()

    def forget(self) -> None:
        self._solved_from = None

    def __call__(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        windows = self._windows(measurement)
        if windows is None or self._solved_from is None:
            self._frames, self._solved_from = self._run_whole(measurement, ceiling), measurement.copy()
            return self._frames
        for image, seen, renewed in windows:
            inputs = {"measurement": measurement[image][(None, ..., *seen)], "ceiling": ceiling[image][None]}
            inputs["mask"] = self._mask[image][(None, ..., *seen)]
            (frames,) = self._session.run(
                None, {k: np.ascontiguousarray(v, np.float32) for k, v in inputs.items()}
            )
            np.copyto(self._frames[image][(..., *seen)], frames[0], where=renewed)
            np.copyto(self._solved_from[image][(..., *seen)], measurement[image][(..., *seen)], where=renewed)
        return self._frames

    def _windows(self, measurement: np.ndarray) -> list[tuple[int, tuple[slice, ...], np.ndarray]] | None:
        """Each one's image, its extent and which of its pixels to renew; or None to solve everything."""
        if self._solved_from is None:
            return None
        count, *_, height, width = measurement.shape
        squares = np.square(measurement - self._solved_from).reshape(
            count, -1, height // _BLOCK, _BLOCK, width
        )
        rows = squares.sum(axis=3).max(axis=1)
        changed = (
            rows.reshape(count, -1, width // _BLOCK, _BLOCK) @ np.ones(_BLOCK, np.float32) > self._most_energy
        )
        windows = []
        for image, blocks in enumerate(changed):
            renewed, seen = (ndimage.maximum_filter(blocks, 2 * reach + 1) for reach in (_RENEWED, _SEEN))
            regions, _ = ndimage.label(seen)
            for label, box in enumerate(ndimage.find_objects(regions), 1):
                own = (renewed[box] & (regions[box] == label)).repeat(_BLOCK, 0).repeat(_BLOCK, 1)
                windows.append((image, tuple(slice(_BLOCK * x.start, _BLOCK * x.stop) for x in box), own))
        return (
            windows if sum(own.size for *_, own in windows) <= _MOST_SHARE * count * height * width else None
        )
