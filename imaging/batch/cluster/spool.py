"""Holds an output's frames in a form that can be cut at any frame and continued, as few formats can."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from subframes.imaging.batch.convert import Output
from subframes.imaging.files.array_writer import ArrayWriter
from subframes.imaging.files.arrays import arrays_in
from subframes.imaging.files.frame_times import FrameClock
from subframes.imaging.files.frame_writer import claim_partial
from subframes.imaging.files.inputs import Input
from subframes.imaging.files.sidecar import Sidecar, sidecar_lines, sidecar_path
from subframes.imaging.files.video.encoder import Packet

_PACKET_HEADER = struct.Struct("<I?")


def claim_spool(output: Output) -> Path:
    suffix = ".packets" if output.video else "" if output.format == "npy" else ".npy"
    return claim_partial(output.path.with_name(output.path.name + suffix))


class Spool:
    """A file of a video's packets, or for any other format a `.npy`, with the output's sidecar."""

    def __init__(self, path: Path, source: Input, output: Output, length: int) -> None:
        """`length` frames are in the file already."""
        self.path, self._source, self._output, self._length = path, source, output, length
        self._writer = (
            _PacketWriter(path) if output.video else ArrayWriter(path, source.frame_shape, "f4", length)
        )
        description = output.description(source)
        description |= {"frame_shape": source.frame_shape, "frame_interval": FrameClock(description).interval}
        self.sidecar = Sidecar(sidecar_path(path), not length, **description)
        self.details: dict[str, Any] = {}

    def append(self, frames: Any, sequence: int, notes: Mapping[str, Any]) -> None:
        self.sidecar.measurement(sequence, self._length, notes)
        self._writer.append(frames)
        self._length += len(frames)

    def close(self) -> None:
        with closing(self.sidecar):
            self._writer.close()

    def finish(self) -> Path:
        """Returns a partial file in the output's own format, which for a `.npy` is the spool itself."""
        self.close()
        if self._output.format == "npy":
            return self.path
        file, frames = self._output.start(self._source), self._measurements()
        with ExitStack() as on_failure:
            on_failure.callback(file.remove)
            for line in islice(sidecar_lines(sidecar_path(self.path)), 1, None):
                if "gap" in line:
                    file.sidecar.gap(line["gap"], line["length"], line["dropped_at"])
                else:
                    unknown = {"sensor_seconds": None} if line.get("estimated_time") else {}
                    file.append(next(frames), line["sequence"], line | unknown)
            file.close()
            on_failure.pop_all()
        self.details = file.details
        return file.path

    def _measurements(self) -> Iterator[np.ndarray | list[Packet]]:
        length = self._source.camera.subframes
        if self._output.video:
            packets = _read_packets(self.path)
            return (list(islice(packets, length)) for _ in count())
        frames = arrays_in(self.path)[0].stack("time-first")
        return (frames[start : start + length] for start in count(0, length))


class _PacketWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("ab")

    def append(self, packets: Iterable[Packet]) -> None:
        self._file.writelines(_PACKET_HEADER.pack(len(data), is_key) + data for data, is_key in packets)
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def _read_packets(path: Path) -> Iterator[Packet]:
    with path.open("rb") as file:
        while header := file.read(_PACKET_HEADER.size):
            size, is_key = _PACKET_HEADER.unpack(header)
            yield Packet(file.read(size), is_key)
