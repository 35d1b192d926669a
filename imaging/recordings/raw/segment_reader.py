"""Reads one raw segment, even while it is written, or if it is cut short or damaged.

The library's readers stop at the first fault, and need a finished file to seek. So the records are walked
here, and only decoded there.
"""

from __future__ import annotations

import io
import json
import math
import os
import re
import struct
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Attachment, Chunk, Message, Metadata, MetadataIndex, Statistics
from mcap.stream_reader import breakup_chunk
from mcap.writer import MCAP0_MAGIC
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from subframes.errors import InputError
from subframes.formats import NewerFormatError, check_version
from subframes.imaging.recordings.events import Event, parse_event
from subframes.imaging.recordings.raw import format as raw_format
from subframes.imaging.recordings.raw.format import Entry, Measurement, Missing

_RECORD = struct.Struct("<BQ")
_CHUNK = struct.Struct("<BQQQQII")  # Up to the length of its compression's name.
_FOOTER = struct.Struct("<BQQQI")
_SUMMARY_OFFSET = struct.Struct("<BQBQQ")
_MESSAGE_INDEX_LENGTH, _DATA_END_LENGTH = 22, 4
# A chunk's opcode, a length below 4 GB, and two equal times.
_CHUNK_START = re.compile(rb"\x06.{4}\0{4}(.{8})\1", re.DOTALL)
_SEARCH_BYTES = 2**22
_MOST_NOTE_BYTES = 2**21
_LARGEST_GAP_BYTES = 2048
_LABEL_BYTES = 4096
_NOT_OURS = "is damaged at its start, or was not written by `record.raw`"


class CutShortError(InputError):
    """The file ends before its first measurement."""


class _Description(BaseModel):
    """The keys of `description.json` that a reader relies on."""

    run: str
    first: NonNegativeInt
    camera: dict[str, Any]
    shape: list[PositiveInt] = Field(min_length=2, max_length=3)
    dtype: str
    mask: str = ""
    meta: dict[str, Any] = {}
    name: str = ""
    recorder: str = ""
    boot: str = ""
    boot_seconds: float = 0
    live: bool = True


class Label(BaseModel):
    """A measurement without its pixels."""

    sequence: NonNegativeInt
    host_ns: int
    monotonic_ns: int
    sensor_seconds: float | None
    notes: dict[str, Any]


class _Gap(BaseModel):
    sequence: NonNegativeInt
    length: PositiveInt
    dropped_at: str


class ChunkPlace(NamedTuple):
    offset: int
    length: int
    host_ns: int
    unpacked_length: int


