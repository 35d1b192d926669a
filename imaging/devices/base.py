"""What every device implements."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np


class Frame(NamedTuple):
    number: int
    """From 0, with any that the device lost left out."""
    counts: np.ndarray | None
    """None if it arrived damaged."""
    sensor_seconds: float | None


class Device(Protocol):
    def start(self) -> None:
        """Apart from opening, so that no frame grows stale while the other nodes warm up."""

    def next_frame(self, timeout: float) -> Frame | None:
        """None if there was none in that time. Raises EOFError at the end, and OSError after an unplug."""

    def close(self) -> None: ...
