"""Spares the network where a fixed camera's measurement has not changed. This is the `still` setting."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from subframes.imaging.solvers.net.windows import Box, area, covering_boxes, dilated, scaled

_BLOCK = 4
# In blocks around a change: how far its frames are renewed, and how far the network looks to do that.
_RENEWED, _SEEN = 1, 3
_MOST_SHARE = 0.6

Run = Callable[[np.ndarray, np.ndarray], np.ndarray]
RunWindow = Callable[[int, Box, np.ndarray, np.ndarray], np.ndarray]
"""From an image's number, a window, and that image's measurement and ceiling to the window's frames."""


class StaticRegionCache:
    """Works on `Layout`'s images.

    Each block is compared with the measurement that its frames came from, not with the latest, so that a
    slow drift adds up until it is noticed.
    """

    def __init__(
        self, run: Run, run_window: RunWindow, masks: np.ndarray, still: float, multiple: int
    ) -> None:
        self._run, self._run_window, self._multiple = run, run_window, multiple
        full_scale = float(masks.sum(axis=-3).mean())
        self._most_energy = (still * full_scale * _BLOCK) ** 2
        self._solved_from: np.ndarray | None = None

    def forget(self) -> None:
        self._solved_from = None

    def __call__(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        windows = self._windows(measurement)
        if windows is None or self._solved_from is None:
            self._frames, self._solved_from = self._run(measurement, ceiling), measurement.copy()
            return self._frames
        for image, box, renewed in windows:
            frames = self._run_window(image, box, measurement[image], ceiling[image])
            np.copyto(self._frames[image][(..., *box)], frames, where=renewed)
            np.copyto(self._solved_from[image][(..., *box)], measurement[image][(..., *box)], where=renewed)
        return self._frames

    def _windows(self, measurement: np.ndarray) -> list[tuple[int, Box, np.ndarray]] | None:
        """Each one's image, its extent and which of its pixels to renew; or None to solve everything."""
        count, *_, height, width = measurement.shape
        if self._solved_from is None or height % _BLOCK or width % _BLOCK:
            return None
        squares = np.square(measurement - self._solved_from)
        rows = squares.reshape(count, -1, height // _BLOCK, _BLOCK, width).sum(axis=3).max(axis=1)
        energies = rows.reshape(count, -1, width // _BLOCK, _BLOCK) @ np.ones(_BLOCK, np.float32)
        windows = []
        for image, changed in enumerate(energies > self._most_energy):
            renewed = dilated(changed, _RENEWED)
            for box in covering_boxes(dilated(changed, _SEEN), _BLOCK, self._multiple):
                windows.append(
                    (image, box, renewed[scaled(box, 1 / _BLOCK)].repeat(_BLOCK, 0).repeat(_BLOCK, 1))
                )
        is_worth_it = sum(area(box) for _, box, _ in windows) <= _MOST_SHARE * count * height * width
        return windows if is_worth_it else None
