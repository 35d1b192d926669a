"""Copies the measurements of events into segments of their own, which outlast the rest of a recording."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, groupby, takewhile
from pathlib import Path
from typing import Any

from subframes.errors import InputError
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.recordings.events import FOLDERS, Event, event_ids, read_events
from subframes.imaging.recordings.folder import RecordingFolder
from subframes.imaging.recordings.housekeeping import describe_error
from subframes.imaging.recordings.raw.format import KEPT_FOLDER, OPEN_SUFFIX, Entry, Missing
from subframes.imaging.recordings.raw.index import RAW_SEGMENTS, Catalog, describe_segment, segment_names
from subframes.imaging.recordings.raw.segment_writer import (
    Compression,
    SegmentWriter,
    open_next_segment,
    recover,
    seal,
)
from subframes.imaging.recordings.raw.stored_camera import camera_key
from subframes.imaging.recordings.retention import RetentionSettings
from subframes.imaging.recordings.retention.inventory import Inventory
from subframes.imaging.recordings.retention.policy import Retention
from subframes.logs import log

_PAUSE_SECONDS = 1.0
_Copy = tuple[dict[str, Any], bytes, Iterator[Entry]]
"""A segment to write: its description, its camera's arrays, and its entries."""


def _copies_of(catalog: Catalog, event: Event) -> Iterator[_Copy]:
    """One for each camera that the event was filmed with."""
    found = (x for x in takewhile(bool, catalog.follow(event.run, event.first)) if x)
    within = takewhile(lambda item: item[1].sequence < event.end, found)
    for _, group in groupby(within, lambda item: camera_key(item[0].description)):
        segment, first = next(group)
        entries = (_within(entry, event) for entry in chain([first], (entry for _, entry in group)))
        about = {"first": max(first.sequence, event.first), "event": event.id, "name": "", "recorder": ""}
        yield segment.description | about, segment.packed_arrays, entries


def _within(entry: Entry, event: Event) -> Entry:
    if not isinstance(entry, Missing):
        return entry
    first = max(entry.sequence, event.first)
    return entry._replace(sequence=first, length=min(entry.end, event.end) - first)


def _with_pauses(entries: Iterator[Entry], pause: Callable[[], None]) -> Iterator[Entry]:
    due = time.monotonic() + _PAUSE_SECONDS
    for entry in entries:
        yield entry
        if time.monotonic() > due:
            pause()
            due = time.monotonic() + _PAUSE_SECONDS


def _write(segment: SegmentWriter, entries: Iterator[Entry], event: Event) -> None:
    try:
        for entry in entries:
            segment.write(entry)
        segment.finish([event])
    except BaseException:
        segment.abandon()
        segment.path.unlink(missing_ok=True)
        raise


def export_event(catalog: Catalog, event: Event, path: Path) -> None:
    """Writes one event as a raw segment that can be decoded alone."""
    with atomic_write(path) as partial:
        for description, arrays, entries in _copies_of(catalog, event):
            if partial.exists():
                raise InputError(f"the camera changes within event {event.id}, and one file holds only one")
            _write(SegmentWriter(partial, description, arrays), entries, event)
        if not partial.exists():
            raise InputError(f"{catalog.folder}: no longer holds the measurements of event {event.id}")


class EventKeeper:
    """Copies each event into the recording's folder `kept`, once it is over and all of it is recorded."""

    def __init__(
        self, recording: Path, run: str, limits: RetentionSettings, compression: Compression
    ) -> None:
        self._recording, self._run, self._limits, self._compression = recording, run, limits, compression
        self._catalog = Catalog(recording, is_growing=True)
        self._folder = RecordingFolder(recording / KEPT_FOLDER, describe_segment)
        self._retention = Retention(limits, Inventory(self._folder.path, RAW_SEGMENTS))
        self._seen: set[str] | None = None
        self.problem: str | None = None

    def copy_new_events(self, make_room: Callable[[], None]) -> None:
        """Calls `make_room` now and then during a long copy. A failure only shows in `problem`."""
        try:
            self._folder.lock()
            if self._limits.is_limited:
                self._retention.enforce()
            self._copy(make_room)
            self.problem = self._retention.problem
        except (OSError, InputError) as error:
            self.problem = f"cannot keep events in {self._folder.path}: {describe_error(error)}"
        finally:
            self._folder.release()

    def _copy(self, make_room: Callable[[], None]) -> None:
        if self._seen is None:
            self._seen = self._copied_earlier()
        listed = {state: event_ids(self._recording, state) for state in reversed(FOLDERS)}
        self._seen &= set().union(*listed.values())
        for state, ids in listed.items():
            for event in read_events(self._recording, state, [x for x in ids if x not in self._seen]):
                if event.run == self._run and (event.is_open or not self._is_recorded(event)):
                    break
                for description, arrays, entries in _copies_of(self._catalog, event):
                    segment = open_next_segment(self._folder, description, arrays, self._compression)
                    _write(segment, _with_pauses(entries, make_room), event)
                    seal(segment.path)
                    log.info("kept an event", clip=event.id)
                self._seen.add(event.id)

    def _is_recorded(self, event: Event) -> bool:
        return next(self._catalog.follow(event.run, event.end - 1)) is not None

    def _copied_earlier(self) -> set[str]:
        """A copy that a crash left open is made again, unless it is all that remains of its event."""
        copied = set()
        for name in segment_names(self._folder.path):
            with suppress(InputError, OSError):
                about = describe_segment(path := self._folder.path / name)
                if name != about["name"].replace(".mcap", OPEN_SUFFIX):
                    copied.add(about.get("event", ""))
                elif self._starts_at(about["run"], about["first"]):
                    path.unlink()
                else:
                    recover(path)
                    copied.add(about.get("event", ""))
        return copied

    def _starts_at(self, run: str, sequence: int) -> bool:
        found = next(self._catalog.follow(run, sequence))
        return found is not None and found[1].sequence <= sequence
