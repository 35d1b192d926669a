"""`trigger`: passes on only the measurements around motion, or around a manual trigger."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from subframes.errors import SettingError
from subframes.imaging.recordings.events import Event
from subframes.logs import log
from subframes.nodes import specs
from subframes.nodes.record.raw import RecordRaw
from subframes.nodes.trigger.readers import EventFeed, FeedFromMemory, FeedFromRecording
from subframes.pipeline import node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message, Spec
from subframes.settings import Duration, Span


class Trigger(node.Node):
    class Params(node.Params):
        pre_roll: Span = 0.5
        post_roll: Span = 0.5
        longest: Duration = 60
        """Motion that lasts longer goes on in a further event."""
        motion: bool = True
        threshold: float = Field(default=0.04, gt=0)
        """The least change in a block's brightness that counts, as a fraction of it."""

    params: Params
    is_decoupled = True

    def describe(self) -> Spec:
        meta = dict(specs.captured_input(self).meta)
        if self.context.behind_live_source:
            recorders = [params for params in self.context.siblings if isinstance(params, RecordRaw.Params)]
            if not recorders:
                raise SettingError(
                    "input",
                    "a live event is a range of the raw recording; add a `record.raw` with this input",
                )
            meta["recording"] = str(recorders[0].directory)
        return self.input.replace(length=None, meta=meta)

    def start(self) -> None:
        from subframes.imaging.analysis.motion import (
            MotionDetector,  # Not in the supervisor, which needs no SciPy.
        )

        camera, settings = specs.camera_of(self.output), self.params
        self._before, self._after = (
            round(seconds * camera.fps) for seconds in (settings.pre_roll, settings.post_roll)
        )
        self._longest = self._before + max(1, round(settings.longest * camera.fps))
        self._sees_motion = MotionDetector(camera, settings.threshold) if settings.motion else None
        self._feed: EventFeed = (
            FeedFromRecording(
                Path(self.output.meta["recording"]), self.context.run, camera, self.output, self.outputs
            )
            if "recording" in self.output.meta
            else FeedFromMemory(self._before, self.outputs)
        )
        self._event: Event | None = None
        self._end_of_last = self._feed.end_of_earlier_events
        self._end_of_input = 0
        self._is_signalled = False

    def on_trigger_signal(self) -> None:
        self._is_signalled = True

    def process(self, message: Message, outputs: Outputs) -> None:
        sequence = message.header.sequence
        self._end_of_input = sequence + 1
        has_moved = self._sees_motion is not None and self._sees_motion(message.data)
        cause = "manual" if self._is_signalled else "motion" if has_moved else None
        self._is_signalled = False
        if self._event and (
            sequence >= self._event.first + self._longest or sequence >= self._event.end + bool(cause)
        ):
            self._end_event(sequence)
        if cause and self._event:
            self._event.end = sequence + self._after + 1
        elif cause and sequence >= self._end_of_last:
            first = max(sequence - self._before, self._end_of_last)
            self._event = Event(self.context.run, first, sequence + self._after + 1, cause)
            log.info("triggered", cause=cause, sequence=sequence, clip=self._event.name)
        self._feed.advance(message, self._event)

    def finish(self) -> None:
        if self._event:
            self._end_event(self._end_of_input)
        self._feed.finish()

    def _end_event(self, end: int) -> None:
        assert self._event
        self._event.end = self._end_of_last = min(self._event.end, end)
        self._feed.close_event(self._event)
        self._event = None
