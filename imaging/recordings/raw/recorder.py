"""Records a stream into raw segments, and outlasts a disk that fails."""

from __future__ import annotations

import errno
import time
from collections.abc import Mapping
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

from pydantic import Field

from subframes.imaging.recordings.events import spared_segments
from subframes.imaging.recordings.folder import RecordingFolder, in_order
from subframes.imaging.recordings.raw.format import OPEN_SUFFIX, Entry, Missing
from subframes.imaging.recordings.raw.index import describe_segment, end_of_run
from subframes.imaging.recordings.raw.segment_writer import Compression, SegmentWriter, recover
from subframes.imaging.recordings.retention import Retention, RetentionSettings
from subframes.logs import log
from subframes.settings import Duration, Size

_RETRY_SECONDS = 0.5


class RawSettings(RetentionSettings):
    segment_length: Duration = 60
    """On the sensor's clock."""
    segment_size: Size = 10**9
    sync_seconds: float = Field(default=1, ge=0.01, le=3600)
    compression: Compression = "none"


class RawRecorder:
    """`write` only hands bytes to the kernel. A thread of its own syncs, closes segments and deletes them."""

    def __init__(
        self,
        folder: RecordingFolder,
        settings: RawSettings,
        description: Mapping[str, Any],
        mask: bytes,
        expected: int | None,
    ) -> None:
        """`expected` is the next sequence number, for when the folder does not tell."""
        self._folder, self._settings, self._description, self._mask = folder, settings, description, mask
        self._length = max(1, round(settings.segment_length * description["camera"]["fps"]))
        self._retention = Retention(settings, folder, (".mcap",), describe_segment)
        self._expected, self._first = expected, 0
        self._unrecorded_end = 0
        self._segment: SegmentWriter | None = None
        self._closing: set[Path] = set()
        self._background_tasks: SimpleQueue[SegmentWriter | None] = SimpleQueue()
        self._late_error: OSError | None = None
        self._needs_preparing, self._retry_at = True, 0.0
        self.error: OSError | None = None
        """Why nothing can be written at present."""
        self._housekeeper = Thread(target=self._keep_house, daemon=True)
        self._housekeeper.start()

    def prepare(self) -> None:
        """Takes the folder, and closes what a crash left open."""
        try:
            self._folder.lock()
            self._enforce_retention()
            for path in in_order(set(self._folder.path.glob(f"*{OPEN_SUFFIX}")) - self._closing):
                recover(path)
                log.info("recovered", path=str(path))
            recorded = end_of_run(self._folder.path, self._description["run"])
            self._expected = self._expected if recorded is None else recorded
            self._needs_preparing, self.error = False, None
        except OSError as error:
            self._fail(error)

    def write(self, entry: Entry) -> bool:
        """Returns whether it is in the recording. If not, the next that is brings a gap with it."""
        if self._needs_preparing and time.monotonic() >= self._retry_at:
            self.prepare()
        self._expected = entry.sequence if self._expected is None else self._expected
        if not self._needs_preparing:
            try:
                self._append(entry, self._expected)
                return True
            except OSError as error:
                self._fail(error)
        self._unrecorded_end = entry.end
        return False

    def close(self) -> None:
        if not self._housekeeper.is_alive():
            return
        if self._needs_preparing and self._unrecorded_end:
            self._retry_at = 0
            self.write(Missing(self._unrecorded_end - 1, 1, self._description["node"]))
        self._close_segment()
        self._background_tasks.put(None)
        self._housekeeper.join()
        self._folder.release()
        self.error = self.error or self._late_error

    def _append(self, entry: Entry, expected: int) -> None:
        if entry.end <= expected:  # Handed over again after a restart.
            return
        error, self._late_error = self._late_error, None
        if error:
            raise error
        if self._segment and not self._segment.path.exists():  # Writing to it would still succeed.
            raise OSError(errno.ENOENT, "the segment being written has disappeared")
        if entry.sequence > expected:
            self._put(Missing(expected, entry.sequence - expected, self._description["node"]))
        elif isinstance(entry, Missing):
            entry = entry._replace(sequence=expected, length=entry.end - expected)
        self._put(entry)

    def _put(self, entry: Entry) -> None:
        is_due = entry.sequence - self._first >= self._length
        if self._segment and (is_due or self._segment.size >= self._settings.segment_size):
            self._close_segment()
        if not self._segment:
            description = {**self._description, "first": entry.sequence}
            self._segment = SegmentWriter(self._folder, description, self._mask, self._settings.compression)
            self._first = entry.sequence
        self._segment.write(entry)
        self._expected = entry.end

    def _close_segment(self) -> None:
        if self._segment:
            self._closing.add(self._segment.path)
            self._background_tasks.put(self._segment)
        self._segment = None

    def _fail(self, error: OSError) -> None:
        if self._segment:
            self._segment.abandon()
        if not self._folder.is_held():  # Or the lock would keep a disk from being unmounted.
            self._folder.release()
        self._segment, self.error = None, error
        self._needs_preparing, self._retry_at = True, time.monotonic() + _RETRY_SECONDS

    def _keep_house(self) -> None:
        due = 0.0
        while True:
            try:
                finished = self._background_tasks.get(timeout=max(0, due - time.monotonic()))
            except Empty:
                due = time.monotonic() + self._settings.sync_seconds
                self._do_chores(None)
                continue
            self._do_chores(finished)
            if finished is None:
                return

    def _do_chores(self, finished: SegmentWriter | None) -> None:
        try:
            if finished:
                finished.finish()
            elif segment := self._segment:
                segment.sync()
            if not self._needs_preparing:
                self._enforce_retention()
        except OSError as error:
            self._late_error = error
        finally:
            self._closing -= {finished.path} if finished else set()

    def _enforce_retention(self) -> None:
        self._retention.enforce(lambda segments: spared_segments(self._folder.path, segments))
