"""Finds the segments of a raw recording by what they say of themselves, whatever their files are called."""

from __future__ import annotations

import heapq
import math
import sys
import time
from bisect import bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from subframes.errors import InputError, no_such_file
from subframes.formats import NewerFormatError
from subframes.imaging.recordings.folder import file_names, segment_number
from subframes.imaging.recordings.raw.format import OPEN_SUFFIX, OWN_NAME, Entry
from subframes.imaging.recordings.raw.segment_reader import CutShortError, Segment
from subframes.imaging.recordings.raw.stored_camera import camera_key
from subframes.imaging.recordings.retention.inventory import SegmentKind

# A folder's time of change is too coarse to show every change, so it is listed this often regardless.
_LISTING_SECONDS = 2.0
# A search reads about a dozen entries, and walks over all chunks of a segment.
_MOST_READ_OVER = 32


class Head(NamedTuple):
    """What the start of a segment says. Heads of one run sort in their true order."""

    first: int
    number: int
    has_own_name: bool
    file_name: str
    run: str
    recorder: str
    host_ns: int | None
    """None if it held nothing yet."""
    camera_key: str
    is_copy: bool
    """Whether it is the copy of one event, rather than a part of a continuous recording."""


def segment_names(folder: Path) -> set[str]:
    """Hidden files, such as the `._` companions that macOS leaves, are passed over."""
    return {name for name in file_names(folder) if name[-5:].lower() == ".mcap" and name[0] != "."}


def open_segment(path: Path) -> Segment:
    """Opens a segment, even if it has been closed, and so renamed, since it was listed."""
    try:
        return Segment(path)
    except FileNotFoundError:
        return Segment(path.with_name(path.name.replace(OPEN_SUFFIX, ".mcap")))


@contextmanager
def as_input_errors(recording: Path) -> Iterator[None]:
    """A file that has gone, or that may not be read, is a fault of the input."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename or recording}: cannot be read: {error.strerror}") from error


def describe_segment(path: Path) -> dict[str, Any]:
    with Segment(path) as segment:
        return segment.description


RAW_SEGMENTS = SegmentKind(OWN_NAME, describe_segment, has_sidecar=False)


class Catalog:
    """The segments in a folder, or a single one. It reads each one's start only once, and only if need be."""

    def __init__(self, path: Path, is_growing: bool = False) -> None:
        """If a recorder `is_growing` the folder, it is listed again as time goes by."""
        self.is_one_file = path.is_file()
        self._only = path.name if self.is_one_file else None
        self.folder, self._is_growing = path.parent if self._only else path, is_growing
        self._names: set[str] = set()
        self._unread: list[tuple[float, str]] = []  # The newest last, and after them those that were renamed.
        self._runs: dict[str, list[Head]] = {}
        self._listed: tuple[int | None, float] | None = None
        self.faults: dict[str, InputError] = {}
        """By file name, why a file that was read is of no use."""

    def heads(self) -> list[Head]:
        """All segments in the order in which they were recorded. Of copies, it gives one."""
        self._refresh()
        while self._unread:
            self._read_next()
        for fault in self.faults.values():
            if isinstance(fault, NewerFormatError):
                raise fault
        # Within one recorder's folder, numbers give the order of runs. Only between folders do clocks count.
        runs = sorted(self._runs.values(), key=lambda heads: (heads[0].recorder, heads[0].number))
        series = [list(group) for _, group in groupby(runs, lambda heads: heads[0].recorder)]
        merged = heapq.merge(*series, key=lambda heads: heads[0].host_ns or 0)
        return [list(copies)[-1] for heads in merged for _, copies in groupby(heads, lambda x: x.first)]

    def damaged(self) -> dict[str, InputError]:
        """The faults of files that are or were segments, unlike stray files and ones just being begun."""
        return {
            name: fault
            for name, fault in self.faults.items()
            if self._only or OWN_NAME.search(name.replace(".damaged.", ".")) or not self._runs
            if not (isinstance(fault, CutShortError) and name.endswith(OPEN_SUFFIX))
        }

    def open(self, head: Head) -> Segment:
        return open_segment(self.folder / head.file_name)

    def holding(self, run: str, sequence: int) -> Head | None:
        """The run's last segment that starts at or before that number. It may end before it too."""
        self._refresh()
        while True:
            heads = self._runs.get(run, [])
            index = bisect_right(heads, sequence, key=lambda head: head.first)
            found = heads[index - 1] if index else None
            if not self._unread or (found and self._unread[-1][0] < found.number):
                return found
            self._read_next()

    def after(self, run: str, sequence: int) -> Head | None:
        """The run's first segment that starts after that number."""
        self.holding(run, sequence)
        heads = self._runs.get(run, [])
        index = bisect_right(heads, sequence, key=lambda head: head.first)
        return self.holding(run, heads[index].first) if index < len(heads) else None

    def follow(self, run: str, first: int) -> Iterator[tuple[Segment, Entry] | None]:
        """Yields the run's entries from `first` on, and None whenever there is no further one yet."""
        done = -1  # Where the last segment that has been read starts.
        while True:
            head = self.holding(run, first)
            if not (head and head.first > done):
                head = self.after(run, max(first, done))
            if not head:
                yield None
                continue
            try:
                segment = self.open(head)
            except (InputError, OSError):
                self._listed = None  # If it has been renamed, it is found again.
                self._refresh()
                done = head.first if head.file_name in self._names else done
                continue
            with segment:
                for entry in self._follow_segment(segment, head, first):
                    first = entry.end if entry else first
                    yield entry and (segment, entry)
            done = head.first

    def _follow_segment(self, segment: Segment, head: Head, first: int) -> Iterator[Entry | None]:
        index, is_growing = segment.index_of(first) if first > head.first else 0, True
        while is_growing:
            is_growing = segment.path.name.endswith(OPEN_SUFFIX) and not (
                segment.has_footer() or self.after(head.run, head.first)
            )
            chunks = segment.chunks()[index:]
            index += len(chunks)
            yield from (entry for entry in map(segment.entry, chunks) if entry and entry.end > first)
            if is_growing:
                yield None

    def _refresh(self) -> None:
        if self._listed and not self._is_growing:
            return
        changed, now = None, time.monotonic()
        with suppress(OSError):
            changed = self.folder.stat().st_mtime_ns
        if self._listed and changed == self._listed[0] and now < self._listed[1] + _LISTING_SECONDS:
            return
        self._listed = changed, now
        names = {self._only} if self._only else segment_names(self.folder)
        if gone := self._names - names:
            self._unread = [item for item in self._unread if item[1] not in gone]
            runs = {run: [x for x in heads if x.file_name not in gone] for run, heads in self._runs.items()}
            self._runs = {run: heads for run, heads in runs.items() if heads}
        # An open segment may have been read before its start was written.
        again = {name for name in self.faults if name.endswith(OPEN_SUFFIX)} - gone
        self.faults = {name: fault for name, fault in self.faults.items() if name not in gone | again}
        if new := (names - self._names) | again:
            self._unread += [(segment_number(x) if OWN_NAME.fullmatch(x) else math.inf, x) for x in new]
            self._unread.sort()
        self._names = names

    def _read_next(self) -> None:
        _, name = self._unread.pop()
        try:
            with open_segment(self.folder / name) as segment:
                description, host_ns = segment.description, segment.first_host_ns()
        except FileNotFoundError:  # Retention has taken it meanwhile.
            return
        except (InputError, OSError) as error:
            self.faults[name] = error if isinstance(error, InputError) else InputError(str(error))
            return
        own, run = description["name"], sys.intern(description["run"])
        is_own_name, recorder = name.replace(OPEN_SUFFIX, ".mcap") == own, sys.intern(description["recorder"])
        place = description["first"], segment_number(own), is_own_name, name
        head = Head(*place, run, recorder, host_ns, camera_key(description), "event" in description)
        insort(self._runs.setdefault(run, []), head)


