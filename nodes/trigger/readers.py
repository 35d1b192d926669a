"""How `trigger` gets an event's measurements to its consumers."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from subframes.errors import InputError
from subframes.formats import NewerFormatError
from subframes.imaging.camera.model import Camera
from subframes.imaging.recordings.events import Event, event_path, events_within, read_events, take_requests
from subframes.imaging.recordings.raw.format import NOT_ON_DISK, Missing
from subframes.imaging.recordings.raw.index import Catalog
from subframes.imaging.recordings.raw.stored_camera import camera_key, describe_camera
from subframes.logs import log
from subframes.nodes.trigger.event_files import EventFiles
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Gap, Header, Message

# How long the last measurements of a run may take to reach the recording.
_PATIENCE_SECONDS = 3.0
_MEMORY_SECONDS = 60.0
_POLL_SECONDS = 0.02
_MOST_REPEATS = 3


class EventFeed(Protocol):
    end_of_earlier_events: int
    """Where the events end that an earlier process found in this run."""

    def advance(self, message: Message | None, event: Event | None) -> None:
        """Called for each measurement, with the event that it is in, and if only the event has changed."""

    def close_event(self, event: Event) -> None: ...

    def work_off(self) -> None:
        """Sends what it can without waiting."""

    def finish(self) -> None: ...


class _Clip:
    """Sends one event. It stays a measurement behind, so that it can mark the last as such."""

    def __init__(self, event: Event, outputs: Outputs) -> None:
        self._event, self._outputs = event, outputs
        self._held: tuple[np.ndarray, Header] | None = None
        self._marks_sent = 0
        self._has_started = False

    @property
    def is_empty(self) -> bool:
        return self._held is None

    def add(self, data: np.ndarray, header: Header, dropped_at: str = "trigger") -> None:
        if self._held:
            expected = self._held[1].sequence + 1
            self._send(is_last=False)
            if header.sequence > expected:
                self._outputs.skip(Gap(expected, header.sequence - expected, dropped_at))
        self._held = data, header

    def close(self) -> None:
        if self._held:
            self._send(is_last=True)

    def _send(self, is_last: bool) -> None:
        assert self._held
        (data, header), event = self._held, self._event
        # If the measurement of a manual trigger was lost, the next one carries its mark.
        marks_due = sum(is_last or mark <= header.sequence for mark in event.marks)
        notes: dict[str, Any] = {
            "event": event.id,
            "event_cause": event.cause,
            "event_start": not self._has_started,
            "event_mark": marks_due > self._marks_sent and "manual",
            "event_end": is_last,
        }
        self._marks_sent, self._has_started = marks_due, True
        earlier = {key: value for key, value in header.notes.items() if key not in notes}
        self._outputs.header = header._replace(notes=earlier | {k: v for k, v in notes.items() if v})
        self._outputs.send(data)


class FeedFromMemory:
    """Behind a file, which can wait."""

    end_of_earlier_events = 0

    def __init__(self, pre_roll: int, files: EventFiles | None, outputs: Outputs) -> None:
        self._recent: deque[tuple[np.ndarray, Header]] = deque(maxlen=pre_roll + 1)
        self._files, self._outputs = files, outputs
        self._clip: _Clip | None = None

    def advance(self, message: Message | None, event: Event | None) -> None:
        if message:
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
        if self._files:
            self._files.save(event, "done")

    def work_off(self) -> None:
        pass

    def finish(self) -> None:
        pass


class FeedFromRecording:
    """Behind a live source. It reads events back from the raw recording, at its consumers' pace."""

    def __init__(
        self, files: EventFiles, run: str, camera: Camera, dtype: str, outputs: Outputs, is_stored: bool
    ) -> None:
        """If the clips are stored by a recorder, that ends each event's wait. Otherwise, sending it does."""
        self._is_stored, self._repeats = is_stored, Counter[str]()
        self._files, self._folder, self._run, self._outputs = files, files.recording, run, outputs
        self._camera_key = camera_key(describe_camera(camera, dtype))
        self._lead = max(1, round(camera.fps))
        self._catalog = Catalog(self._folder, is_growing=True)
        self._waiting = deque(self._left_pending())
        self.end_of_earlier_events = max(
            (x.end for x in events_within(self._folder, run, 0, 10**12 - 1)), default=0
        )
        self._open: Event | None = None
        self._saved = 0, 0  # The open event's end and number of marks, as its file has them.
        self._is_over = False
        self._given_up, self._gave_up_at = 0, -_MEMORY_SECONDS
        self._steps = self._feed()

    def advance(self, message: Message | None, event: Event | None) -> None:
        if event and event is not self._open:
            self._open, self._saved = event, (0, 0)
            self._waiting.append(event)
        if event and (event.end > self._saved[0] or len(event.marks) > self._saved[1]):
            # It is saved a little ahead, and so not for every measurement.
            self._saved = event.end + self._lead, len(event.marks)
            self._files.save(event.model_copy(update={"end": self._saved[0], "is_open": True}))
        self._send_what_fits()

    def close_event(self, event: Event) -> None:
        self._open = None
        self._files.save(event)

    def work_off(self) -> None:
        for event in take_requests(self._folder):
            self._repeats[event.id] += 1
            if self._repeats[event.id] > _MOST_REPEATS:
                self._give_up(event, "its recorder has failed on it again and again")
            elif all(event.id != other.id for other in self._waiting):
                self._waiting.append(event)
        self._send_what_fits()
        self._files.retry()
        self._outputs.show(events_pending=len(self._waiting), events_given_up=self._given_up or None)
        if time.monotonic() > self._gave_up_at + _MEMORY_SECONDS:
            self._outputs.report(None, "events")

    def finish(self) -> None:
        """When the graph is stopped, what is left waits in the recording for the next start."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._waiting and not self._outputs.is_interrupted:
            self._is_over = time.monotonic() > deadline
            if next(self._steps):
                deadline = time.monotonic() + _PATIENCE_SECONDS
            else:
                time.sleep(_POLL_SECONDS)

    def _left_pending(self) -> list[Event]:
        faults: list[InputError] = []
        events = list(read_events(self._folder, "pending", faults=faults))
        for fault in faults:
            log.warning("passing over an event", cause=str(fault))
            if isinstance(fault, NewerFormatError):
                self._outputs.report(str(fault), "format")
        for event in events:
            if event.is_open:  # Its process died, so it will grow no more.
                event.is_open = False
                self._files.save(event)
        return events

    def _send_what_fits(self) -> None:
        while self._outputs.has_room() and next(self._steps):
            pass

    def _feed(self) -> Iterator[bool]:
        """Each step sends at most one measurement, and says whether another could follow at once."""
        while True:
            if self._waiting:
                event = self._waiting[0]
                if event is self._open or not event_path(self._folder, event.id, "given up").exists():
                    yield from self._feed_event(event)
                else:
                    self._files.finish(event, "given up")
                self._waiting.popleft()
            yield bool(self._waiting)

    def _feed_event(self, event: Event) -> Iterator[bool]:
        clip, dropped_at, reached = _Clip(event, self._outputs), NOT_ON_DISK, 0
        obstacle = "the raw recording holds nothing of it"
        for found in self._catalog.follow(event.run, event.first):
            if found is None:
                if (
                    event.run != self._run
                    or self._is_over
                    or (reached >= event.end and event is not self._open)
                ):
                    break
                yield False
                continue
            segment, entry = found
            while entry.sequence >= event.end and event is self._open:  # It may yet grow.
                yield False
            if entry.sequence >= event.end:
                break
            if isinstance(entry, Missing):
                dropped_at = entry.dropped_at
            elif camera_key(segment.description) != self._camera_key:
                dropped_at = "a change of camera"
                obstacle = "the camera has changed since; decode it with `subframes reconstruct --event`"
            else:
                times = entry.host_ns, entry.monotonic_ns, entry.sensor_seconds
                clip.add(entry.data, Header(entry.sequence, 0, *times, entry.notes), dropped_at)
                dropped_at = NOT_ON_DISK
                yield True
            if (reached := entry.end) >= event.end and event is not self._open:
                break
        if clip.is_empty:
            self._give_up(event, obstacle)
            return
        self._files.forget_unsaved(event)
        # The clip's recorder ends the event's wait, and a late save would make it wait again.
        while not (self._files.is_idle and self._outputs.has_room()):
            yield False
        clip.close()
        if not self._is_stored:
            self._files.finish(event, "done")

    def _give_up(self, event: Event, cause: str) -> None:
        self._files.finish(event, "given up")
        self._given_up, self._gave_up_at = self._given_up + 1, time.monotonic()
        log.error("gave up an event", clip=event.id, cause=cause)
        self._outputs.report(f"an event got no clip: {cause}", "events")
