"""What a raw segment holds. docs/formats.md describes it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from subframes.imaging.camera.model import Camera

FORMAT_VERSION = 2
DESCRIPTION, MASK, EVENTS = "description.json", "mask.npz", "events"
MEASUREMENTS, GAPS = 1, 2
"""Channel numbers."""
OPEN_SUFFIX = ".open.mcap"
OWN_NAME = re.compile(r"[0-9]{6,}-[0-9]{8}T[0-9]{6}Z(\.open)?\.mcap")
"""The names that a recorder gives its segments."""
NOT_ON_DISK = "deleted or damaged files"
"""Stands for `dropped_at` where measurements were recorded, but cannot be read."""
KEPT_FOLDER = "kept"
"""Within a recording, where the raw data of its events is copied to."""


class Measurement(NamedTuple):
    """One coded exposure in sensor counts, with the times and notes of its header."""

    sequence: int
    host_ns: int
    monotonic_ns: int
    sensor_seconds: float | None
    notes: dict[str, Any]
    data: np.ndarray
    camera: Camera | None = None
    """The camera that took it, where that can change within a stream. It is the same object until it does."""

    @property
    def end(self) -> int:
        return self.sequence + 1


class Missing(NamedTuple):
    """Consecutive measurements that never reached the recording, and the node that dropped them."""

    sequence: int
    length: int
    dropped_at: str

    @property
    def end(self) -> int:
        return self.sequence + self.length


Entry = Measurement | Missing
