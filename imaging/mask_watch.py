"""Checks a stream against its mask: often at first, and then every so often, as a mask can be knocked."""

from __future__ import annotations

import numpy as np

from subframes.imaging.bayer import join_planes
from subframes.imaging.camera import Camera
from subframes.imaging.mask_fit import MaskFit, WrongMaskError

_LONGEST_INTERVAL = 64


class MaskWatch:
    def __init__(self, camera: Camera) -> None:
        self._camera = camera
        self._fit = MaskFit(camera.mask.reshape(-1, camera.subframes, *camera.size)[0], bool(camera.bayer))
        self.reset()

    def reset(self) -> None:
        self._seen, self._due = 0, 0
        self._fault: str | None = None

    def check(self, planes: np.ndarray, sequence: int) -> None:
        """`planes` is the light of the first bucket."""
        if self._fault or self._seen >= self._due:
            height, width = self._camera.size
            light = join_planes(planes, self._camera.bayer) if self._camera.bayer else planes[0]
            self._fault = self._fit.fault(light[:height, :width][self._fit.window])
            self._due = self._seen + min(1 + self._seen, _LONGEST_INTERVAL)
        self._seen += 1
        if self._fault:
            raise WrongMaskError(sequence, self._fault)
