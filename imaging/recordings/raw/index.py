"""Reads a raw recording: one segment, or a folder of them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from subframes.errors import InputError, no_such_file
from subframes.formats import NewerFormatError
from subframes.imaging.recordings.folder import in_order, segment_number
from subframes.imaging.recordings.raw.format import OPEN_SUFFIX, Entry
from subframes.imaging.recordings.raw.segment_reader import CutShortError, Segment
from subframes.logs import log


def segment_paths(path: Path) -> list[Path]:
    if not path.exists():
        raise no_such_file(path)
    return in_order(path.glob("*.mcap")) if path.is_dir() else [path]


def open_segment(path: Path) -> Segment:
    """Even if it has been closed, and so renamed, since it was listed."""
    try:
        return Segment(path)
    except FileNotFoundError:
        return Segment(path.with_name(path.name.replace(OPEN_SUFFIX, ".mcap")))


def readable_segments(paths: list[Path]) -> Iterator[Segment]:
    """Each is open until the next is asked for."""
    for path in paths:
        try:
            segment = open_segment(path)
        except (InputError, FileNotFoundError) as error:
            if isinstance(error, NewerFormatError):
                raise
            if not (isinstance(error, CutShortError) and path.name.endswith(OPEN_SUFFIX)):
                log.warning("passing over a segment", cause=str(error))
            continue
        with segment:
            yield segment


def describe_segment(path: Path) -> dict[str, Any]:
    with Segment(path) as segment:
        return segment.description


def end_of_run(folder: Path, run: str) -> int | None:
    """The first sequence number that the recording does not yet account for, if the run is its latest."""
    for segment in readable_segments(segment_paths(folder)[::-1]):
        if segment.description["run"] != run:
            break
        if entry := next(filter(None, map(segment.entry, reversed(segment.chunks()))), None):
            return entry.end
    return None


class RunIndex:
    """Finds a run's entries in a folder that a recorder may still be adding to."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._starts: dict[
            int, tuple[str, int]
        ] = {}  # By segment number: the run and its first sequence number.

    def follow(self, run: str, first: int) -> Iterator[tuple[Segment, Entry] | None]:
        """The entries from `first` on, and None whenever there is no further one yet."""
        done = 0
        while True:
            paths = [path for path in self._paths_of(run, first) if segment_number(path) > done]
            if not paths:
                yield None
                continue
            done = segment_number(paths[0])
            for segment in readable_segments(paths[:1]):
                yield from self._follow_segment(segment, first)

    def _follow_segment(self, segment: Segment, first: int) -> Iterator[tuple[Segment, Entry] | None]:
        index, is_growing = segment.index_of(first), True
        while is_growing:
            is_growing = segment.path.name.endswith(OPEN_SUFFIX) and segment.path.exists()
            chunks = segment.chunks()[index:]
            index += len(chunks)
            yield from ((segment, x) for x in map(segment.entry, chunks) if x and x.end > first)
            if is_growing:
                yield None

    def _paths_of(self, run: str, first: int) -> list[Path]:
        paths = segment_paths(self._folder) if self._folder.is_dir() else []
        for segment in readable_segments([x for x in paths if segment_number(x) not in self._starts]):
            self._starts[segment_number(segment.path)] = (
                segment.description["run"],
                segment.description["first"],
            )
        starts = {
            x: start[1] for x in paths if (start := self._starts.get(segment_number(x))) and start[0] == run
        }
        holding_first = max((start for start in starts.values() if start <= first), default=0)
        return [path for path, start in starts.items() if start >= holding_first]
