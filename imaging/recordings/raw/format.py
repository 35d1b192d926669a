"""What a raw segment holds. docs/formats.md describes it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

FORMAT_VERSION = 1
DESCRIPTION, MASK = "description.json", "mask.npz"
MEASUREMENTS, GAPS = 1, 2
"""Channel numbers."""
OPEN_SUFFIX = ".open.mcap"


class Measurement(NamedTuple):
    sequence: int
    host_ns: int
    monotonic_ns: int
    sensor_seconds: float | None
    notes: dict[str, Any]
    data: np.ndarray

    @property
    def end(self) -> int:
        return self.sequence + 1


class Missing(NamedTuple):
    sequence: int
    length: int
    dropped_at: str

    @property
    def end(self) -> int:
        return self.sequence + self.length


Entry = Measurement | Missing
