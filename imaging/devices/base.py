"""What every device implements."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

RATE_TOLERANCE = 0.02
"""How far a device's frame rate may lie from the camera's `fps`, as a fraction."""


class Frame(NamedTuple):
    number: int
    """It counts from 0, and skips the frames that the device lost."""
    counts: np.ndarray | None
    """The pixels, or None if the frame arrived damaged."""
    sensor_seconds: float | None
    host_ns: int | None = None
    """The wall clock at capture, if that is not now."""


class Timing(NamedTuple):
    """What the camera's description states. A device keeps its own value where it states none."""

    fps: float | None = None
    exposure: float | None = None
    """In seconds."""


class Device(Protocol):
    problems: list[str]
    """What the device would not do as asked. Its frames are still worth recording."""

    def start(self) -> None:
        """Starts the stream. It is apart from opening, so that no frame grows stale while nodes warm up."""

    def next_frame(self, timeout: float) -> Frame | None:
        """Returns None if no frame came in time. Raises EOFError at the end, and OSError after an unplug."""

    def close(self) -> None: ...
