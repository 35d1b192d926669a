"""The thread that waits for the disk, so that the one that records never does."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread

from subframes.imaging.recordings.events import events_within
from subframes.imaging.recordings.housekeeping import describe_error
from subframes.imaging.recordings.raw.segment_writer import SegmentWriter, seal

STALL_SECONDS = 5.0
_MEMORY_SECONDS = 60.0


class Syncer:
    """Syncs the open segment at intervals, and closes the segments that it is handed."""

    def __init__(self, run: str, seconds: float, open_segment: Callable[[], SegmentWriter | None]) -> None:
        self._run, self._seconds, self._open_segment = run, seconds, open_segment
        self._full: SimpleQueue[SegmentWriter | None] = SimpleQueue()
        self._busy_since: float | None = None
        self._failure: tuple[float, str] | None = None
        self.closing: set[Path] = set()
        self.needs_recovery = False
        """Set when a segment could not be synced or closed."""
        self._thread = Thread(target=self._work, name="sync", daemon=True)
        self._thread.start()

    @property
    def failure(self) -> str | None:
        """What has failed in the last minute. Data that seemed written may not be on the disk."""
        failure = self._failure
        return failure[1] if failure and time.monotonic() < failure[0] + _MEMORY_SECONDS else None

    @property
    def is_stalled(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() > since + STALL_SECONDS

    def close_segment(self, segment: SegmentWriter) -> None:
        self.closing.add(segment.path)
        self._full.put(segment)

    def stop(self) -> None:
        """Returns once all segments are closed."""
        self._full.put(None)
        self._thread.join()

    def _work(self) -> None:
        due = 0.0
        while True:
            try:
                if not (full := self._full.get(timeout=max(0, due - time.monotonic()))):
                    return
            except Empty:
                full, due = None, time.monotonic() + self._seconds
            self._busy_since = time.monotonic()
            try:
                if full:
                    self._finish(full)
                elif segment := self._open_segment():
                    segment.sync()
            except Exception as error:
                self._failure, self.needs_recovery = (time.monotonic(), describe_error(error)), True
            self._busy_since = None

    def _finish(self, segment: SegmentWriter) -> None:
        try:
            try:
                events = events_within(segment.path.parent, self._run, segment.first, segment.end)
            except OSError:  # The trigger reports what is wrong with its folder.
                events = []
            segment.finish(events)
            seal(segment.path)
        finally:
            segment.abandon()
            self.closing.discard(segment.path)
