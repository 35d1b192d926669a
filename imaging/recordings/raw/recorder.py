"""Records a stream into raw segments, and outlasts a disk that fails and people who move its files."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from subframes.errors import InputError
from subframes.imaging.recordings.events import forget_oldest_events
from subframes.imaging.recordings.folder import RecordingFolder
from subframes.imaging.recordings.housekeeping import Housekeeper, describe_error
from subframes.imaging.recordings.raw.event_copies import EventKeeper
from subframes.imaging.recordings.raw.format import Entry, Missing
from subframes.imaging.recordings.raw.index import RAW_SEGMENTS, end_of_run
from subframes.imaging.recordings.raw.segment_writer import (
    Compression,
    SegmentWriter,
    open_next_segment,
    recover_folder,
)
from subframes.imaging.recordings.raw.stored_camera import StoredCamera
from subframes.imaging.recordings.raw.syncer import STALL_SECONDS, Syncer
from subframes.imaging.recordings.retention import RetentionSettings
from subframes.imaging.recordings.retention.inventory import Inventory
from subframes.imaging.recordings.retention.policy import Retention
from subframes.logs import log
from subframes.settings import Duration, Size

_RETRY_SECONDS = 0.5
_MEMORY_SECONDS = 60.0
# Retention deletes whole segments, so it needs several to keep a recording near its `max_size`.
_LEAST_SEGMENTS = 4


def _limits_or_switch(value: object) -> object:
    if not isinstance(value, bool | dict | RetentionSettings | None):
        raise ValueError(f"should be true, or limits such as {{max_age: 90d, max_size: 50GB}}, not `{value}`")
    return {} if value is True else None if value is False else value


class RawSettings(RetentionSettings):
    segment_length: Duration = 60
    """On the sensor's clock."""
    segment_size: Size = 10**9
    sync_seconds: float = Field(default=1, ge=0.01, le=3600)
    compression: Compression = "none"
    keep_events: Annotated[RetentionSettings | None, BeforeValidator(_limits_or_switch)] = None
    """Copies each event's measurements into a folder with these limits of its own."""


