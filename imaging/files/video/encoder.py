"""Compresses 8-bit frames to H.264 or to lossless FFV1, apart from any file."""

from __future__ import annotations

from fractions import Fraction

import av
import numpy as np
from av.codec.context import Flags
from av.video.codeccontext import VideoCodecContext

from subframes.imaging.files.video.packets import Packet
from subframes.imaging.files.video.settings import KEY_FRAME_INTERVAL, VideoSettings

ENCODER_NAMES = {"h264": "libx264", "ffv1": "ffv1"}
_BT_709 = 1


def frame_rate(settings: VideoSettings) -> Fraction:
    return Fraction(settings.fps).limit_denominator(1001)


def configure(context: VideoCodecContext, frame_shape: tuple[int, ...], settings: VideoSettings) -> None:
    """Contexts that are set up alike make packets that can follow each other in one stream."""
    height, width = frame_shape[:2]
    context.framerate, context.time_base = frame_rate(settings), 1 / frame_rate(settings)
    context.flags |= Flags.global_header
    context.thread_count = 1
    if settings.codec == "h264":
        # 4:2:0 needs even sizes.
        context.height, context.width, context.pix_fmt = height + height % 2, width + width % 2, "yuv420p"
        context.color_range = context.colorspace = context.color_primaries = context.color_trc = _BT_709
        context.options = {
            "crf": str(settings.crf),
            # The next preset takes over twice the time from the solver, for the same picture.
            "preset": "ultrafast",
            "x264-params": "deblock=0,0",
            "g": str(KEY_FRAME_INTERVAL),
            "bf": "0",  # Packets then come in the frames' order.
        }
    else:
        context.height, context.width = height, width
        context.pix_fmt = "bgr0" if len(frame_shape) == 3 else "gray"
        context.options = {"level": "3", "g": "1"}


class VideoEncoder:
    """Makes one packet for each frame, in order, starting with a key frame."""

    def __init__(self, frame_shape: tuple[int, ...], settings: VideoSettings, threads: int = 1) -> None:
        context = av.CodecContext.create(ENCODER_NAMES[settings.codec], "w")
        assert isinstance(context, VideoCodecContext)
        configure(context, frame_shape, settings)
        context.thread_count = threads
        self._context, self._is_h264, self._count = context, settings.codec == "h264", 0
        self._planes = np.full((context.height * 3 // 2, context.width), 128, np.uint8)

    def encode(self, frames: np.ndarray) -> list[Packet]:
        """The last few packets may come only with a later call."""
        rows, columns = self._context.height - frames.shape[1], self._context.width - frames.shape[2]
        if rows or columns:
            frames = np.pad(frames, [(0, 0), (0, rows), (0, columns), (0, 0)][: frames.ndim], "edge")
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
        if not self._is_h264:
            return av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray")
        if pixels.ndim == 3:
            from subframes.imaging.isp.yuv import rgb_to_yuv420  # Monochrome needs no numba.

            rgb_to_yuv420(pixels, self._planes)
        else:  # From 16 to 235, in 256ths.
            self._planes[: len(pixels)] = (np.multiply(pixels, 220, dtype=np.uint16) + (16 * 256 + 108)) >> 8
        return av.VideoFrame.from_ndarray(self._planes, "yuv420p")
