"""How old segments are, on a machine whose wall clock may be wrong, and may jump."""

from __future__ import annotations

import time
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from subframes.imaging.recordings.folder import boot_id
from subframes.imaging.recordings.retention.inventory import ClosedSegment

EARLIEST_CREDIBLE = 1_735_689_600
"""2025 began. No release is older, so an earlier date comes from a clock that had not been set."""
# Time servers step a clock back by less than this, and such a step is no reason to distrust it.
_SLACK_SECONDS = 3600


class Now(NamedTuple):
    wall: float
    boot: str
    boot_seconds: float


class Clock:
    """Once the wall clock has been set, a later jump forwards does not age anything."""

    def __init__(self) -> None:
        self._boot, self._booted_at = boot_id(), float("inf")

    def now(self) -> Now:
        wall, boot_seconds = time.time(), time.clock_gettime(time.CLOCK_BOOTTIME)
        if wall >= EARLIEST_CREDIBLE:
            self._booted_at = min(self._booted_at, wall - boot_seconds)
        return Now(min(wall, self._booted_at + boot_seconds), self._boot, boot_seconds)


def ages_of(segments: Sequence[ClosedSegment], now: Now) -> list[float]:
    """The seconds since each was closed, for segments in the order of their recording.

    Within a boot, the clock that counts from the boot bounds each age: a segment was closed after it was
    opened, and before the next one was. Only the last segment of an earlier boot has to go by its date. If
    that is not credible, the time for which the machine was off counts as nothing.
    """
    latest_dates = list(accumulate((segment.modified for segment in segments), max))
    ages: list[float] = []
    # The present age of the moment at which the following segment was opened, and when in its boot that was.
    opened_ago, boot, boot_seconds = 0.0, now.boot, now.boot_seconds
    for segment, latest_date in zip(reversed(segments), reversed(latest_dates), strict=True):
        by_date = now.wall - segment.modified
        if segment.boot == boot:
            least, opened_ago = opened_ago, opened_ago + max(0, boot_seconds - segment.boot_seconds)
            ages.append(min(max(by_date, least), opened_ago))
        else:
            if segment.modified >= max(EARLIEST_CREDIBLE, latest_date - _SLACK_SECONDS):
                opened_ago = max(opened_ago, by_date)
            ages.append(opened_ago)
        boot, boot_seconds = segment.boot, segment.boot_seconds
    return ages[::-1]
