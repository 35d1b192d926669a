"""The share of a raw recording that pending events may hold on to."""

from __future__ import annotations

import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from subframes.errors import InputError
from subframes.imaging.recordings.events import Event, event_path, finish_event, pending_events
from subframes.imaging.recordings.raw.segment_reader import Segment
from subframes.imaging.recordings.retention.inventory import ClosedSegment
from subframes.logs import log

EVENT_SHARE = 0.5
GRACE_SECONDS = 10
"""Even the fastest solver needs a moment, so limits that hold less than this give way for that long."""


class EventClaims:
    """Which segments the events need that still wait to be decoded."""

    def __init__(self, folder: Path, segments: Sequence[ClosedSegment]) -> None:
        self._folder = folder
        self._claims: list[tuple[Event, list[ClosedSegment]]] = []
        self._events_in: dict[str, list[Event]] = defaultdict(list)
        events = pending_events(folder)
        runs: dict[str, list[ClosedSegment]] = {event.run: [] for event in events}
        for segment in segments if events else ():
            if segment.run in runs:
                runs[segment.run].append(segment)
        for event in events:
            run = runs[event.run]
            start = max(0, bisect_right(run, event.first, key=lambda x: x.first) - 1)
            needed = run[start : bisect_left(run, event.end, key=lambda x: x.first)]
            # A segment ends where the next starts, unless that one is still open or has gone.
            is_followed = len(run) > start + 1 and run[start + 1].number == run[start].number + 1
            if needed and not is_followed and _end_of(folder / needed[0].name) <= event.first:
                del needed[0]
            if needed:
                self._claims.append((event, needed))
                for segment in needed:
                    self._events_in[segment.name].append(event)
        self._claims.sort(key=lambda claim: claim[1][0].number)

    def __contains__(self, segment: ClosedSegment) -> bool:
        return segment.name in self._events_in

    def spared(self, room: float, may_overrun: bool) -> set[str]:
        """The names of the segments to keep, if the whole recording may take `room` bytes.

        The oldest event is being decoded, so it may take all of that. The others fill up `EVENT_SHARE` of it:
        manual ones first, and then the newest. If it `may_overrun`, events that have only just happened fill
        up twice the room.
        """
        others = sorted(self._claims[:0:-1], key=lambda claim: claim[0].cause != "manual")
        names: set[str] = set()
        size = 0
        for index, (event, needed) in enumerate([*self._claims[:1], *others]):
            more = sum(segment.size for segment in needed if segment.name not in names)
            share = 2 if may_overrun and self._is_fresh(event) else EVENT_SHARE if index else 1
            if not more or size + more <= room * share:
                names.update(segment.name for segment in needed)
                size += more
        return names

    def give_up(self, deleted: ClosedSegment) -> int:
        """Ends the wait of the events that needed this segment, and returns their number."""
        events = self._events_in.pop(deleted.name, [])
        ended = [event for event in events if finish_event(self._folder, event.id, "given up")]
        for event in ended:
            log.error("gave up an event", clip=event.id, cause="retention has deleted its raw data")
        return len(ended)

    def _is_fresh(self, event: Event) -> bool:
        with suppress(FileNotFoundError):
            saved = event_path(self._folder, event.id, "pending").stat().st_mtime
            return abs(time.time() - saved) < GRACE_SECONDS
        return False


@lru_cache(maxsize=4096)
def _end_of(path: Path) -> int:
    with suppress(InputError, OSError), Segment(path) as segment:
        if entry := segment.last_entry():
            return entry.end
    return 0
