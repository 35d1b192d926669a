"""A raw recording, or a stretch of it, as one stream of measurements."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from subframes.errors import InputError
from subframes.imaging.camera.geometry import Readout
from subframes.imaging.recordings.raw.format import OPEN_SUFFIX, Measurement
from subframes.imaging.recordings.raw.index import open_segment, readable_segments, segment_paths
from subframes.imaging.recordings.raw.segment_reader import ChunkPlace, Segment
from subframes.logs import log

# A gap is stamped when it is written, which may be this much later than the measurements after it.
_SLACK_NS = 60 * 10**9
_MOST_SEGMENTS_COUNTED = 200


class _Head(NamedTuple):
    path: Path
    host_ns: int
    description: dict[str, Any]


class Replay:
    def __init__(self, path: Path, start: float | datetime | None, end: float | datetime | None) -> None:
        """Times are moments, or seconds from the first measurement."""
        paths = segment_paths(path)
        if len(paths) == 1:
            with open_segment(paths[0]):  # So that its fault is the error.
                pass
        heads = [
            _Head(x.path, at, x.description) for x in readable_segments(paths) if (at := x.first_host_ns())
        ]
        if not heads:
            raise InputError(f"{path}: holds no measurements")
        self._start, self._end = _in_ns(start, heads[0].host_ns, 0), _in_ns(end, heads[0].host_ns, 2**64)
        self._heads = [
            head for head, after in zip(heads, [*heads[1:], None], strict=True) if self._may_hold(head, after)
        ]
        self.length = None
        if len(self._heads) <= _MOST_SEGMENTS_COUNTED:
            counts = {x.path.name: sum(map(x.holds_measurement, self._chunks(x))) for x in self._segments()}
            self._heads = [head for head in self._heads if counts.get(head.path.name, 1)]
            self.length = sum(counts.values())
        if not self._heads:
            began = datetime.fromtimestamp(heads[0].host_ns / 1e9).isoformat(" ", "seconds")
            raise InputError(f"{path}: holds no measurements in that time; it begins at {began}")
        with open_segment(self._heads[0].path) as first:
            self.shape, self.dtype, self.meta = first.shape, first.dtype, first.description["meta"]

    def camera_settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        def in_effect(description: dict[str, Any]) -> list[Any]:
            settings = {key: value for key, value in description["camera"].items() if key not in given}
            return [
                settings,
                description["shape"],
                description["dtype"],
                "mask" in given or description["mask"],
            ]

        first = self._heads[0]
        for head in self._heads:
            if in_effect(head.description) != in_effect(first.description):
                moment = datetime.fromtimestamp(head.host_ns / 1e9).isoformat(" ", "seconds")
                raise InputError(
                    f"{head.path}: the camera changes here, at {moment}; choose a time before or after"
                )
        with open_segment(first.path) as segment:
            stored = first.description["camera"] | ({} if "mask" in given else {"mask": segment.mask})
        return stored | dict(given)

    def read(self, readout: Readout) -> Iterator[Measurement]:
        run, offset, expected = None, 0, 0
        for segment in self._segments():
            entries = map(segment.entry, self._chunks(segment))
            for entry in entries:
                if entry is None:
                    log.warning("a damaged measurement is left out", path=str(segment.path))
                elif isinstance(entry, Measurement):
                    if segment.description["run"] != run or entry.sequence + offset < expected:
                        run, offset = segment.description["run"], expected - entry.sequence
                    notes = {
                        "cycle": entry.notes.get("cycle", entry.sequence % 2),
                        "recorded_as": [run, entry.sequence],
                    }
                    expected = entry.end + offset
                    yield entry._replace(sequence=expected - 1, notes=notes, data=readout(entry.data))
            if segment.breaks or (
                not segment.path.name.endswith(OPEN_SUFFIX) and segment.is_damaged_at_its_end()
            ):
                log.warning("a part of this segment is damaged or cut off", path=str(segment.path))

    def _may_hold(self, head: _Head, after: _Head | None) -> bool:
        ends_before = after is not None and head.host_ns <= after.host_ns < self._start - _SLACK_NS
        return not ends_before and head.host_ns < self._end + _SLACK_NS

    def _segments(self) -> Iterator[Segment]:
        return readable_segments([head.path for head in self._heads])

    def _chunks(self, segment: Segment) -> list[ChunkPlace]:
        return [chunk for chunk in segment.chunks() if self._start <= chunk.host_ns < self._end]


def _in_ns(moment: float | datetime | None, origin_ns: int, default: int) -> int:
    if moment is None:
        return default
    return (
        round(1e9 * moment.timestamp()) if isinstance(moment, datetime) else origin_ns + round(1e9 * moment)
    )
