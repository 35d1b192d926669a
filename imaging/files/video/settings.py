"""The choices in writing video. Apart from the writer, so that checking them does not load PyAV."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field

from subframes.errors import InputError
from subframes.settings import Settings

Codec = Literal["h264", "ffv1"]
CODEC_SUFFIXES: dict[Codec, tuple[str, ...]] = {"h264": (".mp4", ".mkv", ".mov"), "ffv1": (".mkv",)}
VIDEO_SUFFIXES = CODEC_SUFFIXES["h264"]
KEY_FRAME_INTERVAL = 120


class VideoSettings(Settings):
    codec: Codec = "h264"
    fps: float = Field(default=30, ge=0.1, le=1000)
    """The playback rate. True times are in the sidecar."""
    crf: int = Field(default=16, ge=1, le=51)
    """H.264's quality; lower is better and larger."""
    bits: Literal[8, 16] = 16
    """The depth of FFV1. H.264 always has 8 bits."""
    show_time: bool = False
    """Whether each frame's true time is drawn into its top left corner."""

    @property
    def depth(self) -> int:
        """The bits of each stored value."""
        return self.bits if self.codec == "ffv1" else 8

    def check_suffix(self, path: Path) -> None:
        if path.suffix.lower() not in CODEC_SUFFIXES[self.codec]:
            raise InputError(
                f"{path}: {self.codec} video goes into {' or '.join(CODEC_SUFFIXES[self.codec])}"
            )
