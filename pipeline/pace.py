"""A node's recent rate and latency."""

from __future__ import annotations

import math
import time
from collections import deque
from typing import Any

_WINDOW_SECONDS = 10.0
_MOST_SAMPLES = 500


class Pace:
    """Noting costs one append. The sums are left until somebody asks."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float, float]] = deque(maxlen=_MOST_SAMPLES)

    def note(self, captured_ns: int, busy_seconds: float) -> None:
        """One sequence number is done. `busy_seconds` is all the node's work so far."""
        now = time.monotonic()
        self._samples.append((now, now - captured_ns / 1e9, busy_seconds))

    def recent(self) -> dict[str, Any]:
        now = time.monotonic()
        samples = [sample for sample in self._samples if sample[0] > now - _WINDOW_SECONDS]
        if not samples:
            return {"rate": 0.0, "latency": None, "work_seconds": None}
        latencies = sorted(latency for _, latency, _ in samples)
        median, p99 = (latencies[math.ceil(share * len(latencies)) - 1] for share in (0.5, 0.99))
        latency = {"median": median, "p99": p99}
        if not (steps := len(samples) - 1):
            return {"rate": 1 / _WINDOW_SECONDS, "latency": latency, "work_seconds": None}
        (first, _, busy_before), (last, _, busy) = samples[0], samples[-1]
        # Once the next one is overdue, the rate starts to fall.
        span = max(last - first, now - first - (last - first) / steps)
        return {"rate": steps / span, "latency": latency, "work_seconds": (busy - busy_before) / steps}
