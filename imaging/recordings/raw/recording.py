"""A raw recording, or a range of it: its measurements by index or as a stream, with their times."""

from __future__ import annotations

import operator
import os
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from subframes.errors import InputError, no_such_file
from subframes.imaging.camera.model import Camera
from subframes.imaging.recordings.raw.cameras import RecordedCameras
from subframes.imaging.recordings.raw.event_list import EventList, RecordedEvent, local_time
from subframes.imaging.recordings.raw.format import (
    KEPT_FOLDER,
    NOT_ON_DISK,
    OPEN_SUFFIX,
    Measurement,
    Missing,
)
from subframes.imaging.recordings.raw.index import Catalog, Head, as_input_errors, segment_names
from subframes.imaging.recordings.raw.ranges import Excerpt, Timeline, by_time, steady_ns, trimmed
from subframes.imaging.recordings.raw.segment_reader import ChunkPlace
from subframes.logs import log
from subframes.settings import Moment

_MOST_SEGMENTS_COUNTED = 200
_TRACKED_NOTES = ("camera_state", "wrong_mask")


class NoSuchMeasurementError(InputError, IndexError):
    """An index that lies outside a recording."""


class RecordedGap(NamedTuple):
    """Consecutive measurements that a recording lacks."""

    before: int
    """The index of the measurement that follows them."""
    run: str
    sequence: int
    length: int
    dropped_at: str


class _Labels(NamedTuple):
    sequences: np.ndarray
    host_ns: np.ndarray
    times: np.ndarray
    gaps: list[RecordedGap]


def is_recording(path: Path) -> bool:
    """Whether a file or folder is meant as a raw recording, be it readable or not."""
    return bool(segment_names(path) or segment_names(path / KEPT_FOLDER)) or (
        path.suffix.lower() == ".mcap" and not path.is_dir()
    )


def open_recording(
    path: str | os.PathLike[str],
    *,
    start: float | datetime | str | None = None,
    end: float | datetime | str | None = None,
    event: str | RecordedEvent | None = None,
) -> Recording:
    """Opens a folder that `record.raw` wrote, or one of its segments. It may still be recording.

    `start` and `end` are seconds from the first measurement, or dates with times. `event` is an event or its
    id, or `last`; seconds then count from its start. Raises `InputError` for anything that cannot be read.
    """
    try:
        times = TypeAdapter(tuple[Moment | None, Moment | None]).validate_python((start, end))
    except ValidationError as error:
        fault = error.errors()[0]
        message = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"`{'end' if fault['loc'][0] else 'start'}` {message}") from None
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a recording is named by its path, not by {type(path).__name__}")
    event_id = event.id if isinstance(event, RecordedEvent) else event
    return Recording(Path(path).expanduser(), *times, event_id, is_quiet=True)


