"""`record.video`: frames into numbered video segments."""

from __future__ import annotations

import errno
import time
from contextlib import suppress
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat

from subframes.errors import SettingError
from subframes.imaging.files.frame_writer import FrameFile, claim_first_free
from subframes.imaging.files.video.settings import CODEC_SUFFIXES, VIDEO_SUFFIXES, VideoSettings
from subframes.imaging.recordings.retention import Retention, RetentionSettings
from subframes.imaging.recordings.video.segments import closed_name, describe_video, recover_videos, seal
from subframes.logs import log
from subframes.nodes import specs
from subframes.nodes.record.base import FolderParams, FrameRecorder, describe_folder, folder_of
from subframes.pipeline.streams import Gap, Header
from subframes.settings import Duration

_RETENTION_SECONDS = 1.0


class RecordVideo(FrameRecorder):
    class Params(VideoSettings, RetentionSettings, FolderParams):
        scale: PositiveFloat | Literal["auto"] | None = None
        """The value that shows as white, for linear input."""
        segment_length: Duration = 60
        """On the sensor's clock."""

    params: Params
    prefers = specs.DISPLAY_SUBFRAMES
    core_share = 0.5
    writes = ("directory",)
    _file: FrameFile | None = None

    def describe(self) -> None:
        if (len(self.frame_shape) != 2 and self.frame_shape[2:] != (3,)) or "planes" in self.input.kind:
            hint = "put `demosaic` before this node" if "planes" in self.input.kind else "use `record.array`"
            raise SettingError("input", f"takes grey or RGB frames, but gets {self.input}; {hint}")
        if self.params.scale and self.input.kind == specs.DISPLAY_SUBFRAMES:
            raise SettingError(
                "scale", "the frames arrive already scaled; set `scale` on the `demosaic` node"
            )
        describe_folder(self, self.params)

    def start(self) -> None:
        from subframes.imaging.files.video.encoder import VideoEncoder

        # Loads its libraries now, so that the first measurement does not wait for them.
        VideoEncoder(shape := (16, 16, *self.frame_shape[2:]), self.params).encode(
            np.zeros((1, *shape), "u1")
        )
        is_linear = self.input.kind != specs.DISPLAY_SUBFRAMES
        self._display = specs.display_for(self.input, self.params.scale) if is_linear else None
        self._folder = folder_of(self, self.params)
        self._retention = Retention(self.params, self._folder, VIDEO_SUFFIXES, describe_video)
        self._early_gaps: list[Gap] = []
        self._first, self._retention_due = 0, 0.0
        try:
            self._take_folder()
        except OSError:
            # A missing disk must not keep the raw recording from starting. It shows with the first frame.
            if not self.context.behind_live_source or self.context.resume:
                raise

    def file_for(self, header: Header) -> FrameFile:
        if header.part == 0:
            length = self.params.segment_length * (self.input.rate or 30)
            is_due = (
                header.notes.get("event_start")
                if "event" in header.notes
                else header.sequence - self._first >= length
            )
            if is_due:
                self._close_segment()
            if time.monotonic() > self._retention_due:
                self._retention_due = time.monotonic() + _RETENTION_SECONDS
                self._retention.enforce()
        if self._file and not self._file.path.exists():
            raise OSError(errno.ENOENT, "the segment being written has disappeared", str(self._file.path))
        self._file = self._file or self._open_segment(header)
        return self._file

    def prepared(self, frames: np.ndarray, header: Header) -> tuple[np.ndarray, dict[str, Any]]:
        if not self._display:
            return frames, {}
        if header.part == 0:
            self._display.update(frames)
        return self._display.encode(frames), self._display.notes

    def skip(self, gap: Gap) -> None:
        if self._file:
            self._file.sidecar.gap(*gap)
        else:
            self._early_gaps.append(gap)

    def end_event(self) -> None:
        self._close_segment()

    def finish(self) -> None:
        self._close_segment()

    def close(self) -> None:
        """After a failure, what came from a live source is left for the next start to recover."""
        if self._file and self.context.behind_live_source:
            with suppress(Exception):
                self._file.close()
        elif self._file:
            self._file.remove()

    def _take_folder(self) -> None:
        self._folder.lock()
        self._retention.enforce()
        recover_videos(self._folder.path, self.context.name)

    def _open_segment(self, header: Header) -> FrameFile:
        if not self._folder.is_held():
            self._take_folder()
        name = f"{self._folder.next_number():06d}.open{CODEC_SUFFIXES[self.params.codec][0]}"
        path = claim_first_free([self._folder.path / name])
        video = self.params.model_dump(include=set(VideoSettings.model_fields))
        description = (
            self.description | self._folder.stamp() | {"name": closed_name(path).name, "video": video}
        )
        file = FrameFile(path, self.frame_shape, description, video=self.params, threads=self.context.threads)
        for gap in self._early_gaps:
            file.sidecar.gap(*gap)
        self._first, self._early_gaps = header.sequence, []
        return file

    def _close_segment(self) -> None:
        if file := self._file:
            file.close()
            self._file = None
            log.info("recorded", path=str(seal(file.path)), frames=file.length)