class Cursor:
    """Reads ranges of a finished recording. From one to the next, it reads on rather than search."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._entries: Iterator[tuple[Segment, Entry] | None] = iter(())
        self._ahead: tuple[Segment, Entry] | None = None
        self._place: tuple[str, int] | None = None  # The run, and the number up to which it has been read.

    def read(self, run: str, first: int, end: int) -> Iterator[tuple[Segment, Entry]]:
        """Yields the entries that overlap the numbers `first` to `end - 1`."""
        if not (self._place and self._place[0] == run and 0 <= first - self._place[1] <= _MOST_READ_OVER):
            self._entries = self._catalog.follow(run, first)
            self._ahead, self._place = next(self._entries), (run, first)
        while self._ahead and (entry := self._ahead[1]).sequence < end:
            if entry.end > first:
                yield self._ahead
            if entry.end > end:
                break
            self._ahead, self._place = next(self._entries), (run, entry.end)


def segment_paths(path: Path) -> list[Path]:
    """The readable segments of a recording, in order."""
    if not path.exists():
        raise no_such_file(path)
    catalog = Catalog(path)
    return [catalog.folder / head.file_name for head in catalog.heads()]


def readable_segments(paths: list[Path]) -> Iterator[Segment]:
    """Opens each in turn, until the next is asked for. Those that have gone or are damaged are left out."""
    for path in paths:
        try:
            segment = open_segment(path)
        except (InputError, FileNotFoundError):
            continue
        with segment:
            yield segment


def end_of_run(folder: Path, run: str) -> int | None:
    """The first sequence number that the recording does not yet account for, if the run is its latest."""
    names = sorted(filter(OWN_NAME.fullmatch, segment_names(folder)), key=segment_number, reverse=True)
    for name in names:
        with suppress(InputError, FileNotFoundError), open_segment(folder / name) as segment:
            if segment.description["run"] != run:
                break
            if entry := segment.last_entry():
                return entry.end
    return None