class Recording:
    """A sequence of measurements in sensor counts: `recording[i]` is `(H, W)`, or `(2, H, W)` by bucket.

    Nothing is read before it is asked for, and no file stays open. It holds what had been recorded when its
    length was first asked for.
    """

    def __init__(
        self,
        path: Path,
        start: float | datetime | None = None,
        end: float | datetime | None = None,
        event: str | None = None,
        camera: Camera | Mapping[str, Any] | None = None,
        is_quiet: bool = False,
    ) -> None:
        """`camera` is a whole one, or keys that override the recorded ones. Unless quiet, it logs damage."""
        self.path, self._given, self._is_quiet = path, camera or {}, is_quiet
        self._listed: tuple[int, list[ChunkPlace]] | None = None
        self.damage: list[str] = []
        """What it has had to pass over so far."""
        with as_input_errors(self.path):
            if not path.exists():
                raise no_such_file(path)
            self._catalog = Catalog(path)
            self._event_list = EventList(self._catalog)
            self._excerpts = self._choose(start, end, event)
            self._cameras = RecordedCameras(self._catalog, [x.head for x in self._excerpts], self._given)
            with self._catalog.open(self._excerpts[0].head) as first:
                self.shape: tuple[int, ...] = first.shape
                """Of one measurement."""
                self.dtype, self.meta = first.dtype, first.description["meta"]

    def __repr__(self) -> str:
        return f"<Recording {self.path}: {len(self)} measurements of {self.shape} {self.dtype}>"

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *details: object) -> None:
        pass

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray) -> np.ndarray:
        """One measurement's counts, or for a slice, a list or a boolean mask a stack of them."""
        if isinstance(index, int | np.integer):
            return self.measurement(int(index)).data.copy()
        try:
            numbers = (
                range(len(self))[index] if isinstance(index, slice) else np.arange(len(self))[np.array(index)]
            )
        except (IndexError, TypeError, ValueError) as error:
            raise NoSuchMeasurementError(f"{self.path}: {error}") from error
        frames = [self.measurement(number).data for number in np.ravel(numbers)]
        if len({frame.shape for frame in frames}) > 1:
            raise InputError(f"{self.path}: the frames' size changes within these measurements")
        return np.stack(frames) if frames else np.empty((0, *self.shape), self.dtype)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.__getitem__, range(len(self)))

    def measurement(self, index: int) -> Measurement:
        """One measurement with its recorded sequence number, times, notes and camera."""
        number, place = self._locate(index)
        with as_input_errors(self.path), self._catalog.open(head := self._excerpts[number].head) as segment:
            if not self._listed or self._listed[0] != number:
                self._listed = number, self._excerpts[number].measurement_chunks(segment)
            entry = segment.entry(self._listed[1][place]) if place < len(self._listed[1]) else None
        if not isinstance(entry, Measurement):
            raise InputError(f"{segment.path}: measurement {index} of the recording is damaged")
        return entry._replace(camera=self._cameras.of(head))

    @property
    def camera(self) -> Camera:
        """The camera of the first measurement."""
        return self._cameras.of(self._excerpts[0].head)

    @property
    def cameras(self) -> list[Camera]:
        """Each different camera, in order. A reload may have changed the mask or the levels on the way."""
        return self._cameras.distinct()

    def camera_at(self, index: int) -> Camera:
        return self._cameras.of(self._excerpts[self._locate(index)[0]].head)

    @property
    def times(self) -> np.ndarray:
        """Each measurement's seconds since the first, by a clock that does not jump. NaN if it is damaged."""
        return self._labels.times

    @property
    def host_ns(self) -> np.ndarray:
        """Each measurement's wall clock, in nanoseconds since 1970. It may jump."""
        return self._labels.host_ns

    @property
    def sequences(self) -> np.ndarray:
        """Each measurement's number within its run, or -1 if it is damaged."""
        return self._labels.sequences

    @property
    def gaps(self) -> list[RecordedGap]:
        """The measurements that were dropped, or whose files are gone. Between two runs there is no gap."""
        return self._labels.gaps

    @cached_property
    def events(self) -> list[RecordedEvent]:
        """All events of the folder or segment, whatever range was chosen."""
        with as_input_errors(self.path):
            return self._event_list.events()

    def event(self, event: str | RecordedEvent) -> Recording:
        """The measurements of one event, given as such or by its id."""
        event_id = event.id if isinstance(event, RecordedEvent) else event
        return Recording(self.path, event=event_id, camera=self._given, is_quiet=self._is_quiet)

    @property
    def length(self) -> int | None:
        """The number of measurements, or None if counting them would take long."""
        return len(self) if len(self._excerpts) <= _MOST_SEGMENTS_COUNTED else None

    def spans(self) -> dict[str, range]:
        """By run, the recorded sequence numbers from its first measurement to its last."""
        with as_input_errors(self.path):
            return Timeline(self._catalog, self._excerpts).spans()

    def require_one_camera(self) -> None:
        """Raises InputError, which says when, if the camera changes at all."""
        self._cameras.require_one()

    def read(self) -> Iterator[Measurement]:
        """The measurements as one stream to decode, without the damaged ones.

        They are numbered from 0 with their gaps, across runs. Each has its `camera`, and in its notes the run
        and number that it was `recorded_as`.
        """
        self._cameras.require_one_layout()
        return self._stream()

    def _stream(self) -> Iterator[Measurement]:
        run, offset, expected = None, 0, 0
        for head, entry in self._measurements():
            if head.run != run:
                run, offset = head.run, expected - entry.sequence
            elif entry.sequence + offset < expected:  # Another segment held it too.
                continue
            notes = {k: v for k, v in entry.notes.items() if not (self._given and k in _TRACKED_NOTES)}
            notes |= {"cycle": notes.get("cycle", entry.sequence), "recorded_as": [run, entry.sequence]}
            expected, camera = entry.end + offset, self._cameras.of(head)
            data = camera.readout(entry.data)
            yield entry._replace(sequence=expected - 1, notes=notes, data=data, camera=camera)

    def _measurements(self) -> Iterator[tuple[Head, Measurement]]:
        counts = map(operator.sub, self._ends, [0, *self._ends]) if self.length else None
        for excerpt in self._excerpts:
            most = next(counts) if counts else None
            try:
                segment = self._catalog.open(excerpt.head)
            except (InputError, OSError) as error:
                self._note_damage("passing over a segment", str(error))
                continue
            with as_input_errors(self.path), segment:
                for entry in map(segment.entry, excerpt.measurement_chunks(segment)[:most]):
                    if isinstance(entry, Measurement):
                        yield excerpt.head, entry
                    elif entry is None:
                        self._note_damage("a damaged measurement is left out", str(segment.path))
                is_open = segment.path.name.endswith(OPEN_SUFFIX)
                if segment.breaks or (not is_open and segment.is_damaged_at_its_end()):
                    self._note_damage("a part of this segment is damaged or cut off", str(segment.path))

    def _choose(
        self, start: float | datetime | None, end: float | datetime | None, event_id: str | None
    ) -> list[Excerpt]:
        """Returns excerpts of which the first and the last hold a measurement."""
        excerpts = self._all_excerpts() if event_id is None else self._excerpts_of(str(event_id))
        began = local_time(excerpts[0].head.host_ns or 0).strftime("%Y-%m-%d %H:%M:%S")
        if not (excerpts := trimmed(self._catalog, by_time(self._catalog, excerpts, start, end))):
            raise InputError(f"{self.path}: holds no measurements in that time; it begins at {began}")
        return excerpts

    def _all_excerpts(self) -> list[Excerpt]:
        if not self._catalog.heads() and segment_names(self.path / KEPT_FOLDER):
            self._catalog = Catalog(self.path / KEPT_FOLDER)
        excerpts = trimmed(
            self._catalog, [Excerpt(head) for head in self._catalog.heads() if head.host_ns is not None]
        )
        faults = [fault for _, fault in sorted(self._catalog.damaged().items())]
        if not excerpts:
            doubt = " that can be read; it is damaged, or was not written by `record.raw`"
            is_doubtful = any(head.host_ns is not None for head in self._catalog.heads())
            raise (
                faults[0]
                if faults
                else InputError(f"{self.path}: holds no measurements{doubt * is_doubtful}")
            )
        for fault in faults:
            self._note_damage("passing over a segment", str(fault))
        return excerpts

    def _excerpts_of(self, event_id: str) -> list[Excerpt]:
        event = self._event_list.find(event_id)
        self._catalog = self._event_list.catalog_of(event)
        holding = self._catalog.holding(event.run, event.first)
        first = holding.first if holding else 0
        heads = [x for x in self._catalog.heads() if x.run == event.run and first <= x.first < event.end]
        if not (
            excerpts := trimmed(self._catalog, [Excerpt(head, event.first, event.end) for head in heads])
        ):
            raise InputError(f"{self.path}: no longer holds the measurements of event {event.id}")
        return excerpts

    @cached_property
    def _ends(self) -> list[int]:
        """The index after each excerpt's last measurement."""

        def count(excerpt: Excerpt) -> int:
            try:
                with self._catalog.open(excerpt.head) as segment:
                    may_trust = excerpt.is_whole and len(self._excerpts) > _MOST_SEGMENTS_COUNTED
                    stated = segment.stated_length() if may_trust else None
                    return len(excerpt.measurement_chunks(segment)) if stated is None else stated
            except FileNotFoundError:
                return 0

        with as_input_errors(self.path):
            return list(accumulate(map(count, self._excerpts)))

    def _locate(self, index: int) -> tuple[int, int]:
        """The excerpt that holds a measurement, and its place in there."""
        if not -len(self) <= operator.index(index) < len(self):
            raise NoSuchMeasurementError(
                f"the recording has {len(self)} measurements, so there is none at {index}"
            )
        index %= len(self)
        number = bisect_right(self._ends, index)
        return number, index - (self._ends[number - 1] if number else 0)

    @cached_property
    def _labels(self) -> _Labels:
        length = len(self)
        labels = _Labels(np.full(length, -1), np.zeros(length, np.int64), np.full(length, np.nan), [])
        with as_input_errors(self.path):
            for run, origin, _ in Timeline(self._catalog, self._excerpts).origins():
                expected = None
                for number in run:
                    expected = self._read_labels(number, origin, expected, labels)
        for array in labels[:3]:
            array.flags.writeable = False
        return labels

    def _read_labels(self, number: int, origin: int, expected: int | None, into: _Labels) -> int | None:
        """Adds one excerpt's labels and gaps, and returns the sequence number that should follow."""
        excerpt, index = self._excerpts[number], self._ends[number - 1] if number else 0
        with self._catalog.open(excerpt.head) as segment:
            for chunk in excerpt.chunks(segment):
                label, is_counted = segment.label(chunk), segment.holds_measurement(chunk)
                if is_counted and index == self._ends[number]:
                    break
                if label and expected is not None and label.sequence > expected:
                    lost = expected, label.sequence - expected, NOT_ON_DISK
                    into.gaps.append(RecordedGap(index, excerpt.head.run, *lost))
                if isinstance(label, Missing):
                    into.gaps.append(RecordedGap(index, excerpt.head.run, *label))
                    expected = label.end
                elif label:
                    into.sequences[index], into.host_ns[index] = label.sequence, label.host_ns
                    into.times[index] = (origin + steady_ns(label, segment.description)) / 1e9
                    expected = label.sequence + 1
                index += is_counted
        return expected

    def _note_damage(self, what: str, cause: str) -> None:
        self.damage.append(f"{what}: {cause}")
        if not self._is_quiet:
            log.warning(what, cause=cause)