class RawRecorder:
    """`write` only hands bytes to the kernel. Other threads sync, close segments and delete them."""

    def __init__(
        self,
        folder: RecordingFolder,
        settings: RawSettings,
        camera: StoredCamera,
        about: Mapping[str, Any],
        expected: int | None = None,
        derived: Sequence[Inventory] = (),
    ) -> None:
        """`about` goes into each segment's description, and holds at least the `run` and the `node`.

        `expected` is the next sequence number, for when the folder does not tell. `derived` is video that
        retention deletes first.
        """
        self._folder, self._settings, self._arrays = folder, settings, camera.arrays
        self._description = {**about, **camera.description}
        self._length = max(1, round(settings.segment_length * camera.description["camera"]["fps"]))
        self._size = min(settings.segment_size, (settings.max_size or float("inf")) / _LEAST_SEGMENTS)
        self._expected, self._has_written = expected, False
        self._unrecorded_end = 0
        self._segment: SegmentWriter | None = None
        self._needs_preparing, self._retry_at = True, 0.0
        self._is_closed = False
        self.error: OSError | InputError | None = None
        """Why nothing can be written at present."""
        self.retention = Retention(settings, Inventory(folder.path, RAW_SEGMENTS), derived)
        self._gave_up_at = -_MEMORY_SECONDS
        limits = settings.keep_events
        self._keeper = (
            EventKeeper(folder.path, about["run"], limits, settings.compression) if limits else None
        )
        self._syncer = Syncer(about["run"], settings.sync_seconds, lambda: self._segment)
        self._housekeeper: Housekeeper | None = None

    def prepare(self) -> None:
        """Takes the folder, and closes what a crash left open. If that fails, `error` says why."""
        try:
            self._folder.lock()
            self._housekeeper = self._housekeeper or Housekeeper("retention", self._keep_house)
            self._syncer.needs_recovery = False
            recover_folder(self._folder.path, self._syncer.closing)
            if (recorded := end_of_run(self._folder.path, self._description["run"])) is not None:
                # This process knows how far it got, even if its last segments have been moved away.
                self._expected = max(recorded, self._expected or 0) if self._has_written else recorded
            self._needs_preparing, self.error = False, None
        except (OSError, InputError) as error:
            self._fail(error)

    def wait_for_retention(self) -> None:
        """Returns once retention has had a first chance to make room."""
        if self._housekeeper:
            self._housekeeper.wait_for_first_pass()

    def write(self, entry: Entry) -> bool:
        """Returns whether it is in the recording. If not, the next that is brings a gap with it."""
        if self._segment and not self._is_segment_usable(self._segment):
            self._close_segment()
            self._needs_preparing = True
        if self._needs_preparing and time.monotonic() >= self._retry_at:
            self.prepare()
        self._expected = entry.sequence if self._expected is None else self._expected
        if not self._needs_preparing:
            try:
                self._append(entry, self._expected)
                return True
            except (OSError, InputError) as error:
                self._fail(error)
        self._unrecorded_end = entry.end
        return False

    def problems(self) -> dict[str, str | None]:
        """What is wrong at present, by subject."""
        path, failure = self._folder.path, describe_error(self.error) if self.error else self._syncer.failure
        stall = (
            f"the disk of {path} has not answered for {STALL_SECONDS:.0f} s, so new data is not safe on it"
        )
        has_given_up = time.monotonic() < self._gave_up_at + _MEMORY_SECONDS
        backlog = "events wait for longer than retention can keep them, and some have been given up"
        return {
            "write": failure and f"cannot write to {path}: {failure}",
            "stall": stall if self._syncer.is_stalled else None,
            "housekeeping": self._housekeeper.problem if self._housekeeper else None,
            "retention": self.retention.problem,
            "events": backlog if has_given_up else None,
            "kept events": self._keeper.problem if self._keeper else None,
        }

    def close(self, patience: float | None = None) -> None:
        """`patience` limits the seconds for a last pass of retention. The segment is closed in any case."""
        if self._is_closed:
            return
        self._is_closed = True
        if self._needs_preparing and self._unrecorded_end:
            self._retry_at = 0
            self.write(Missing(self._unrecorded_end - 1, 1, self._description["node"]))
        self._close_segment()
        self._syncer.stop()
        if self._housekeeper:
            self._housekeeper.stop(patience)
        self._folder.release()

    def _is_segment_usable(self, segment: SegmentWriter) -> bool:
        """Writing to a segment that has been moved or deleted would still succeed."""
        if not (is_there := os.access(segment.path, os.F_OK)):
            log.warning("the segment being written has been moved or deleted", path=str(segment.path))
        return is_there and not self._syncer.needs_recovery

    def _append(self, entry: Entry, expected: int) -> None:
        if entry.end <= expected:  # Handed over again after a restart.
            return
        if entry.sequence > expected:
            self._put(Missing(expected, entry.sequence - expected, self._description["node"]))
        elif isinstance(entry, Missing):
            entry = entry._replace(sequence=expected, length=entry.end - expected)
        self._put(entry)

    def _put(self, entry: Entry) -> None:
        segment = self._segment
        if segment and (entry.sequence - segment.first >= self._length or segment.size >= self._size):
            self._close_segment()
        if not self._segment:
            self._folder.lock()
            description = {**self._description, "first": entry.sequence}
            self._segment = open_next_segment(
                self._folder, description, self._arrays, self._settings.compression
            )
        self._segment.write(entry)
        self._expected, self._has_written = entry.end, True

    def _close_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            self._syncer.close_segment(segment)

    def _fail(self, error: OSError | InputError) -> None:
        if self._segment:
            self._segment.abandon()
        if not self._folder.is_held():  # Or the lock would keep a disk from being unmounted.
            self._folder.release()
        if self._housekeeper and not self.error and getattr(error, "errno", None) == errno.ENOSPC:
            self._housekeeper.wake()
        self._segment, self.error = None, error
        self._needs_preparing, self._retry_at = True, time.monotonic() + _RETRY_SECONDS

    def _keep_house(self) -> None:
        if not self._folder.is_held():
            return
        if self._keeper:
            self._keeper.copy_new_events(self._enforce_limits)
        self._enforce_limits()

    def _enforce_limits(self) -> None:
        if self._housekeeper:
            self._housekeeper.note_progress()
        if self._settings.is_limited:
            given_up = self.retention.events_given_up
            self.retention.enforce()
            if self.retention.events_given_up > given_up:
                self._gave_up_at = time.monotonic()
            forget_oldest_events(self._folder.path)
