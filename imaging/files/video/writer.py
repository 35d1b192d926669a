"""Writes 8-bit frames into a video file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from subframes.imaging.files.video.encoder import ENCODER_NAMES, VideoEncoder, configure, frame_rate
from subframes.imaging.files.video.packets import Packet
from subframes.imaging.files.video.settings import VideoSettings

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
        self._frame_shape, self._settings, self._threads = frame_shape, settings, threads
        self._encoder: VideoEncoder | None = None
        self.length = self._stored = 0
        container_format, options = _CONTAINERS[path.suffix.lower()]
        # FFmpeg gets an open file, never a name, which it would read as a URL or a pattern.
        self._file: BinaryIO = path.open("wb", buffering=0)
        self._container = av.open(self._file, "w", format=container_format, options=options)
        self._stream = self._container.add_stream(ENCODER_NAMES[settings.codec], frame_rate(settings))
        assert isinstance(self._stream, av.VideoStream)
        configure(self._stream.codec_context, frame_shape, settings)  # It makes only the file's header.
        self._frame_time = 1 / frame_rate(settings)

    def append(self, frames: np.ndarray) -> None:
        self._encoder = self._encoder or VideoEncoder(self._frame_shape, self._settings, self._threads)
        self.store(self._encoder.encode(frames))
        self.length += len(frames)

    def end_chunk(self) -> None:
        """What follows is encoded as if nothing had come before it."""
        encoder, self._encoder = self._encoder, None
        if encoder:
            self.store(encoder.finish())

    def store(self, packets: Iterable[Packet]) -> None:
        for data, is_key in packets:
            packet = av.Packet(data)
            packet.stream, packet.time_base, packet.is_keyframe = self._stream, self._frame_time, is_key
            packet.pts, packet.dts, packet.duration = self._stored, self._stored, 1
            self._container.mux(packet)
            self._stored += 1

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file, self._container:
            self.end_chunk()
