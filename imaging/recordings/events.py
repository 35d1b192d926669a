"""Events. Each is a small file beside the raw recording, which names a range of it."""

from __future__ import annotations

import errno
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from subframes.errors import InputError
from subframes.formats import NewerFormatError, check_version
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.recordings.folder import file_names, recorder_of

FORMAT_VERSION = 1
State = Literal["pending", "done", "given up"]
"""Whether an event still waits to be made into a clip. It shows in the folder that its file lies in."""
FOLDERS: dict[State, str] = {"given up": "events/given-up", "done": "events/done", "pending": "events"}
MOST_FINISHED = 10_000
"""The files of so many events stay in each finished state. Raw segments hold a copy of their own events."""
_AGAIN = ".again-"
_FILE_NAME = re.compile(r"([^.].*)-([0-9]{12})\.json")


class Event(BaseModel):
    """The measurements `first` to `end - 1` of one run."""

    run: str = Field(pattern=r"^[^/\x00]+$")
    first: NonNegativeInt
    end: NonNegativeInt
    cause: str
    """`manual` if a manual trigger fell within it, and else `motion`."""
    causes: list[str] = []
    """All that it had, in order."""
    marks: list[int] = []
    """The sequence numbers at which it was triggered by hand."""
    host_ns: int | None = Field(default=None, ge=0, lt=2**64)
    """The wall clock at its first measurement."""
    fps: float | None = Field(default=None, gt=0)
    is_open: bool = False
    """Whether it was still going on when it was saved, so that `end` is an estimate."""

    @property
    def id(self) -> str:
        return f"{self.run}-{self.first:012d}"

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT_VERSION, **self.model_dump(exclude_defaults=True)})

    def save(self, recording: Path, state: State = "pending") -> Path:
        """Raises OSError unless a recorder has made the folder, so that it never lands on another disk."""
        if not recorder_of(recording):
            raise OSError(errno.ENOENT, "the raw recording is not there")
        with atomic_write(path := event_path(recording, self.id, state)) as partial:
            partial.write_text(self.to_json())
        return path


def parse_event(text: str | bytes, source: Path) -> Event:
    try:
        fields: dict[str, Any] = json.loads(text)
        check_version(source, "event", fields["format"], FORMAT_VERSION)
        return Event.model_validate(fields)
    except NewerFormatError:
        raise
    except (ValidationError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{source}: is damaged, or not an event") from error


def event_path(recording: Path, event_id: str, state: State) -> Path:
    return recording / FOLDERS[state] / f"{Path(event_id).name}.json"


def event_ids(recording: Path, state: State) -> list[str]:
    """In order within each run. Files of other names are the user's."""
    return sorted(name[:-5] for name in file_names(recording / FOLDERS[state]) if _FILE_NAME.fullmatch(name))


def read_events(
    recording: Path, state: State, ids: list[str] | None = None, faults: list[InputError] | None = None
) -> Iterator[Event]:
    """Those with these ids, or all. Files that cannot be read are passed over, and noted in `faults`."""
    for event_id in event_ids(recording, state) if ids is None else ids:
        path = event_path(recording, event_id, state)
        try:
            if (event := parse_event(path.read_bytes(), path)).id == event_id:
                yield event
        except FileNotFoundError:  # It has just changed its state.
            pass
        except (InputError, OSError) as error:
            if faults is not None:
                faults.append(error if isinstance(error, InputError) else InputError(str(error)))


def pending_events(recording: Path) -> list[Event]:
    return list(read_events(recording, "pending"))


def events_within(recording: Path, run: str, first: int, end: int) -> list[Event]:
    """The events of a run that overlap the sequence numbers `first` to `end - 1`."""
    found: dict[str, Event] = {}
    low, high = (f"{run}-{number:012d}" for number in (first, end))
    for state in reversed(FOLDERS):  # In the order in which an event moves, so that none slips through.
        ids = [x for x in event_ids(recording, state) if x.startswith(run) and x < high]
        # The events of a run do not overlap, so only the last that began earlier can reach into the range.
        near = [x for x in ids if x < low][-1:] + [x for x in ids if x >= low]
        found |= {x.id: x for x in read_events(recording, state, near) if x.run == run and x.end > first}
    return list(found.values())


def finish_event(recording: Path, event_id: str, state: State = "done") -> bool:
    """Ends an event's wait, so that retention may have its range. Returns whether it was pending."""
    path, target = (event_path(recording, event_id, x) for x in ("pending", state))
    if not path.exists():
        return False
    try:
        target.parent.mkdir(exist_ok=True)
        path.replace(target)
    except OSError:  # A full disk has no room for the folder, and must not be kept full by that.
        with suppress(FileNotFoundError):
            path.unlink()
    return True


def ask_again(recording: Path, event_id: str) -> None:
    """Asks the running trigger to send a pending event once more. Failing that, the next start does."""
    with suppress(OSError):
        (recording / "events" / f"{_AGAIN}{Path(event_id).name}").touch()


def take_requests(recording: Path) -> list[Event]:
    """The pending events that `ask_again` has named since the last call."""
    ids = []
    with suppress(OSError):
        for name in sorted(x for x in file_names(recording / "events") if x.startswith(_AGAIN)):
            (recording / "events" / name).unlink()
            ids.append(name.removeprefix(_AGAIN))
    return list(read_events(recording, "pending", ids))


def forget_oldest_events(recording: Path) -> None:
    """Keeps the files of finished events from piling up."""
    for state in ("done", "given up"):
        for event in read_events(recording, state, event_ids(recording, state)[:-MOST_FINISHED]):
            event_path(recording, event.id, state).unlink(missing_ok=True)
