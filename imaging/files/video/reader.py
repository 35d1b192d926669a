"""Reads ordinary video."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from subframes.errors import InputError, no_such_file
from subframes.imaging.files.lazy_array import check_is_data
from subframes.imaging.files.readers.images import counts_of_palette
from subframes.imaging.files.video.encoder import array_format


def count_video_frames(path: Path) -> int:
    """Counts packets, since many containers do not state their length."""
    with _opened(path) as container:
        return sum(
            1
            for packet in container.demux(video=0)
            if packet.size and not (packet.is_discard or packet.is_corrupt)
        )


def stated_video_frames(path: Path) -> int:
    """Returns the length that the file's header states, or 0 if it states none."""
    with _opened(path) as container:
        stream = container.streams.video[0]
        seconds = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
        return stream.frames or round(seconds * (stream.average_rate or 0))


def read_video(
    path: Path, colour: bool, size: tuple[int, int] | None = None, depth: int = 8
) -> Iterator[np.ndarray]:
    """Yields upright frames of 8 or 16 bits, `(H, W, 3)` or `(H, W)`, scaled and cropped to any `size`."""
    with _opened(path) as container:
        for frame in container.decode(video=0):
            turns = round(frame.rotation / 90)  # Phones store portrait video on its side.
            height, width = (size[::-1] if turns % 2 else size) if size else (frame.height, frame.width)
            zoom = max(height / frame.height, width / frame.width)
            scaled_height, scaled_width = round(frame.height * zoom), round(frame.width * zoom)
            is_deep = frame.format.components[0].bits > depth
            image = frame.to_ndarray(
                height=scaled_height,
                width=scaled_width,
                format=array_format(colour, 16 if is_deep else depth),
                interpolation="AREA" if zoom < 1 else "BICUBIC",
            )
            if is_deep and depth == 8:  # FFmpeg's own way down to 8 bits is off by up to a level.
                image = np.rint(image / np.float32(257)).astype(np.uint8)
            top, left = (scaled_height - height) // 2, (scaled_width - width) // 2
            yield np.rot90(image[top : top + height, left : left + width], turns)


def keeps_counts(path: Path) -> bool:
    """Tells whether a video is lossless, in a pixel format that holds the values as they were given."""
    with _opened(path) as container:
        stream = container.streams.video[0].codec_context
        is_lossless = stream.codec.lossless and (not stream.codec.lossy or "4:4:4" in (stream.profile or ""))
        return bool(is_lossless and stream.format and _is_plain(stream.format))


def _is_plain(layout: av.VideoFormat) -> bool:
    return layout.is_rgb or layout.has_palette or layout.name.startswith("gray")


def read_counts(path: Path) -> Iterator[np.ndarray]:
    """Yields the very values in a video that `keeps_counts`: `(H, W)`, or `(H, W, 3)` if it is RGB."""
    with _opened(path) as container:
        for frame in container.decode(video=0):
            layout = frame.format
            # FFmpeg's own conversions would stretch 10 or 12 bits to 16, and demosaic a Bayer format.
            if layout.name.startswith(("gray", "bayer")):
                yield _plane(frame, 0)
            elif layout.has_palette:
                indices, palette = frame.to_ndarray()
                yield counts_of_palette(indices, palette[:, 1:])
            elif layout.name.startswith("gbr"):
                yield np.stack([_plane(frame, index) for index in (2, 0, 1)], axis=-1)
            else:
                yield frame.to_ndarray(format="rgb48le" if layout.components[0].bits > 8 else "rgb24")


def _plane(frame: av.VideoFrame, index: int) -> np.ndarray:
    layout, plane = frame.format, frame.planes[index]
    size = -(-(layout.bits_per_pixel if layout.is_bayer else layout.components[0].bits) // 8)
    word = f"{'>' if layout.is_big_endian else '<'}{'f' if 'f' in layout.name else 'u'}{size}"
    return np.frombuffer(plane, word).reshape(plane.height, -1)[:, : plane.width]  # type: ignore[call-overload]


@contextmanager
def _opened(path: Path) -> Iterator[av.container.InputContainer]:
    if not path.is_file():
        raise no_such_file(path)
    try:
        # An absolute path, or FFmpeg would take a name such as `take:2.mp4` for a URL.
        with av.open(path.absolute()) as container:
            if not container.streams.video:
                raise InputError(f"{path}: holds no video")
            yield container
    except av.FFmpegError as error:
        check_is_data(path)
        raise InputError(f"{path}: cannot be read as video ({error.strerror})") from error