class Segment:
    """An open segment file. Raises InputError if its start cannot be read."""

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
        self.close()

    def close(self) -> None:
        self._file.close()

    @cached_property
    def packed_arrays(self) -> bytes:
        return self._attachment(*self._mask_place, raw_format.MASK)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The camera's `mask`, and any other arrays that it has."""
        packed = self.packed_arrays
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(packed)) as archive:
                return {"mask": archive["mask"], **archive}
        except (ValueError, KeyError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.path}: its {raw_format.MASK} holds no array `mask`") from error

    def first_host_ns(self) -> int | None:
        """The wall clock at its first entry, or None if it holds nothing."""
        chunk = self._chunk_at(self._first_chunk) or next(iter(self.chunks()), None)
        return chunk and chunk.host_ns

    def has_footer(self) -> bool:
        return self._read(max(0, self._size() - len(MCAP0_MAGIC)), len(MCAP0_MAGIC)) == MCAP0_MAGIC

    def chunks(self) -> list[ChunkPlace]:
        """Lists the chunks that are whole. A later call finds any that have been added."""
        size = self._size()
        while self.end_of_chunks + _RECORD.size <= size:
            opcode, length = self._record_at(self.end_of_chunks)
            chunk = self._chunk_at(self.end_of_chunks) if opcode == Opcode.CHUNK else None
            if chunk or (opcode, length) == (Opcode.MESSAGE_INDEX, _MESSAGE_INDEX_LENGTH):
                if self.end_of_chunks + _RECORD.size + length > size:
                    break
                self._chunks += [chunk] if chunk else []
                self.end_of_chunks += _RECORD.size + length
            elif not self._is_end_of_data() and (found := self._next_chunk(size)) is not None:
                self.breaks, self.end_of_chunks = self.breaks + 1, found
            else:
                break
        return self._chunks

    def is_damaged_at_its_end(self) -> bool:
        """Whether a segment that has been closed lacks its proper ending."""
        self.chunks()
        return not (self._is_end_of_data() and self.has_footer())

    def ends_in_a_torn_write(self) -> bool:
        """Whether all that follows the last whole chunk is the start of one record, or zeros."""
        self.chunks()
        start, size = self.end_of_chunks, self._size()
        blocks = (self._read(offset, _SEARCH_BYTES) for offset in range(start, size, _SEARCH_BYTES))
        return (
            size - start < _CHUNK.size + 12
            or self._chunk_at(start) is not None
            or self._record_at(start)[0] == Opcode.METADATA
            or self._is_end_of_data()
            or not any(block.strip(b"\0") for block in blocks)
        )

    def holds_measurement(self, chunk: ChunkPlace) -> bool:
        """Tells a measurement from a gap by its size. Only a small one has to be read."""
        if chunk.unpacked_length <= self._frame_bytes or chunk.unpacked_length > _LARGEST_GAP_BYTES:
            return chunk.unpacked_length > self._frame_bytes
        return not isinstance(self.entry(chunk), Missing)

    def entry(self, chunk: ChunkPlace) -> Entry | None:
        """Reads and checks a chunk. Returns None if it is damaged."""
        packed = self._read(chunk.offset + _RECORD.size, chunk.length)
        try:
            records = breakup_chunk(Chunk.read(_stream(packed)), validate_crc=True)
            (message,) = (record for record in records if isinstance(record, Message))
            if message.channel_id == raw_format.GAPS:
                return Missing(**dict(_Gap(**json.loads(message.data))))
            start = len(message.data) - self._frame_bytes
            pixels = np.frombuffer(message.data[start:], self.dtype.newbyteorder("<")).reshape(self.shape)
            return Measurement(**dict(Label(**json.loads(message.data[:start]))), data=pixels)
        except MemoryError:
            raise
        except Exception:  # The checksum, zstd and the parser each raise their own.
            return None

    def label(self, chunk: ChunkPlace) -> Label | Entry | None:
        """A chunk's number and times. Large pixels are not read for it, and so nothing is checked."""
        if chunk.length > 16 * _LABEL_BYTES:
            start = self._read(chunk.offset, _LABEL_BYTES)
            with suppress(ValueError, TypeError):  # It is compressed, or has long notes.
                line = start.index(b'{"sequence"')
                return Label(**json.loads(start[line : start.index(b"\n", line)]))
        return self.entry(chunk)

    def index_of(self, sequence: int) -> int:
        """No entry before this place in `chunks` reaches that sequence number."""

        def reaches(index: int) -> bool:
            entry = next(filter(None, map(self.entry, chunks[index:])), None)
            return not entry or entry.end > sequence

        chunks = self.chunks()
        return bisect_left(range(len(chunks)), True, key=reaches)

    def last_entry(self) -> Entry | None:
        return next(filter(None, map(self.entry, reversed(self.chunks()))), None)

    def stated_length(self) -> int | None:
        """The number of measurements by the segment's summary, which a recovered one lacks."""
        with suppress(Exception):  # A summary has no checksum of its parts, and may hold anything.
            statistics = Statistics.read(_stream(self._summary(Opcode.STATISTICS)))
            return statistics.channel_message_counts.get(raw_format.MEASUREMENTS, 0)
        return None

    def events(self) -> list[Event]:
        """The events that overlap it, as they stood when it was closed."""
        offset = self.end_of_chunks
        with suppress(Exception):
            if self._summary(Opcode.STATISTICS):
                offset = MetadataIndex.read(_stream(self._summary(Opcode.METADATA_INDEX))).offset
            elif self.chunks():
                offset = self.end_of_chunks
            opcode, length = self._record_at(offset)
            if opcode == Opcode.METADATA and length < self._size():
                record = Metadata.read(_stream(self._read(offset + _RECORD.size, length)))
                return [parse_event(text, self.path) for text in record.metadata.values()]
        return []

    def _summary(self, opcode: Opcode) -> bytes:
        """The body of the summary's first record of that kind. The chunks' indexes need not be read."""
        footer = self._size() - len(MCAP0_MAGIC) - _FOOTER.size
        _, _, _, start, _ = _FOOTER.unpack(self._read(footer, _FOOTER.size))
        if self.has_footer() and 0 < footer - start <= 16 * _SUMMARY_OFFSET.size:
            for _, _, group, offset, length in _SUMMARY_OFFSET.iter_unpack(self._read(start, footer - start)):
                if group == opcode and 0 < length < _MOST_NOTE_BYTES:
                    return self._read(offset + _RECORD.size, length - _RECORD.size)
        return b""

    def _is_end_of_data(self) -> bool:
        offset = self.end_of_chunks
        opcode, length = self._record_at(offset)
        if opcode == Opcode.METADATA and length < self._size():
            offset += _RECORD.size + length
        return self._record_at(offset) == (Opcode.DATA_END, _DATA_END_LENGTH)

    def _record_at(self, offset: int) -> tuple[int, int]:
        """The opcode and the length. Past the end of the file they are 0."""
        return _RECORD.unpack(self._read(offset, _RECORD.size).ljust(_RECORD.size, b"\0"))

    def _read_head(self) -> None:
        if not MCAP0_MAGIC.startswith(self._read(0, len(MCAP0_MAGIC))):
            raise InputError(f"{self.path}: is not an MCAP file")
        places, offset, size = [], len(MCAP0_MAGIC), self._size()
        for wanted in (Opcode.HEADER, Opcode.ATTACHMENT, Opcode.ATTACHMENT):
            opcode, length = self._record_at(offset)
            if offset + _RECORD.size <= size and opcode != wanted:
                raise InputError(f"{self.path}: {_NOT_OURS}")
            places.append((offset + _RECORD.size, length))
            offset += _RECORD.size + length
            if offset > size:
                raise CutShortError(f"{self.path}: is cut short or damaged before its first measurement")
        self._read_description(self._attachment(*places[1], raw_format.DESCRIPTION))
        self._mask_place, self._first_chunk, self.end_of_chunks = places[2], offset, offset

    def _read_description(self, text: bytes) -> None:
        try:
            stored = json.loads(text)
            check_version(self.path, "recording", stored["format"], raw_format.FORMAT_VERSION)
            self.description: dict[str, Any] = stored | _Description.model_validate(stored).__dict__
            self.shape, self.dtype = tuple(self.description["shape"]), np.dtype(self.description["dtype"])
            if self.dtype.kind not in "uif":
                raise TypeError(self.dtype)
        except NewerFormatError:
            raise
        except (ValueError, LookupError, TypeError, SyntaxError, RecursionError) as error:
            raise InputError(
                f"{self.path}: its {raw_format.DESCRIPTION} is not as `record.raw` writes it, with "
                "`format`, `run`, `first`, `camera`, `shape` and `dtype`"
            ) from error
        self._frame_bytes = math.prod(self.shape) * self.dtype.itemsize

    def _attachment(self, offset: int, length: int, name: str) -> bytes:
        body = self._read(offset, length)
        is_intact = length > 32 and zlib.crc32(body[:-4]).to_bytes(4, "little") == body[-4:]
        if not is_intact or (attachment := Attachment.read(_stream(body))).name != name:
            raise InputError(f"{self.path}: its {name} is damaged or missing")
        return attachment.data

    def _chunk_at(self, offset: int) -> ChunkPlace | None:
        return _chunk_in(self._file.fileno(), offset, 1.01 * self._frame_bytes + _MOST_NOTE_BYTES)

    def _next_chunk(self, size: int) -> int | None:
        places = _possible_chunks(self._file.fileno(), self.end_of_chunks + 1, size)
        return next(filter(self._chunk_at, places), None)

    def _read(self, offset: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, offset)

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size


