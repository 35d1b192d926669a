"""Counts of processed and dropped measurements, and each node's recent rate and latency."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from subframes.logs import log
from subframes.pipeline.monitoring.vitals import Sample

_WINDOW_SECONDS = 10.0
_MOST_SAMPLES = 500


class RateWindow:
    """A node's last samples. The sums are left until somebody asks."""

    def __init__(self) -> None:
        self._samples: deque[Sample] = deque(maxlen=_MOST_SAMPLES)

    def extend(self, samples: Iterable[Sample]) -> None:
        self._samples.extend(samples)

    @property
    def latest(self) -> float:
        """When the last sequence number was done, on the monotonic clock."""
        return self._samples[-1][0] if self._samples else 0

    def usual_work(self) -> float | None:
        """The seconds of work that nine in ten of the last sequence numbers took at most."""
        work = sorted(seconds for _, _, seconds in self._samples)
        return work[math.ceil(0.9 * len(work)) - 1] if work else None

    def recent(self) -> dict[str, Any]:
        now = time.monotonic()
        samples = sorted(sample for sample in self._samples if sample[0] > now - _WINDOW_SECONDS)
        if not samples:
            return {"rate": 0.0, "latency": None, "work_seconds": None}
        latencies = sorted(latency for _, latency, _ in samples)
        median, p99 = (latencies[math.ceil(share * len(latencies)) - 1] for share in (0.5, 0.99))
        latency = {"median": median, "p99": p99}
        work = sum(seconds for _, _, seconds in samples) / len(samples)
        if not (steps := len(samples) - 1):
            return {"rate": 1 / _WINDOW_SECONDS, "latency": latency, "work_seconds": work}
        first, last = samples[0][0], samples[-1][0]
        # Once the next one is overdue, the rate starts to fall.
        span = max(last - first, now - first - (last - first) / steps)
        return {"rate": steps / span, "latency": latency, "work_seconds": work}


_WARNING_SECONDS = 5.0


@dataclass
class RunStats:
    captured: Counter[str] = field(default_factory=Counter)
    """By source, including what it dropped itself."""
    processed: Counter[str] = field(default_factory=Counter)
    """By node, in sequence numbers rather than messages."""
    dropped: Counter[str] = field(default_factory=Counter)
    """By the node at which it happened."""
    busy_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    restarts: Counter[str] = field(default_factory=Counter)
    problems: dict[str, str] = field(default_factory=dict)
    """By replica, what is wrong now."""
    graph_problems: dict[str, str] = field(default_factory=dict)
    """By topic, what is wrong with the graph as a whole."""
    figures: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By node: what it last showed."""
    paces: defaultdict[str, RateWindow] = field(default_factory=lambda: defaultdict(RateWindow))
    seconds: float = 0
    """Since capture began."""
    stopped_early: bool = False
    """Whether a source with an end was stopped before it."""

    @property
    def last_activity(self) -> float:
        return max((pace.latest for pace in self.paces.values()), default=0)

    def summary(self) -> str:
        counts = f"captured {self.captured.total()}" + "".join(
            f", dropped {count} at {name}" for name, count in self.dropped.items()
        )
        problems = "; ".join(
            f"{name}: {problem}" for name, problem in (self.problems | self.graph_problems).items()
        )
        return f"UNHEALTHY: {problems}; {counts}" if problems else counts


class DropWarnings:
    """Logs drops at most every few seconds, with the node that worked the longest meanwhile."""

    def __init__(self, stats: RunStats) -> None:
        self._stats = stats
        self._dropped: Counter[str] = Counter()
        self._busy_seconds: dict[str, float] = {}
        self._due = 0.0

    def check(self) -> None:
        if time.monotonic() < self._due:
            return
        new, busy = self._stats.dropped - self._dropped, self._stats.busy_seconds
        if new:
            slowest = max(busy, key=lambda name: busy[name] - self._busy_seconds.get(name, 0), default=None)
            # A node that is down or stalled has done no work at all.
            slowest = next((name for name in new if name in self._stats.problems), slowest)
            log.warning("dropping", dropped=dict(new), slowest=slowest)
            self._dropped, self._busy_seconds = self._stats.dropped.copy(), dict(busy)
            self._due = time.monotonic() + _WARNING_SECONDS
