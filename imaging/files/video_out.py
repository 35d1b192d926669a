"""Writes 8-bit frames as H.264 or as lossless FFV1."""

from __future__ import annotations

from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from subframes.imaging.files.video_settings import VideoSettings

_KEY_FRAME_INTERVAL = 120
_BT_709 = 1
_LIMITED_RANGE = np.rint(np.linspace(16, 235, 256)).astype(np.uint8)
# Fragments, which survive a crash, until it is closed; then an ordinary file, which players seek in.
_FRAGMENTS = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_CONTAINERS = {
    ".mp4": ("mp4", _FRAGMENTS),
    ".mov": ("mov", _FRAGMENTS),
    ".mkv": ("matroska", {"cluster_time_limit": "1000", "flush_packets": "1"}),
}


class VideoWriter:
    def __init__(
        self, path: Path, frame_shape: tuple[int, ...], settings: VideoSettings, threads: int
    ) -> None:
        self._is_h264, self._is_colour = settings.codec == "h264", len(frame_shape) == 3
        self._reformatter = VideoReformatter()
        self.length = 0
        container_format, options = _CONTAINERS[path.suffix.lower()]
        # FFmpeg gets an open file, never a name, which it would read as a URL or a pattern.
        self._file: BinaryIO = path.open("wb", buffering=0)
        self._container = av.open(self._file, "w", format=container_format, options=options)
        rate = Fraction(settings.fps).limit_denominator(1001)
        if self._is_h264:
            options = {
                "crf": str(settings.crf),
                "preset": "superfast",
                "g": str(_KEY_FRAME_INTERVAL),
                "bf": "0",
            }
            self._stream = self._container.add_stream("libx264", rate, options)
            self._stream.pix_fmt = "yuv420p"
            context = self._stream.codec_context
            context.color_range = context.colorspace = context.color_primaries = context.color_trc = _BT_709
        else:
            self._stream = self._container.add_stream("ffv1", rate, {"level": "3", "g": "1"})
            self._stream.pix_fmt = "bgr0" if self._is_colour else "gray"
        # 4:2:0 needs even sizes, so an odd one repeats its last row or column.
        self._padding = [(0, length % 2 if self._is_h264 else 0) for length in frame_shape[:2]]
        self._stream.height, self._stream.width = (
            frame_shape[axis] + self._padding[axis][1] for axis in (0, 1)
        )
        self._stream.codec_context.thread_count = threads

    def append(self, frames: np.ndarray) -> None:
        if np.any(self._padding):
            frames = np.pad(frames, [(0, 0), *self._padding, *[(0, 0)] * self._is_colour], "edge")
        for pixels in frames:
            frame = self._frame_of(pixels)
            frame.pts = self.length
            self._container.mux(self._stream.encode(frame))
            self.length += 1

    def _frame_of(self, pixels: np.ndarray) -> av.VideoFrame:
        if self._is_h264 and not self._is_colour:  # FFmpeg's own conversion tints grey.
            planes = np.full((len(pixels) * 3 // 2, pixels.shape[1]), 128, np.uint8)
            _LIMITED_RANGE.take(pixels, out=planes[: len(pixels)], mode="clip")
            return av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if self._is_colour else "gray")
        if not self._is_h264:
            return frame
        return self._reformatter.reformat(
            frame,
            format="yuv420p",
            dst_colorspace=Colorspace.ITU709,
            src_color_range=ColorRange.JPEG,
            dst_color_range=ColorRange.MPEG,
        )

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file, self._container:
            self._container.mux(self._stream.encode())
