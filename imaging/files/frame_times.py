"""Gives every frame of a file its true time, whichever clocks its source had."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

import numpy as np

_USUAL_FPS = 30


class FrameTimes(NamedTuple):
    """When each of some frames began, in seconds."""

    elapsed: np.ndarray
    """The time since the file's first frame."""
    unix: np.ndarray
    """The time since 1970 in UTC, or NaN where the source has no wall clock."""


def utc_text(unix_seconds: float) -> str:
    """Formats a moment as ISO 8601 in UTC, to the microsecond."""
    return f"{datetime.fromtimestamp(unix_seconds, timezone.utc):%Y-%m-%dT%H:%M:%S.%f}Z"


class FrameClock:
    """Follows one file's measurements in order. Its time never runs backwards.

    It prefers the sensor's clock, then the host's, and counts measurements where it has neither. When
    the sensor's clock starts again, as it does with each run of a graph, the host's bridges the pause.
    """

    def __init__(self, description: Mapping[str, Any]) -> None:
        """`description` is the first line of the file's sidecar."""
        self._timing = dict(description)
        length = description.get("frames_per_measurement") or description.get("subframes", 1)
        # A user's node may give more or fewer frames than there are subframes. They share the exposure.
        self._subframes_per_frame = description.get("subframes", length) / length
        self.interval = self._period / length
        """The mean time from frame to frame, with any dead time between exposures."""
        self._clock: object = None
        self._sequence = self._host_ns = self._frames = 0
        self._reading = self._offset = self._start = 0.0

    def begin(self, sequence: int, notes: Mapping[str, Any]) -> dict[str, Any]:
        """Moves on to a measurement, and returns the notes that its sidecar line gains."""
        sensor, host_ns = notes.get("sensor_seconds"), notes.get("host_ns") or 0
        if sensor is not None:
            clock, reading = ("sensor", *notes.get("recorded_as", [None])[:1]), sensor
        else:
            clock, reading = (("host",), host_ns / 1e9) if host_ns else (("count",), sequence * self._period)
        earliest = self._start + self._frames * self._step
        if self._clock is None:
            self._offset = -reading
        elif clock != self._clock or reading <= self._reading:
            pause = (sequence - self._sequence) * self._period
            if 0 < self._host_ns < host_ns:
                pause = (host_ns - self._host_ns) / 1e9
            self._offset = max(self._start + pause, earliest) - reading
        # Measurements can reach the host in bursts, but their exposures cannot overlap.
        self._start = max(self._offset + reading, earliest if sensor is None else 0)
        self._clock, self._reading, self._sequence, self._host_ns = clock, reading, sequence, host_ns
        self._frames = 0
        self._timing |= {key: notes[key] for key in ("camera", "subframe_seconds") if key in notes}
        estimate = {"sensor_seconds": self._start, "estimated_time": True} if sensor is None else {}
        return {"file_seconds": round(self._start, 9), **estimate}

    def next_frames(self, count: int) -> FrameTimes:
        """Returns the times of the measurement's next `count` frames."""
        offsets = np.arange(self._frames, self._frames + count) * self._step
        self._frames += count
        return FrameTimes(self._start + offsets, (self._host_ns / 1e9 or np.nan) + offsets)

    @property
    def _period(self) -> float:
        return float(1 / self._timing.get("camera", {}).get("fps", _USUAL_FPS))

    @property
    def _step(self) -> float:
        return float(self._timing.get("subframe_seconds", self.interval) * self._subframes_per_frame)
