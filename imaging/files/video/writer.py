"""Writes frames into a video file, which says when they were filmed and at what rate."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from subframes.imaging.files.frame_times import FrameTimes, utc_text
from subframes.imaging.files.video.encoder import ENCODER_NAMES, Packet, VideoEncoder, configure, frame_rate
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
        self,
        path: Path,
        frame_shape: tuple[int, ...],
        settings: VideoSettings,
        threads: int,
        interval: float | None = None,
        is_linear: bool = False,
    ) -> None:
        """`interval` is the true mean time between frames, in seconds. `VideoEncoder` explains the rest."""
        self._new_encoder = partial(VideoEncoder, frame_shape, settings, threads, is_linear)
        self._interval = interval
        self._encoder: VideoEncoder | None = None
        self.length = self._stored = 0
        container_format, options = _CONTAINERS[path.suffix.lower()]
        # FFmpeg gets an open file, never a name, which it would read as a URL or a pattern.
        self._file: BinaryIO = path.open("wb", buffering=0)
        self._container = av.open(self._file, "w", format=container_format, options=options)
        self._stream = self._container.add_stream(ENCODER_NAMES[settings.codec], frame_rate(settings))
        assert isinstance(self._stream, av.VideoStream)
        configure(self._stream.codec_context, frame_shape, settings, is_linear)  # Only for the header.
        self._frame_time = 1 / frame_rate(settings)

    def append(self, frames: np.ndarray | list[Packet], times: FrameTimes | None = None) -> None:
        if times and not self.length:
            self._describe(times.unix[0])
        self.length += len(frames)
        if isinstance(frames, np.ndarray):
            self._encoder = self._encoder or self._new_encoder()
            frames = self._encoder.encode(frames, times)
        self._store(frames)

    def _describe(self, start: float) -> None:
        """MP4 has no tag for the true rate that players show, so it goes into the comment."""
        facts = [f"at {1 / self._interval:.6g} frames per second"] if self._interval else []
        if math.isfinite(start):
            self._container.metadata["creation_time"] = utc_text(start)
            facts.append(f"from {utc_text(start)}")
        self._container.metadata["comment"] = " ".join(["Filmed", *facts])

    def end_chunk(self) -> None:
        """What follows is encoded as if nothing had come before it."""
        encoder, self._encoder = self._encoder, None
        if encoder:
            self._store(encoder.finish())

    def _store(self, packets: Iterable[Packet]) -> None:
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
