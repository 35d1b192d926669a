"""Checks a stream against its mask: often at first, and then every so often, as a mask can be knocked."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from subframes.imaging.bayer import join_planes
from subframes.imaging.camera import Camera
from subframes.imaging.mask_fit import UNTURNED, MaskFit, WrongMaskError

_LONGEST_INTERVAL = 64


class MaskHealth(NamedTuple):
    verdict: Literal["fits", "wrong", "unknown"]
    cause: str | None = None
    match: float | None = None
    """How the measurement's fine texture correlates with the mask's. Detail and noise lower it."""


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

    def health(self, measurement: np.ndarray) -> MaskHealth:
        """Of one measurement, in counts. Unlike `check`, it tells a good fit from a lack of evidence."""
        fit = self._fit
        if not fit.can_tell:
            return MaskHealth("unknown", "this mask is too small or too even to leave a trace")
        rows, columns = fit.window
        light = self._camera.light_of(measurement[..., rows, columns])
        light = np.nan_to_num(light[0] if self._camera.buckets == 2 else light, posinf=0, neginf=0)
        if texture := fit.texture(light):
            match = fit.best_match(texture.values, may_turn=False)
            if fault := fit.fault(light):
                return MaskHealth("wrong", fault)
            if match[:2] == (UNTURNED, (0, 0)) and fit.is_significant(match, texture.values):
                return MaskHealth("fits", match=match.correlation)
        return MaskHealth(
            "unknown", "its pattern does not show, but the picture is too dark or plain to tell"
        )
