"""Saves a trigger's events beside the raw recording, without making the trigger wait for the disk."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from subframes.imaging.recordings.events import Event, State, finish_event
from subframes.imaging.recordings.folder import check_mounted
from subframes.imaging.recordings.housekeeping import describe_error
from subframes.pipeline.outputs import Outputs


class EventFiles:
    """An event that cannot be saved is reported, and tried again until it is saved or has been decoded."""

    def __init__(self, recording: Path, mount: Path, outputs: Outputs) -> None:
        self.recording, self._mount, self._outputs = recording, mount, outputs
        self._writer = ThreadPoolExecutor(1, "events")
        self._latest: Future[None] | None = None
        self._unsaved: dict[str, tuple[Event, State]] = {}  # Only the writer's thread uses it.

    @property
    def is_idle(self) -> bool:
        """Whether all that it was asked for has been tried."""
        if self._latest and self._latest.done():
            self._latest.result()
            self._latest = None
        return self._latest is None

    def save(self, event: Event, state: State = "pending") -> None:
        self._latest = self._writer.submit(self._write, {event.id: (event.model_copy(deep=True), state)})

    def retry(self) -> None:
        if self.is_idle and self._unsaved:
            self._latest = self._writer.submit(self._write, {})

    def finish(self, event: Event, state: State) -> None:
        """Ends the event's wait. It leaves a file even if the pending one has gone with its folder."""
        self._latest = self._writer.submit(self._finish, event, state)

    def forget_unsaved(self, event: Event) -> None:
        """An event that has been decoded before it could be saved must not turn up as pending later."""
        self._latest = self._writer.submit(
            lambda: self._finish(event, "done") if event.id in self._unsaved else None
        )

    def close(self) -> None:
        self._writer.shutdown()

    def _finish(self, event: Event, state: State) -> None:
        if not finish_event(self.recording, event.id, state) or event.id in self._unsaved:
            self._write({event.id: (event, state)})

    def _write(self, events: dict[str, tuple[Event, State]]) -> None:
        self._unsaved |= events
        try:
            check_mounted(self._mount)
            for event, state in list(self._unsaved.values()):
                event.save(self.recording, state)
                del self._unsaved[event.id]
            self._outputs.report(None, "save")
        except OSError as error:
            self._outputs.report(f"cannot save events in {self.recording}: {describe_error(error)}", "save")
