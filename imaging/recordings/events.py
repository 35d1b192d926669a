"""Events that wait to be decoded. Each is a file beside the raw recording, which names a range of it."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.recordings.retention import ClosedSegment

FORMAT_VERSION = 1


@dataclass
class Event:
    run: str
    first: int
    end: int
    """The first sequence number after it."""
    cause: str

    @property
    def name(self) -> str:
        return f"{self.run}-{self.first:012d}"

    def save(self, recording: Path) -> None:
        with atomic_write(_path_of(recording, self.name)) as partial:
            partial.write_text(json.dumps({"format": FORMAT_VERSION, **asdict(self)}))


def pending_events(recording: Path) -> list[Event]:
    events = []
    for path in sorted(recording.glob("events/[!.]*.json")):
        with suppress(FileNotFoundError, ValueError):  # Just decoded, or emptied by a loss of power.
            fields = json.loads(path.read_bytes())
            events.append(Event(*(fields[key] for key in ("run", "first", "end", "cause"))))
    return events


def release_event(recording: Path, name: str) -> None:
    """Lets retention have its range."""
    _path_of(recording, name).unlink(missing_ok=True)


def spared_segments(recording: Path, segments: list[ClosedSegment]) -> set[Path]:
    spared = set()
    for event in pending_events(recording):
        starts = {x.path: x.description["first"] for x in segments if x.description["run"] == event.run}
        holding_first = max((start for start in starts.values() if start <= event.first), default=0)
        spared |= {path for path, start in starts.items() if holding_first <= start < event.end}
    return spared


def _path_of(recording: Path, name: str) -> Path:
    return recording / "events" / f"{Path(name).name}.json"
