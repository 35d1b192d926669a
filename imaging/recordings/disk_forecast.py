"""How long a disk will last, from the fall of its free space. That counts every writer to it."""

from __future__ import annotations

import shutil
from collections import deque
from pathlib import Path

from subframes.imaging.files.atomic import nearest_existing
from subframes.imaging.recordings.retention import RetentionSettings

_SAMPLE_SECONDS = 1.0
_SAMPLES = 120


class DiskForecast:
    def __init__(self, folder: Path, retention: RetentionSettings | None = None) -> None:
        self._folder, self._retention = folder, retention or RetentionSettings()
        self._samples: deque[tuple[float, int]] = deque(maxlen=_SAMPLES)
        self._figures: dict[str, float | None] = {}

    def figures(self, now: float) -> dict[str, float | None]:
        """Looks at the disk at most once a second. The time left is None while the disk is not filling."""
        if not self._samples or now >= self._samples[-1][0] + _SAMPLE_SECONDS:
            try:
                free = shutil.disk_usage(nearest_existing(self._folder)).free
            except OSError:  # The recorder says what is wrong with it.
                return {"disk_free_bytes": None, "disk_seconds_left": None}
            self._samples.append((now, free))
            self._figures = {"disk_free_bytes": free, "disk_seconds_left": self._seconds_left()}
        return self._figures

    def _seconds_left(self) -> float | None:
        (start, free_before), (now, free) = self._samples[0], self._samples[-1]
        if free >= free_before:
            return None
        seconds, limits = free * (now - start) / (free_before - free), self._retention
        is_kept_clear = (
            limits.min_free
            or (limits.max_size and limits.max_size < free)
            or (limits.max_age and limits.max_age < seconds)
        )
        return None if is_kept_clear else round(seconds)
