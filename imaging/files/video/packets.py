"""Compressed frames, and a file of them that can be cut at any one and continued, as no container can."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

_HEADER = struct.Struct("<I?")


class Packet(NamedTuple):
    data: bytes
    is_key: bool


class PacketWriter:
    def __init__(self, path: Path, length: int) -> None:
        """`length` packets are in the file already."""
        self._file, self.length = path.open("ab"), length

    def append(self, packets: Iterable[Packet]) -> None:
        for data, is_key in packets:
            self._file.write(_HEADER.pack(len(data), is_key) + data)
            self.length += 1
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def read_packets(path: Path) -> Iterator[Packet]:
    with path.open("rb") as file:
        while header := file.read(_HEADER.size):
            size, is_key = _HEADER.unpack(header)
            yield Packet(file.read(size), is_key)
