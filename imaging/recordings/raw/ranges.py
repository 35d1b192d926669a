"""Chooses a range of a raw recording: by event, by date, or by seconds on a clock that cannot jump."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from subframes.errors import InputError
from subframes.imaging.recordings.raw.format import Measurement, Missing
from subframes.imaging.recordings.raw.index import Catalog, Head
from subframes.imaging.recordings.raw.segment_reader import ChunkPlace, Label, Segment
from subframes.imaging.recordings.retention.ages import EARLIEST_CREDIBLE

_NEVER = 2**64
# A gap is stamped when it is written, which may be this much later than the measurements after it.
_SLACK_NS = 60 * 10**9


class Excerpt(NamedTuple):
    """The part of a segment that lies within a range."""

    head: Head
    first: int = 0
    end: int = _NEVER
    """Sequence numbers."""
    start_ns: int = 0
    end_ns: int = _NEVER
    """The wall clock."""

    @property
    def is_whole(self) -> bool:
        return self == Excerpt(self.head)

    def chunks(self, segment: Segment) -> list[ChunkPlace]:
        low = segment.index_of(self.first) if self.first > self.head.first else 0
        high = segment.index_of(self.end) if self.end < _NEVER else None
        return [x for x in segment.chunks()[low:high] if self.start_ns <= x.host_ns < self.end_ns]

    def measurement_chunks(self, segment: Segment) -> list[ChunkPlace]:
        return list(filter(segment.holds_measurement, self.chunks(segment)))


def trimmed(catalog: Catalog, excerpts: list[Excerpt]) -> list[Excerpt]:
    """Leaves out those at either end that hold no measurement, so that their cameras do not count."""

    def has_measurement(index: int) -> bool:
        with suppress(FileNotFoundError), catalog.open(excerpts[index].head) as segment:
            return any(isinstance(segment.entry(x), Measurement) for x in excerpts[index].chunks(segment))
        return False

    low = next(filter(has_measurement, range(len(excerpts))), len(excerpts))
    high = next(filter(has_measurement, range(len(excerpts) - 1, low, -1)), low)
    return excerpts[low : high + 1]


def by_time(
    catalog: Catalog, excerpts: list[Excerpt], start: float | datetime | None, end: float | datetime | None
) -> list[Excerpt]:
    """From `start` up to `end`, each of which is a date, or seconds from the first measurement."""
    timeline = Timeline(catalog, excerpts)
    first = timeline.place_of(start) if isinstance(start, float | int) else (0, 0)
    last = timeline.place_of(end) if isinstance(end, float | int) else (len(excerpts), _NEVER)
    excerpts = _by_sequence(excerpts, first, last)
    earliest, latest = (moment if isinstance(moment, datetime) else None for moment in (start, end))
    return _by_date(excerpts, earliest, latest) if excerpts and (earliest or latest) else excerpts


def _by_sequence(excerpts: list[Excerpt], first: tuple[int, int], end: tuple[int, int]) -> list[Excerpt]:
    """From one place up to another. Each is an index into `excerpts` and a sequence number."""
    chosen = excerpts[first[0] : end[0] + 1]
    if chosen:
        chosen[0] = chosen[0]._replace(first=max(chosen[0].first, first[1]))
        chosen[-1] = chosen[-1]._replace(end=min(chosen[-1].end, end[1]))
    return chosen


def _by_date(excerpts: list[Excerpt], start: datetime | None, end: datetime | None) -> list[Excerpt]:
    """Those whose wall clock showed such a time, even if it did so twice."""
    start_ns = round(1e6 * start.timestamp()) * 1000 if start else 0
    end_ns = round(1e6 * end.timestamp()) * 1000 if end else _NEVER
    times = [excerpt.head.host_ns or 0 for excerpt in excerpts]
    return [
        excerpt._replace(start_ns=start_ns, end_ns=end_ns)
        for excerpt, began, following in zip(excerpts, times, [*times[1:], _NEVER], strict=True)
        if not began <= following < start_ns - _SLACK_NS and min(began, following) < end_ns + _SLACK_NS
    ]


def steady_ns(label: Label | Measurement, description: dict[str, Any]) -> int:
    """A measurement's time within its run. Files are played faster than they were filmed, so theirs count."""
    if description["live"]:
        return label.monotonic_ns
    return round(1e9 * label.sequence / description["camera"].get("fps", 30))


class _Point(NamedTuple):
    steady_ns: int
    label: Label | Measurement
    description: dict[str, Any]


class Timeline:
    """Nanoseconds from the first measurement of some excerpts.

    Within a run, and between the runs of one boot, they follow the monotonic clock. Across a reboot they
    follow the wall clock if that is credible. Otherwise the next run follows at once.
    """

    def __init__(self, catalog: Catalog, excerpts: list[Excerpt]) -> None:
        self._catalog, self._excerpts = catalog, excerpts

    def origins(self) -> Iterator[tuple[range, int, int]]:
        """For each run: its excerpts, what to add to its `steady_ns`, and its last measurement's time."""
        last, now = None, 0
        for _, group in groupby(range(len(self._excerpts)), lambda index: self._excerpts[index].head.run):
            indices = list(group)
            run = range(indices[0], indices[-1] + 1)
            if first := next(self._points(run), None):
                origin = now + (_pause_between(last, first) if last else 0) - first.steady_ns
                last = next(self._points(run[::-1], backwards=True), first)
                now = origin + last.steady_ns
                yield run, origin, now

    def spans(self) -> dict[str, range]:
        """By run, the sequence numbers from its first measurement to its last."""
        return {
            self._excerpts[run[0]].head.run: range(
                next(self._points(run)).label.sequence,
                next(self._points(run[::-1], backwards=True)).label.sequence + 1,
            )
            for run, _, _ in self.origins()
        }

    def place_of(self, seconds: float) -> tuple[int, int]:
        """The excerpt and sequence number of the first measurement that is at least that late."""
        wanted = round(1e9 * seconds)
        for run, origin, last in self.origins():
            if wanted <= last:
                return self._place_in(run, wanted - origin)
        return len(self._excerpts), _NEVER

    def _place_in(self, run: range, wanted: int) -> tuple[int, int]:
        def starts_late(index: int) -> bool:
            point = next(self._points(range(index, run.stop)), None)
            return not point or point.steady_ns >= wanted

        before = max(run.start, run.start + bisect_left(run, True, key=starts_late) - 1)
        for index in range(before, run.stop):
            for point in self._points(range(index, index + 1)):
                if point.steady_ns >= wanted:
                    return index, point.label.sequence
        return run.stop - 1, _NEVER

    def _points(self, indices: range, backwards: bool = False) -> Iterator[_Point]:
        for excerpt in map(self._excerpts.__getitem__, indices):
            with suppress(InputError, FileNotFoundError), self._catalog.open(excerpt.head) as segment:
                for label in map(segment.label, excerpt.chunks(segment)[:: -1 if backwards else 1]):
                    if label and not isinstance(label, Missing):
                        yield _Point(steady_ns(label, segment.description), label, segment.description)


def _pause_between(last: _Point, first: _Point) -> int:
    before, after = last.description, first.description
    period = round(1e9 / before["camera"].get("fps", 30))
    if not (before["live"] and after["live"]):
        return period
    if before["boot"] == after["boot"]:
        pause = first.steady_ns - last.steady_ns
    else:
        pause = (
            first.label.host_ns - last.label.host_ns if last.label.host_ns > 1e9 * EARLIEST_CREDIBLE else 0
        )
    return pause if pause > 0 else period
