"""`trigger`: passes on only the measurements around motion, or around a manual trigger."""

from __future__ import annotations

import time
from collections import deque
from pathlib import Path

from pydantic import Field

from subframes.errors import SettingError
from subframes.imaging.camera.geometry import Region
from subframes.imaging.recordings.events import Event
from subframes.imaging.recordings.folder import mount_point_of
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log
from subframes.nodes import specs
from subframes.nodes.record.array import RecordArray
from subframes.nodes.record.base import mount_for
from subframes.nodes.record.raw import RecordRaw
from subframes.nodes.record.video import RecordVideo
from subframes.nodes.trigger.event_files import EventFiles
from subframes.nodes.trigger.readers import EventFeed, FeedFromMemory, FeedFromRecording
from subframes.pipeline import node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message, Spec
from subframes.settings import Duration, Span

_MASK_CHECK_SECONDS = 1.0


class Trigger(node.Node):
    class Params(node.Params):
        pre_roll: Span = 0.5
        post_roll: Span = 0.5
        longest: Duration = 60
        """Motion that lasts longer goes on in a further event."""
        motion: bool = True
        threshold: float = Field(default=0.04, gt=0)
        """The least change in a block's brightness that counts, as a fraction of it."""
        region: Region | None = None
        """Top, left, height and width of the part of the picture in which motion counts."""
        check_mask: bool | None = None
        """Whether to check the mask between events too. By default, unless no solver in the graph does."""

    params: Params
    is_decoupled = True

    def describe(self) -> Spec:
        context, captured = self.context, specs.captured_input(self)
        meta, (height, width) = dict(captured.meta), captured.shape[-2:]
        if (region := self.params.region) and (
            region[0] + region[2] > height or region[1] + region[3] > width
        ):
            raise SettingError(
                "region", f"is [top, left, height, width], and must lie within the {height}x{width} picture"
            )
        recorder = next((x for x in context.siblings if isinstance(x, RecordRaw.Params)), None)
        if recorder:
            mount = mount_for(self, recorder.directory, recorder.mount) or mount_point_of(recorder.directory)
            context.planned |= {"recording": str(recorder.directory), "mount": str(mount)}
        if context.behind_live_source:
            if not recorder:
                raise SettingError(
                    "input",
                    "a live event is a range of the raw recording; add a `record.raw` with this input",
                )
            meta["recording"] = str(recorder.directory)
            recorders = (RecordVideo.Params, RecordArray.Params)
            context.planned["is_stored"] = any(isinstance(x, recorders) for x in context.peers.values())
            choices = [x.check_mask for x in context.peers.values() if isinstance(x, SolverSettings)]
            wanted = self.params.check_mask
            context.planned["check_mask"] = any(choices or [True]) if wanted is None else wanted
        return self.input.replace(length=None, meta=meta)

    def start(self) -> None:
        # These are imported here, since the supervisor needs no SciPy.
        from subframes.imaging.analysis.motion import MotionDetector
        from subframes.imaging.tracking.monitor import MaskMonitor

        camera, settings, planned = specs.camera_of(self.output), self.params, self.context.planned
        self._fps = camera.fps
        self._before, self._after = (round(x * camera.fps) for x in (settings.pre_roll, settings.post_roll))
        self._longest = self._before + max(1, round(settings.longest * camera.fps))
        self._sees_motion = (
            MotionDetector(camera, settings.threshold, settings.region) if settings.motion else None
        )
        self._mask_monitor = MaskMonitor(camera) if planned.get("check_mask") else None
        self._mask_check_due = 0.0
        self._files = (
            EventFiles(Path(planned["recording"]), Path(planned["mount"]), self.outputs)
            if "recording" in planned
            else None
        )
        self._feed: EventFeed = (
            FeedFromRecording(
                self._files, self.context.run, camera, self.output.dtype, self.outputs, planned["is_stored"]
            )
            if self._files and self.context.behind_live_source
            else FeedFromMemory(self._before, self._files, self.outputs)
        )
        self._event: Event | None = None
        self._end_of_last = self._feed.end_of_earlier_events
        self._recent: deque[tuple[int, int]] = deque(maxlen=self._before + 1)  # Numbers and wall clocks.
        self._count = 0
        self._is_signalled = False

    def on_trigger_signal(self) -> None:
        self._is_signalled = True

    def process(self, message: Message, outputs: Outputs) -> None:
        header = message.header
        self._recent.append((header.sequence, header.host_ns))
        self._check_mask(message)
        count = header.notes.get("cycle", header.sequence)
        self._step(header.sequence, self._sees_motion is not None and self._sees_motion(message.data, count))
        self._feed.advance(message, self._event)

    def tick(self) -> None:
        self._feed.work_off()
        self.outputs.show(events=self._count)

    def finish(self) -> None:
        if self._recent:
            last = self._recent[-1][0]
            if self._is_signalled:  # It came after the last measurement, and gets the pre-roll.
                self._step(last, has_moved=False)
                self._feed.advance(None, self._event)
            if self._event:
                self._end_event(last + 1)
        self._feed.finish()

    def close(self) -> None:
        if files := getattr(self, "_files", None):
            files.close()

    def _step(self, sequence: int, has_moved: bool) -> None:
        """Starts, extends or ends an event."""
        causes = ["motion"] * has_moved + ["manual"] * self._is_signalled
        event = self._event
        if event and (sequence >= event.first + self._longest or sequence >= event.end + bool(causes)):
            self._end_event(sequence)
        if not causes or (not self._event and sequence < self._end_of_last):  # A signal waits for its turn.
            return
        is_new = self._event is None
        self._event = event = self._event or self._new_event(sequence, causes[-1])
        event.end, event.causes = sequence + self._after + 1, list(dict.fromkeys([*event.causes, *causes]))
        if self._is_signalled:
            event.cause, event.marks, self._is_signalled = "manual", [*event.marks, sequence], False
            if not is_new:
                log.info("marked", cause="manual", sequence=sequence, clip=event.id)

    def _new_event(self, sequence: int, cause: str) -> Event:
        first = max(sequence - self._before, self._end_of_last)
        known, host_ns = next(item for item in self._recent if item[0] >= first)
        host_ns = max(0, host_ns - round(1e9 * (known - first) / self._fps))
        event = Event(
            run=self.context.run, first=first, end=first, cause=cause, host_ns=host_ns, fps=self._fps
        )
        self._count += 1
        log.info("triggered", cause=cause, sequence=sequence, clip=event.id)
        return event

    def _end_event(self, end: int) -> None:
        assert self._event
        self._event.end = self._end_of_last = min(self._event.end, end)
        self._feed.close_event(self._event)
        self._event = None

    def _check_mask(self, message: Message) -> None:
        """No solver sees the measurements between events, and an event may be weeks away."""
        if self._mask_monitor and time.monotonic() >= self._mask_check_due:
            self._mask_check_due = time.monotonic() + _MASK_CHECK_SECONDS
            health = self._mask_monitor.health(message.data)
            if health.verdict != "unknown":
                is_wrong = health.verdict == "wrong"
                self.outputs.report(f"the mask does not fit: {health.cause}" if is_wrong else None, "mask")
