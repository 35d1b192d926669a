"""`record.video`: frames into numbered video segments."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from subframes.errors import InputError
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.files.video.settings import CODEC_SUFFIXES, VideoSettings
from subframes.imaging.recordings.folder import mount_point_of
from subframes.imaging.recordings.housekeeping import describe_error
from subframes.imaging.recordings.raw.recorder import RawSettings
from subframes.imaging.recordings.retention import RetentionSettings
from subframes.imaging.recordings.video.recorder import VideoRecorder
from subframes.imaging.recordings.video.segments import describe_video
from subframes.nodes import specs
from subframes.nodes.record.base import (
    LAST_PASS_SECONDS,
    FolderParams,
    FrameRecorder,
    describe_folder,
    folder_of,
)
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Gap, Header, Message
from subframes.settings import Duration

_RETRY_SECONDS = 1.0


class RecordVideo(FrameRecorder):
    """Behind a live source it outlasts a failing disk: it drops what it cannot write, and keeps trying."""

    class Params(VideoSettings, RetentionSettings, FolderParams):
        scale: PositiveFloat | Literal["auto"] | None = None
        """The value that shows as white, for linear input."""
        segment_length: Duration = 60
        """On the sensor's clock."""

    params: Params
    core_share = 0.5
    writes = ("directory",)
    _recorder: VideoRecorder | None = None

    @classmethod
    def preferred_kind(cls, params: Params) -> str | None:
        """Display frames have 8 bits and a scale, so another depth or scale needs linear ones."""
        return specs.DISPLAY_SUBFRAMES if params.depth == 8 and not params.scale else None

    def describe(self) -> None:
        specs.require_video_frames(self, self.params.scale)
        describe_folder(self, self.params)
        if self.params.min_free and "recording" not in self.input.meta:  # Clips outlast their raw data.
            raw = [
                x
                for x in self.context.peers.values()
                if isinstance(x, RawSettings) and isinstance(x, FolderParams)
            ]
            disk = mount_point_of(self.params.directory)
            self.context.planned["gives_way"] = any(
                x.min_free and mount_point_of(x.directory) == disk for x in raw
            )

    def start(self) -> None:
        import av

        from subframes.imaging.files.video.encoder import VideoEncoder

        params, spec = self.params, self.input
        # This loads the encoder's libraries now, so that the first measurement does not wait for them.
        shape = (16, 16, *self.frame_shape[2:])
        VideoEncoder(shape, params).encode(np.zeros((1, *shape), f"u{params.depth // 8}"))
        self._failures = (OSError, InputError, av.FFmpegError)
        is_counts = spec.kind == specs.MEASUREMENTS and spec.dtype in ("uint8", "uint16")
        is_final = spec.kind == specs.DISPLAY_SUBFRAMES or (
            is_counts and params.depth == 16 and not params.scale
        )
        self._display = None if is_final else specs.display_for(spec, params.scale)
        if self._display and self._display.is_adaptive and spec.parts > 1:
            # The scale must suit the brightest subframe, whichever part that is in.
            self.whole = np.empty((self.description["frames_per_measurement"], *self.frame_shape), spec.dtype)
        self._first = 0
        self._retry_at = 0.0
        folder, suffix = folder_of(self, params, describe_video), CODEC_SUFFIXES[params.codec][0]
        self._recorder = VideoRecorder(
            folder,
            params,
            self.context.name,
            self.context.run,
            suffix,
            self._open_file,
            self.context.planned.get("gives_way", False),
        )
        try:
            self._recorder.prepare()
        except OSError as error:
            self._fail(error)
        if not self.context.behind_live_source:
            self._recorder.wait_for_retention()

    def process(self, message: Message, outputs: Outputs) -> None:
        assert self._recorder
        header, is_stored = message.header, False
        if self.can_write or (header.part == 0 and time.monotonic() >= self._retry_at) or self._is_in_step:
            with self._outlasting_failure():
                super().process(message, outputs)
                is_stored = True
        if is_stored and not self.can_write and self._recorder.file:
            self._resume()
        elif not is_stored and header.part == self.input.parts - 1:
            outputs.drop()
            self.note_lost_event(header)
            if "event" not in header.notes:
                self._recorder.skip(header.sequence, 1, self.context.name)

    def file_for(self, header: Header) -> FrameFile:
        recorder, event = self._recorder, header.notes.get("event")
        assert recorder
        recorder.check_segment()
        if header.part == 0:
            length = self.params.segment_length * (self.input.rate or 30)
            if header.notes.get("event_start") if event else header.sequence - self._first >= length:
                recorder.close_segment()
            self._first = self._first if recorder.file else header.sequence
        return recorder.segment({"event": event} if event else {})

    def skip(self, gap: Gap) -> None:
        assert self._recorder
        with self._outlasting_failure():
            self._recorder.skip(*gap)

    def tick(self) -> None:
        assert self._recorder
        if not self._recorder.file:  # Between events too, a missing disk shows and retention goes on.
            with self._outlasting_failure():
                self._recorder.prepare()
                if not self.can_write:
                    self._recorder.check_writable()
                    self._resume()
        for key, problem in self._recorder.problems().items():
            self.outputs.report(problem, key)
        super().tick()

    def end_event(self) -> None:
        assert self._recorder
        self._recorder.close_segment()

    def finish(self) -> None:
        assert self._recorder
        with self._outlasting_failure():
            self._recorder.close_segment()

    def close(self) -> None:
        """After a failure, what came from a live source is left for the next start to recover."""
        if not (recorder := self._recorder):
            return
        if recorder.file and not self.context.behind_live_source:
            recorder.file.remove()
        else:
            recorder.abandon_segment()
        recorder.close(LAST_PASS_SECONDS if self.context.behind_live_source else None)

    def _open_file(self, path: Path, about: dict[str, Any]) -> FrameFile:
        video = self.params.model_dump(include=set(VideoSettings.model_fields))
        return FrameFile(
            path,
            self.frame_shape,
            self.description | about | {"video": video},
            video=self.params,
            threads=self.context.threads,
            display=self._display,
        )

    @contextmanager
    def _outlasting_failure(self) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            self._fail(error)

    def _resume(self) -> None:
        self.can_write = True
        self.outputs.report(None, "write")

    def _fail(self, error: Exception) -> None:
        assert self._recorder
        if not self.context.behind_live_source:
            raise error
        self._recorder.abandon_segment()
        self.can_write, self._retry_at = False, time.monotonic() + _RETRY_SECONDS
        self._event, self._is_in_step = None, False
        self.outputs.report(f"cannot write to {self.params.directory}: {describe_error(error)}", "write")
