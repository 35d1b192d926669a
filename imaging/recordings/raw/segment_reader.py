"""Reads one raw segment, even while it is written, or if it is cut short or damaged.

The library's readers stop at the first fault, and need a finished file to seek. So the records are walked
here, and only decoded there.
"""

from __future__ import annotations

import io
import json
import os
import re
import struct
import zlib
from bisect import bisect_left
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Attachment, Chunk, Message
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC

from subframes.errors import InputError
from subframes.formats import check_version
from subframes.imaging.recordings.raw import format as raw_format
from subframes.imaging.recordings.raw.format import Entry, Measurement, Missing

_RECORD = struct.Struct("<BQ")
_CHUNK = struct.Struct("<BQQQQII")  # Up to the length of its compression's name.
_MESSAGE_INDEX_LENGTH, _DATA_END_LENGTH = 22, 4
# A chunk's opcode, a length below 4 GB, and two equal times.
_CHUNK_START = re.compile(rb"\x06.{4}\0{4}(.{8})\1", re.DOTALL)
_SEARCH_BYTES = 2**22
_MOST_NOTE_BYTES = 2**21


class CutShortError(InputError):
    """The file ends before its first measurement."""


class ChunkPlace(NamedTuple):
    offset: int
    length: int
    host_ns: int
    unpacked_length: int


class Segment:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)
        self._chunks: list[ChunkPlace] = []
        self.end_of_chunks = 0
        self.breaks = 0
        """Places where the chain of records is broken, as far as `chunks` has looked."""
        try:
            self._read_head()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Segment:
        return self

    def __exit__(self, *details: object) -> None:
        self._file.close()

    @cached_property
    def mask(self) -> np.ndarray:
        with np.load(io.BytesIO(self._attachment(*self._mask_place, raw_format.MASK))) as archive:
            return archive["mask"]

    def first_host_ns(self) -> int | None:
        """None if it holds nothing."""
        chunk = self._chunk_at(self._first_chunk) or next(iter(self.chunks()), None)
        return chunk and chunk.host_ns

    def has_footer(self) -> bool:
        return self._read(max(0, self._size() - len(MCAP0_MAGIC)), len(MCAP0_MAGIC)) == MCAP0_MAGIC

    def chunks(self) -> list[ChunkPlace]:
        """Those that are whole. A later call finds any that have been added."""
        size = self._size()
        while self.end_of_chunks + _RECORD.size <= size:
            opcode, length = _RECORD.unpack(self._read(self.end_of_chunks, _RECORD.size))
            if (opcode, length) == (Opcode.DATA_END, _DATA_END_LENGTH):
                break
            chunk = self._chunk_at(self.end_of_chunks)
            if chunk or (opcode, length) == (Opcode.MESSAGE_INDEX, _MESSAGE_INDEX_LENGTH):
                if self.end_of_chunks + _RECORD.size + length > size:
                    break
                self._chunks += [chunk] if chunk else []
                self.end_of_chunks += _RECORD.size + length
            elif (found := self._next_chunk(size)) is not None:
                self.breaks, self.end_of_chunks = self.breaks + 1, found
            else:
                break
        return self._chunks

    def is_damaged_at_its_end(self) -> bool:
        """For a segment that has been closed."""
        self.chunks()
        ending = _RECORD.pack(Opcode.DATA_END, _DATA_END_LENGTH)
        return self._read(self.end_of_chunks, _RECORD.size) != ending or not self.has_footer()

    def holds_measurement(self, chunk: ChunkPlace) -> bool:
        """Without reading it. With frames of a few bytes, a gap passes for one too."""
        return chunk.unpacked_length > max(self._frame_bytes, 200)

    def entry(self, chunk: ChunkPlace) -> Entry | None:
        """None if it is damaged."""
        try:
            record = Chunk.read(_stream(self._read(chunk.offset + _RECORD.size, chunk.length)))
            (message,) = (x for x in breakup_chunk(record, validate_crc=True) if isinstance(x, Message))
        except Exception:  # The checksum, zstd and the parser each raise their own.
            return None
        if message.channel_id == raw_format.GAPS:
            return Missing(**json.loads(message.data))
        start = len(message.data) - self._frame_bytes
        pixels = np.frombuffer(message.data[start:], self.dtype.newbyteorder("<")).reshape(self.shape)
        return Measurement(**json.loads(message.data[:start]), data=pixels)

    def index_of(self, sequence: int) -> int:
        """No entry before this place in `chunks` reaches that sequence number."""
        return bisect_left(
            self.chunks(), True, key=lambda x: not (entry := self.entry(x)) or entry.end > sequence
        )

    def _read_head(self) -> None:
        if not MCAP0_MAGIC.startswith(self._read(0, len(MCAP0_MAGIC))):
            raise InputError(f"{self.path}: is not an MCAP file")
        places, offset = [], len(MCAP0_MAGIC)
        for wanted in (Opcode.HEADER, Opcode.ATTACHMENT, Opcode.ATTACHMENT):
            opcode, length = _RECORD.unpack(self._read(offset, _RECORD.size).ljust(_RECORD.size, b"\0"))
            if offset + _RECORD.size <= self._size() and opcode != wanted:
                raise InputError(f"{self.path}: is damaged at its start, or was not written by `record.raw`")
            places.append((offset + _RECORD.size, length))
            offset += _RECORD.size + length
            if offset > self._size():
                raise CutShortError(f"{self.path}: is cut short before its first measurement")
        self.description: dict[str, Any] = json.loads(self._attachment(*places[1], raw_format.DESCRIPTION))
        check_version(self.path, "recording", self.description["format"], raw_format.FORMAT_VERSION)
        self.shape, self.dtype = tuple(self.description["shape"]), np.dtype(self.description["dtype"])
        self._frame_bytes = int(np.prod(self.shape)) * self.dtype.itemsize
        self._mask_place, self._first_chunk, self.end_of_chunks = places[2], offset, offset

    def _attachment(self, offset: int, length: int, name: str) -> bytes:
        body = self._read(offset, length)
        is_intact = zlib.crc32(body[:-4]).to_bytes(4, "little") == body[-4:]
        if not is_intact or (attachment := Attachment.read(_stream(body))).name != name:
            raise InputError(f"{self.path}: its {name} is damaged or missing")
        return attachment.data

    def _chunk_at(self, offset: int) -> ChunkPlace | None:
        """Its header repeats itself enough to be told from anything else."""
        header = self._read(offset, _CHUNK.size + 12).ljust(_CHUNK.size + 12, b"\0")
        opcode, length, start, end, unpacked, _, name_length = _CHUNK.unpack_from(header)
        if opcode != Opcode.CHUNK or start != end or name_length not in (0, 4):
            return None
        packed = int.from_bytes(header[_CHUNK.size + name_length :][:8], "little")
        is_consistent = _RECORD.size + length == _CHUNK.size + name_length + 8 + packed
        fits = max(packed, unpacked) <= 1.01 * self._frame_bytes + _MOST_NOTE_BYTES
        return ChunkPlace(offset, length, start, unpacked) if is_consistent and fits else None

    def _next_chunk(self, size: int) -> int | None:
        for start in range(self.end_of_chunks + 1, size, _SEARCH_BYTES):
            block, position = self._read(start, _SEARCH_BYTES + _CHUNK.size), 0
            while match := _CHUNK_START.search(block, position):
                if self._chunk_at(start + match.start()):
                    return start + match.start()
                position = match.start() + 1
        return None

    def _read(self, offset: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, offset)

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size


def _stream(data: bytes) -> ReadDataStream:
    return ReadDataStream(io.BytesIO(data))
