"""Compresses frames to 8-bit H.264, or to lossless FFV1 of 8 or 16 bits, apart from any file."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.codec.context import Flags
from av.video.codeccontext import VideoCodecContext

from subframes.errors import InputError
from subframes.imaging.files.frame_times import FrameTimes
from subframes.imaging.files.video.settings import KEY_FRAME_INTERVAL, VideoSettings

ENCODER_NAMES = {"h264": "libx264", "ffv1": "ffv1"}
# The numbers of ITU-T H.273, and FFmpeg's for the range.
_RGB_MATRIX, _BT_709, _LINEAR, _SRGB = 0, 1, 8, 13
_LIMITED_RANGE, _FULL_RANGE = 1, 2
_FFV1_FORMATS = {"gray": "gray", "gray16le": "gray16le", "rgb24": "bgr0", "rgb48le": "gbrp16le"}


class Packet(NamedTuple):
    """One compressed frame."""

    data: bytes
    is_key: bool


def array_format(colour: bool, depth: int) -> str:
    """Returns FFmpeg's name for the layout of a NumPy frame."""
    return ("rgb24" if colour else "gray") if depth == 8 else ("rgb48le" if colour else "gray16le")


def frame_rate(settings: VideoSettings) -> Fraction:
    return Fraction(settings.fps).limit_denominator(1001)


def configure(
    context: VideoCodecContext, frame_shape: tuple[int, ...], settings: VideoSettings, is_linear: bool
) -> None:
    """Contexts that are set up alike make packets that can follow each other in one stream."""
    context.height, context.width = frame_shape[:2]
    context.color_primaries, context.color_trc = _BT_709, _LINEAR if is_linear else _SRGB
    context.framerate, context.time_base = frame_rate(settings), 1 / frame_rate(settings)
    context.flags |= Flags.global_header
    context.thread_count = 1
    if settings.codec == "h264":
        # 4:2:0, which all players take, has only even sizes.
        context.pix_fmt = "yuv444p" if context.height % 2 or context.width % 2 else "yuv420p"
        context.color_range, context.colorspace = _LIMITED_RANGE, _BT_709
        context.options = {
            "crf": str(settings.crf),
            # The next preset takes over twice the time from the solver, for the same picture.
            "preset": "ultrafast",
            "x264-params": "deblock=0,0",
            "g": str(KEY_FRAME_INTERVAL),
            "bf": "0",  # Packets then come in the frames' order.
        }
    else:
        is_colour = len(frame_shape) == 3
        context.pix_fmt = _FFV1_FORMATS[array_format(is_colour, settings.depth)]
        context.color_range, context.colorspace = _FULL_RANGE, _RGB_MATRIX if is_colour else _BT_709
        context.options = {"level": "3", "g": "1"}


class VideoEncoder:
    """Makes one packet for each frame, in order, starting with a key frame."""

    def __init__(
        self, frame_shape: tuple[int, ...], settings: VideoSettings, threads: int = 1, is_linear: bool = False
    ) -> None:
        """With `is_linear` the frames are a sensor's counts, and else display values on the sRGB curve."""
        context = av.CodecContext.create(ENCODER_NAMES[settings.codec], "w")
        assert isinstance(context, VideoCodecContext)
        configure(context, frame_shape, settings, is_linear)
        context.thread_count = threads
        self._context, self._settings, self._is_linear, self._count = context, settings, is_linear, 0
        rows = context.height * 3 // 2 if context.pix_fmt == "yuv420p" else context.height * 3
        self._planes = np.full((rows, context.width), 128, np.uint8)

    def encode(self, frames: np.ndarray, times: FrameTimes | None = None) -> list[Packet]:
        """Takes uint8 or uint16 frames. The last few packets may come only with a later call."""
        if 8 * frames.itemsize > self._settings.depth:
            raise InputError(f"{frames.dtype} frames do not fit into video of {self._settings.depth} bits")
        if 8 * frames.itemsize < self._settings.depth:  # Counts keep their values, and white stays white.
            frames = np.multiply(frames, 1 if self._is_linear else 257, dtype=np.uint16)
        if times and self._settings.show_time:
            from subframes.imaging.files.video.time_label import with_time_labels

            frames = with_time_labels(frames, times)
        packets = []
        for pixels in frames:
            frame = self._frame_of(pixels)
            frame.pts, self._count = self._count, self._count + 1
            packets += self._packets_of(frame)
        return packets

    def finish(self) -> list[Packet]:
        return self._packets_of(None)

    def _packets_of(self, frame: av.VideoFrame | None) -> list[Packet]:
        return [Packet(bytes(x), x.is_keyframe) for x in self._context.encode(frame) if x.size]

    def _frame_of(self, pixels: np.ndarray) -> av.VideoFrame:
        if self._settings.codec == "ffv1":
            return av.VideoFrame.from_ndarray(pixels, array_format(pixels.ndim == 3, self._settings.depth))
        is_whole = self._context.pix_fmt == "yuv444p"
        if pixels.ndim == 2:  # From 16 to 235, in 256ths.
            self._planes[: len(pixels)] = (np.multiply(pixels, 220, dtype=np.uint16) + (16 * 256 + 108)) >> 8
        elif is_whole:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            return frame.reformat(format="yuv444p", dst_colorspace="ITU709", dst_color_range="MPEG")
        else:
            from subframes.imaging.isp.yuv import rgb_to_yuv420  # Monochrome needs no numba.

            rgb_to_yuv420(pixels, self._planes)
        if is_whole:
            return av.VideoFrame.from_ndarray(self._planes.reshape(3, *pixels.shape), "yuv444p")
        return av.VideoFrame.from_ndarray(self._planes, "yuv420p")