def holds_any_chunk(path: Path) -> bool:
    """Searches a file whose start cannot be read for a trace of a measurement."""
    with path.open("rb") as file:
        places = _possible_chunks(file.fileno(), 0, path.stat().st_size)
        return any(_chunk_in(file.fileno(), offset, math.inf) for offset in places)


def _chunk_in(descriptor: int, offset: int, most_bytes: float) -> ChunkPlace | None:
    """A chunk's header repeats itself enough to be told from anything else."""
    header = os.pread(descriptor, _CHUNK.size + 12, offset).ljust(_CHUNK.size + 12, b"\0")
    opcode, length, start, end, unpacked, _, name_length = _CHUNK.unpack_from(header)
    if opcode != Opcode.CHUNK or start != end or name_length not in (0, 4):
        return None
    packed = int.from_bytes(header[_CHUNK.size + name_length :][:8], "little")
    is_consistent = _RECORD.size + length == _CHUNK.size + name_length + 8 + packed
    fits = max(packed, unpacked) <= most_bytes
    return ChunkPlace(offset, length, start, unpacked) if is_consistent and fits else None


def _possible_chunks(descriptor: int, first: int, end: int) -> Iterator[int]:
    for start in range(first, end, _SEARCH_BYTES):
        block, position = os.pread(descriptor, _SEARCH_BYTES + _CHUNK.size, start), 0
        while match := _CHUNK_START.search(block, position):
            yield start + match.start()
            position = match.start() + 1


def _stream(data: bytes) -> ReadDataStream:
    return ReadDataStream(io.BytesIO(data))
