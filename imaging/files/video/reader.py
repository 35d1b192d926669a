"""Reads ordinary video."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from subframes.errors import InputError, no_such_file


def count_video_frames(path: Path) -> int:
    """Counts packets, since many containers do not state their length."""
    with _opened(path) as container:
        return sum(
            1
            for packet in container.demux(video=0)
            if packet.size and not (packet.is_discard or packet.is_corrupt)
        )


def stated_video_frames(path: Path) -> int:
    """By its header; 0 if that does not say."""
    with _opened(path) as container:
        stream = container.streams.video[0]
        seconds = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
        return stream.frames or round(seconds * (stream.average_rate or 0))


def read_video(path: Path, colour: bool, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
    """uint8 frames, `(H, W, 3)` or `(H, W)`, upright. A `size` is filled by scaling and cropping."""
    with _opened(path) as container:
        for frame in container.decode(video=0):
            turns = round(frame.rotation / 90)  # Phones store portrait video on its side.
            height, width = (size[::-1] if turns % 2 else size) if size else (frame.height, frame.width)
            zoom = max(height / frame.height, width / frame.width)
            scaled_height, scaled_width = round(frame.height * zoom), round(frame.width * zoom)
            image = frame.to_ndarray(
                height=scaled_height,
                width=scaled_width,
                format="rgb24" if colour else "gray",
                interpolation="AREA" if zoom < 1 else "BICUBIC",
            )
            top, left = (scaled_height - height) // 2, (scaled_width - width) // 2
            yield np.rot90(image[top : top + height, left : left + width], turns)


def read_counts(path: Path) -> Iterator[np.ndarray]:
    """The very values that went into a lossless video: `(H, W)`, or `(H, W, 3)` if it is stored as RGB."""
    with _opened(path) as container:
        stream = container.streams.video[0].codec_context
        if not stream.codec.lossless or (stream.codec.lossy and "4:4:4" not in (stream.profile or "")):
            raise InputError(
                f"{path}: {stream.name} video is lossy, which destroys the coding; save it as FFV1"
            )
        for frame in container.decode(video=0):
            plane, is_wide = frame.planes[0], frame.format.components[0].bits > 8
            if frame.format.is_rgb or frame.format.has_palette:
                yield frame.to_ndarray(format="rgb48le" if is_wide else "rgb24")
            elif frame.format.name.startswith("gray"):
                word = "u1" if not is_wide else ">u2" if frame.format.is_big_endian else "<u2"
                yield np.frombuffer(plane, word).reshape(plane.height, -1)[:, : plane.width]  # type: ignore[call-overload]
            else:
                raise InputError(f"{path}: {frame.format.name} does not keep counts; save it as grey FFV1")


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
        raise InputError(f"{path}: cannot be read as video ({error.strerror})") from error
