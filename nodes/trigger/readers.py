"""How `trigger` gets an event's measurements to its consumers."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.camera.model import Camera
from subframes.imaging.recordings.events import Event, pending_events, release_event
from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.index import RunIndex
from subframes.logs import log
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Gap, Header, Message, Spec

# How long the last measurements of a run may take to reach the recording.
_PATIENCE_SECONDS = 3.0


class EventFeed(Protocol):
    end_of_earlier_events: int

    def advance(self, message: Message, event: Event | None) -> None:
        """Called for each measurement, with the event that it is in."""

    def close_event(self, event: Event) -> None: ...

    def finish(self) -> None: ...


class _Clip:
    """Sends one event. It stays a measurement behind, so that it can mark the last as such."""

    def __init__(self, event: Event, outputs: Outputs) -> None:
        self._name, self._outputs = event.name, outputs
        self._held: tuple[np.ndarray, Header] | None = None
        self.is_empty = True

    def add(self, data: np.ndarray, header: Header, dropped_at: str = "trigger") -> None:
        if self._held:
            expected = self._held[1].sequence + 1
            self._send()
            if header.sequence > expected:
                self._outputs.skip(Gap(expected, header.sequence - expected, dropped_at))
        marks = {"event": self._name, **({"event_start": True} if self.is_empty else {})}
        self._held, self.is_empty = (data, header._replace(notes=_unmarked(header) | marks)), False

    def close(self) -> None:
        if self._held:
            self._send(event_end=True)

    def _send(self, **marks: bool) -> None:
        assert self._held
        data, self._outputs.header = self._held
        self._outputs.note(**marks)
        self._outputs.send(data)


def _unmarked(header: Header) -> dict:
    return {key: value for key, value in header.notes.items() if not key.startswith("event")}


class FeedFromMemory:
    """Behind a file, which can wait."""

    end_of_earlier_events = 0

    def __init__(self, pre_roll: int, outputs: Outputs) -> None:
        self._recent: deque[tuple[np.ndarray, Header]] = deque(maxlen=pre_roll + 1)
        self._outputs = outputs
        self._clip: _Clip | None = None

    def advance(self, message: Message, event: Event | None) -> None:
        self._recent.append((message.data.copy(), message.header))
        if event:
            self._clip = self._clip or _Clip(event, self._outputs)
            while self._recent:
                data, header = self._recent.popleft()
                if header.sequence >= event.first:
                    self._clip.add(data, header)

    def close_event(self, event: Event) -> None:
        if self._clip:
            self._clip.close()
        self._clip = None

    def finish(self) -> None:
        pass


class FeedFromRecording:
    """Behind a live source. It reads events back from the raw recording, at its consumers' pace."""

    def __init__(self, folder: Path, run: str, camera: Camera, spec: Spec, outputs: Outputs) -> None:
        self._folder, self._run, self._outputs = folder, run, outputs
        self._camera = [camera.settings, mask_digest(camera.mask), spec.dtype]
        self._lead = max(1, round(camera.fps))
        self._index = RunIndex(folder)
        self._waiting = deque(pending_events(folder))
        self.end_of_earlier_events = max((x.end for x in self._waiting if x.run == run), default=0)
        self._open: Event | None = None
        self._saved_end = 0
        self._is_over = False
        self._steps = self._feed()

    def advance(self, message: Message, event: Event | None) -> None:
        if event and event is not self._open:
            self._open, self._saved_end = event, 0
            self._waiting.append(event)
        if event and event.end > self._saved_end:  # Saved a little ahead, so not for every measurement.
            self._saved_end = event.end + self._lead
            self._save(replace(event, end=self._saved_end))
        while self._outputs.has_room() and next(self._steps):
            pass

    def close_event(self, event: Event) -> None:
        self._open = None
        self._save(event)

    def finish(self) -> None:
        """When the graph is stopped, what is left waits in the recording for the next start."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._waiting and not self._outputs.is_interrupted:
            self._is_over = time.monotonic() > deadline
            if next(self._steps):
                deadline = time.monotonic() + _PATIENCE_SECONDS
            else:
                time.sleep(0.02)

    def _save(self, event: Event) -> None:
        with suppress(OSError):  # The recorder reports a failing disk, and the event can still be decoded.
            event.save(self._folder)

    def _feed(self) -> Iterator[bool]:
        """Each step sends at most one measurement, and says whether another could follow at once."""
        while True:
            if self._waiting:
                yield from self._feed_event(self._waiting[0])
                self._waiting.popleft()
            yield bool(self._waiting)

    def _feed_event(self, event: Event) -> Iterator[bool]:
        clip, dropped_at = _Clip(event, self._outputs), "recording"
        for found in self._index.follow(event.run, event.first):
            if found is None:
                if event.run != self._run or self._is_over:
                    break
                yield False
                continue
            segment, entry = found
            while entry.sequence >= event.end and event is self._open:  # It may yet grow.
                yield False
            if entry.sequence >= event.end:
                break
            if [segment.description[key] for key in ("camera", "mask", "dtype")] != self._camera:
                log.warning(
                    "an event from another camera is left to `subframes reconstruct`", clip=event.name
                )
                return
            if isinstance(entry, Missing):
                dropped_at = entry.dropped_at
            else:
                header = Header(
                    entry.sequence, 0, entry.host_ns, entry.monotonic_ns, entry.sensor_seconds, entry.notes
                )
                clip.add(entry.data, header, dropped_at)
                yield True
            if entry.end >= event.end and event is not self._open:
                break
        clip.close()
        if clip.is_empty:
            log.error("the raw recording holds nothing of an event", clip=event.name)
            release_event(self._folder, event.name)
