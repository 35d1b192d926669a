"""Gives each measurement of a stream its camera state."""

from __future__ import annotations

import numpy as np

from subframes.imaging.analysis import mask_check
from subframes.imaging.camera.model import Camera
from subframes.imaging.tracking.state import CameraState


class Tracker:
    def __init__(self, camera: Camera, follow: bool = True, check: bool = True) -> None:
        self._camera = camera
        self._monitor = mask_check.MaskMonitor(camera) if check else None

    def resume(self, state: CameraState, count: int) -> None:
        """Goes on from the state that measurement number `count` had."""

    def update(self, counts: np.ndarray, count: int) -> CameraState:
        state = CameraState(position=int(self._camera.is_reversed(count)))
        try:
            if self._monitor:
                self._monitor.check(np.nan_to_num(self._camera.signal_of(counts)[:, 0]), count)
        except mask_check.WrongMaskError as error:
            return state._replace(mask="wrong", cause=error.cause)
        return state
