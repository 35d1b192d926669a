"""Reads any one frame of a recorder's videos, with its true time. It opens nothing else in their folder."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from subframes.errors import InputError
from subframes.imaging.files.sidecar import read_sidecar, sidecar_path
from subframes.imaging.recordings.video.segments import closed_name, video_paths

# The format is named, or FFmpeg would follow a playlist that is disguised as a video to other files.
_FORMATS = {".mp4": "mov", ".mov": "mov", ".mkv": "matroska"}
_NAME = re.compile(r"[0-9]{6,}(\.open|\.filled)?\.(mp4|mov|mkv)")
_CACHE_BYTES = 96 * 2**20


def recent_clips(folder: Path, most: int) -> list[dict[str, Any]]:
    """The newest first. One that is still being written goes by the name that it will have."""
    clips: list[dict[str, Any]] = []
    for path in reversed(video_paths(folder)):
        with suppress(OSError):  # Retention, or its recorder, got there first.
            if _NAME.fullmatch(path.name) and stat.S_ISREG((status := path.lstat()).st_mode):
                name = closed_name(path).name
                clips.append(
                    {
                        "name": name,
                        "is_open": name != path.name,
                        "bytes": status.st_size,
                        "time": status.st_mtime,
                    }
                )
        if len(clips) == most:
            break
    return clips


class Clip:
    """Raises FileNotFoundError for a name that is not a clip's, and InputError for one that is damaged."""

    def __init__(self, folder: Path, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise FileNotFoundError(errno.ENOENT, "no such clip", name)
        path = folder / name
        if not path.exists():
            path = path.with_suffix(f".open{path.suffix}")
        with ExitStack() as stack:
            file = stack.enter_context(_open_plain_file(path))
            try:
                self._container = stack.enter_context(av.open(file, "r", format=_FORMATS[path.suffix]))
                self._stream = self._container.streams.video[0]
                packets = [
                    (packet.pts, packet.is_keyframe)
                    for packet in self._container.demux(self._stream)
                    if packet.size and packet.pts is not None and not packet.is_corrupt
                ]
                self._key_times = [time for time, is_key in packets if is_key] or [packets[0][0]]
            except (av.FFmpegError, IndexError, OSError) as error:
                raise InputError(f"{name} holds no frame that can be read yet") from error
            self.close = stack.pop_all().close
        self._stream.codec_context.thread_count = 1
        self._times = sorted(time for time, _ in packets)
        self._decoding: Iterator[av.VideoFrame] = iter(())
        self._decoded_to: int | None = None
        self._cache: OrderedDict[int, av.VideoFrame] = OrderedDict()
        self._sidecar: list[dict[str, Any]] = []
        with suppress(OSError, InputError), _open_plain_file(sidecar_path(path)):
            self._sidecar = read_sidecar(sidecar_path(path))

    def __len__(self) -> int:
        return len(self._times)

    def frame(self, index: int) -> np.ndarray:
        """uint8 RGB."""
        time = self._times[index]
        try:
            if time not in self._cache:
                self._decode_to(time)
            return self._cache[time].to_ndarray(format="rgb24")
        except (av.FFmpegError, KeyError) as error:
            self._decoded_to = None
            raise InputError(f"frame {index} is damaged, or not yet written") from error

    def origin(self, index: int) -> dict[str, Any] | None:
        """Which measurement a frame came from and when, if the sidecar says."""
        found, dropped = None, 0
        for line in self._sidecar[1:]:
            if "gap" in line:
                dropped += line["length"]
            elif line["first_frame"] <= index:
                found, dropped = line | {"dropped_before": dropped}, 0
            else:
                break
        if not found:
            return None
        subframe, start = index - found["first_frame"], found.get("sensor_seconds")
        step = self._sidecar[0].get("subframe_seconds", 0)
        return {
            **{key: found.get(key) for key in ("sequence", "method", "dropped_before")},
            "subframe": subframe,
            "sensor_seconds": None if start is None else start + subframe * step,
        }

    def _decode_to(self, time: int) -> None:
        """Frames on the way are kept, so that stepping back does not start at the key frame each time."""
        key_time = max((key for key in self._key_times if key <= time), default=self._times[0])
        if self._decoded_to is None or not key_time <= self._decoded_to < time:
            self._container.seek(key_time, stream=self._stream)
            self._decoding = self._container.decode(self._stream)
        for frame in self._decoding:
            assert frame.pts is not None
            self._cache[frame.pts], self._decoded_to = frame, frame.pts
            self._cache.move_to_end(frame.pts)
            if len(self._cache) > max(1, _CACHE_BYTES // sum(plane.buffer_size for plane in frame.planes)):
                self._cache.popitem(last=False)
            if frame.pts >= time:
                return


def _open_plain_file(path: Path) -> BinaryIO:
    """A link could lead out of the recordings, and a FIFO would never answer."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        raise FileNotFoundError(errno.ENOENT, "no such clip", path.name) from error
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "no such clip", path.name)
    return os.fdopen(descriptor, "rb")
