"""Tells from occasional measurements whether the mask fits, for a display or a health check."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from subframes.imaging.camera.model import Camera
from subframes.imaging.tracking.planes import planes_to_track
from subframes.imaging.tracking.state import Verdict
from subframes.imaging.tracking.tracker import Tracker


class MaskHealth(NamedTuple):
    verdict: Verdict
    cause: str | None = None
    """Why the mask is wrong, or why that cannot be told."""
    match: float | None = None
    """How the measurement's fine texture correlates with the mask's. Detail and noise lower it."""


class MaskMonitor:
    """It follows drift, cycles and levels as decoding does, so it calls wrong only what decoding would."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self._tracker = camera, Tracker(camera)

    def health(self, measurement: np.ndarray) -> MaskHealth:
        """Checks one measurement, in counts. Any number of others may have passed since the last."""
        state = self._tracker.update(planes_to_track(measurement, self._camera), 0)
        return MaskHealth(state.mask, state.cause, self._tracker.match if state.mask == "fits" else None)
