"""Lists the events of a raw recording, from its event files and from the copies within its segments."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cache
from typing import Any

from subframes.errors import InputError, suggestion
from subframes.formats import NewerFormatError
from subframes.imaging.recordings.events import FOLDERS, Event, read_events
from subframes.imaging.recordings.raw.format import KEPT_FOLDER, Measurement
from subframes.imaging.recordings.raw.index import Catalog, Head


@dataclass(frozen=True)
class RecordedEvent:
    """An event as users see it."""

    id: str
    start: datetime | None
    """The local time of its first measurement, by the recording machine's clock."""
    seconds: float | None
    cause: str
    """`manual` if a manual trigger fell within it, and else `motion`."""
    causes: tuple[str, ...]
    marks: tuple[float, ...]
    """The seconds into it at which it was triggered by hand."""
    state: str
    """`pending` while it waits to be made into a clip, `given up` if it never was, and else `done`."""
    has_raw: bool
    """Whether any of its measurements can still be read."""
    stored: Event = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        shown = {key: value for key, value in vars(self).items() if key != "stored"}
        start = self.start and self.start.isoformat(timespec="microseconds")
        return shown | {"start": start} | self.stored.model_dump(include={"run", "first", "end"})


def local_time(host_ns: int) -> datetime:
    whole = datetime.fromtimestamp(host_ns // 10**9, timezone.utc).astimezone()
    return whole.replace(microsecond=host_ns // 1000 % 10**6)


class EventList:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._kept = None if catalog.is_one_file else Catalog(catalog.folder / KEPT_FOLDER)
        self._end_of = cache(self._read_end)

    def events(self) -> list[RecordedEvent]:
        """In the order in which they were recorded."""
        stored = self._stored()
        runs = {run: index for index, run in enumerate(dict.fromkeys(x.run for x in self._catalog.heads()))}
        ordered = sorted(stored.values(), key=lambda item: (runs.get(item[0].run, -1), item[0].id))
        events = [self._described(*item) for item in ordered]
        return [event for event in events if event.has_raw or not self._catalog.is_one_file]

    def find(self, wanted: str) -> Event:
        """By its id, or `last`."""
        if wanted == "last" and (events := self.events()):
            return events[-1].stored
        stored = self._stored(run=wanted.rpartition("-")[0])
        if wanted not in stored:
            ids = list(self._stored())
            hint = suggestion(wanted, ids[-20:]) if ids else "it has no events"
            raise InputError(
                f"{self._catalog.folder}: has no event `{wanted}`; {hint} (`subframes events` lists them)"
            )
        return stored[wanted][0]

    def catalog_of(self, event: Event) -> Catalog:
        """Where to read the event from: its kept copy if there is one, since the rest may have expired."""
        return self._kept if self._kept and self._holds(self._kept, event) else self._catalog

    def _stored(self, run: str | None = None) -> dict[str, tuple[Event, str]]:
        """A later copy of an event knows more than an earlier one, and its own file knows most."""
        found: dict[str, tuple[Event, str]] = {}
        for catalog in filter(None, (self._catalog, self._kept)):
            for head in catalog.heads():
                if run in (None, head.run):
                    with suppress(InputError, OSError), catalog.open(head) as segment:
                        found |= {event.id: (event, "done") for event in segment.events()}
        faults: list[InputError] = []
        for state in FOLDERS:
            found |= {x.id: (x, state) for x in read_events(self._catalog.folder, state, faults=faults)}
        for fault in faults:
            if isinstance(fault, NewerFormatError):
                raise fault
        return found

    def _described(self, event: Event, state: str) -> RecordedEvent:
        catalog = self.catalog_of(event)
        has_raw, host_ns, fps = self._holds(catalog, event), event.host_ns, event.fps
        if has_raw and (host_ns is None or fps is None):  # The first release stored neither.
            for found in catalog.follow(event.run, event.first):
                if not found or found[1].sequence >= event.end:
                    break
                if isinstance(entry := found[1], Measurement):
                    host_ns, fps = entry.host_ns, found[0].description["camera"].get("fps")
                    break
        return RecordedEvent(
            id=event.id,
            start=None if host_ns is None else local_time(host_ns),
            seconds=(event.end - event.first) / fps if fps else None,
            cause=event.cause,
            causes=tuple(event.causes or [event.cause]),
            marks=tuple((mark - event.first) / fps for mark in event.marks if fps),
            state=state,
            has_raw=has_raw,
            stored=event,
        )

    def _holds(self, catalog: Catalog, event: Event) -> bool:
        if not (head := catalog.holding(event.run, event.end - 1)):
            return False
        following = catalog.after(event.run, head.first)
        is_followed = following and following.number == head.number + 1 and not head.is_copy
        if head.first >= event.first or is_followed:
            return True
        return self._end_of(catalog, head) > event.first

    @staticmethod
    def _read_end(catalog: Catalog, head: Head) -> int:
        with suppress(InputError, OSError), catalog.open(head) as segment:
            if entry := segment.last_entry():
                return entry.end
        return 0
