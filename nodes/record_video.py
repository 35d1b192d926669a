"""`record.video`: frames into numbered video files."""

from __future__ import annotations

from itertools import count
from typing import Literal

from pydantic import PositiveFloat

from subframes.errors import SettingError, blaming
from subframes.imaging.files.frame_file import FrameFile, claim_first_free
from subframes.imaging.files.output import check_creatable
from subframes.imaging.files.video_settings import CODEC_SUFFIXES, VideoSettings
from subframes.nodes import streams
from subframes.nodes.recording import FrameRecorder
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message
from subframes.validation import ConfigPath


class RecordVideo(FrameRecorder):
    class Params(VideoSettings):
        directory: ConfigPath
        scale: PositiveFloat | Literal["auto"] | None = None
        """The value that shows as white, for linear input."""

    params: Params
    prefers = streams.DISPLAY_SUBFRAMES
    core_share = 0.5
    writes = ("directory",)

    def describe(self) -> None:
        if (len(self.frame_shape) != 2 and self.frame_shape[2:] != (3,)) or "planes" in self.input.kind:
            cure = "put `demosaic` before this node" if "planes" in self.input.kind else "use `record.array`"
            raise SettingError("input", f"takes grey or RGB frames, but gets {self.input}; {cure}")
        if self.params.scale and self.input.kind == streams.DISPLAY_SUBFRAMES:
            raise SettingError(
                "scale", "the frames arrive already scaled; set `scale` on the `demosaic` node"
            )
        with blaming("directory"):
            check_creatable(self.params.directory)

    def start(self) -> None:
        is_linear = self.input.kind != streams.DISPLAY_SUBFRAMES
        self._display = streams.display_for(self.input, self.params.scale) if is_linear else None
        directory, suffix = self.params.directory, CODEC_SUFFIXES[self.params.codec][0]
        taken = [int(path.name[:6]) for path in directory.glob("[0-9]" * 6 + ".*")]
        path = claim_first_free(
            directory / f"{number:06d}{suffix}" for number in count(max(taken, default=0) + 1)
        )
        self._file = FrameFile(
            path, self.frame_shape, self.description, video=self.params, threads=self.context.threads
        )

    def process(self, message: Message, outputs: Outputs) -> None:
        frames = self.frames_of(message)
        if not self._display:
            self.append(frames, message)
            return
        if message.header.part == 0:
            self._display.follow(frames)
        self.append(self._display.encode(frames), message, **self._display.notes)

    def finish(self) -> None:
        if self._file and self._file.length:  # A video without frames would not play.
            self.conclude()
