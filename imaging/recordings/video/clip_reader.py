"""Reads any one frame of a recorder's videos, with its true time. It opens nothing else in their folder."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np

from subframes.errors import InputError
from subframes.imaging.files.sidecar import read_sidecar, sidecar_path
from subframes.imaging.recordings.video.clip_list import clip_file, clip_path, open_plain_file, recent_clips

# The format is named, or FFmpeg would follow a playlist that is disguised as a video to other files.
_FORMATS = {".mp4": "mov", ".mov": "mov", ".mkv": "matroska"}
_CACHE_BYTES = 96 * 2**20

__all__ = ["Clip", "clip_file", "recent_clips"]


class Clip:
    """Raises FileNotFoundError for a name that is not a clip's, and InputError for one that is damaged."""

    def __init__(self, folder: Path, name: str) -> None:
        """`name` is a clip's `id` or `name`, as `recent_clips` lists them."""
        self.path = path = clip_path(folder, name)
        with ExitStack() as stack:
            file = stack.enter_context(open_plain_file(path))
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
        with suppress(OSError, InputError), open_plain_file(sidecar_path(path)):
            self._sidecar = read_sidecar(sidecar_path(path))

    def __len__(self) -> int:
        return len(self._times)

    def frame(self, index: int) -> np.ndarray:
        """Returns uint8 RGB, as `(H, W, 3)`."""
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
        step, host_ns = self._sidecar[0].get("subframe_seconds", 0), found.get("host_ns")
        return {
            **{key: found.get(key) for key in ("sequence", "method", "dropped_before", "wrong_mask")},
            "mark": found.get("event_mark"),
            "subframe_seconds": step,
            "host_ns": host_ns and host_ns + round(1e9 * subframe * step),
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
