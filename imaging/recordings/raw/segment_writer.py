"""Writes one raw segment: an MCAP file with a checksummed chunk for each measurement."""

from __future__ import annotations

import io
import json
import os
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from mcap.data_stream import RecordBuilder
from mcap.records import DataEnd, Footer
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

from subframes.errors import InputError
from subframes.imaging.recordings.folder import RecordingFolder, sync
from subframes.imaging.recordings.raw import format as raw_format
from subframes.imaging.recordings.raw.format import OPEN_SUFFIX, Entry, Measurement
from subframes.imaging.recordings.raw.segment_reader import CutShortError, Segment

Compression = Literal["none", "zstd"]


def packed_mask(mask: np.ndarray) -> bytes:
    """As an `.npz`. A binary mask takes a bit or so per value, and a grey one would hardly shrink."""
    file, rounded = io.BytesIO(), mask.astype(np.uint8)
    if np.array_equal(rounded, mask):
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("mask.npy", "w") as member,
        ):
            np.save(member, rounded)
    else:
        np.savez(file, mask=mask)
    return file.getvalue()


class SegmentWriter:
    """Each entry has reached the kernel when `write` returns, so only a loss of power can take it."""

    def __init__(
        self, folder: RecordingFolder, description: Mapping[str, Any], mask: bytes, compression: Compression
    ) -> None:
        stem = f"{folder.next_number():06d}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
        self.path = folder.path / f"{stem}{OPEN_SUFFIX}"
        self.size = 0
        self._file = self.path.open("xb")
        self._writer = Writer(self._file, chunk_size=0, compression=CompressionType[compression.upper()])
        head = {"format": raw_format.FORMAT_VERSION, "name": f"{stem}.mcap", **folder.stamp(), **description}
        try:
            self._writer.start(profile="subframes")
            now = time.time_ns()
            self._writer.add_attachment(
                now, now, raw_format.DESCRIPTION, "application/json", json.dumps(head).encode()
            )
            self._writer.add_attachment(now, now, raw_format.MASK, "application/zip", mask)
            self._writer.register_channel("measurements", "subframes", 0)
            self._writer.register_channel("gaps", "json", 0)
        except OSError:
            self.abandon()
            self.path.unlink()
            raise

    def write(self, entry: Entry) -> None:
        fields = entry._asdict()
        if isinstance(entry, Measurement):
            pixels = np.ascontiguousarray(fields.pop("data"), entry.data.dtype.newbyteorder("<"))
            channel, stamp = raw_format.MEASUREMENTS, entry.host_ns
            data = b"".join([json.dumps(fields).encode(), b"\n", pixels.data])
        else:
            channel, stamp, data = raw_format.GAPS, time.time_ns(), json.dumps(fields).encode()
        self._writer.add_message(channel, stamp, data, stamp, entry.sequence % 2**32)
        self._file.flush()
        self.size = self._file.tell()

    def sync(self) -> None:
        """Safe from another thread."""
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            if self._file.closed:
                return
            raise
        try:
            os.fdatasync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)  # The cache is the GPU's memory too.
        finally:
            os.close(descriptor)

    def finish(self) -> None:
        """Waits for the disk."""
        with self._file:
            self._writer.finish()
        _seal(self.path)

    def abandon(self) -> None:
        """Leaves the file for `recover`."""
        with suppress(OSError):
            self._file.close()


def recover(path: Path) -> None:
    """Closes a segment whose writer died. It loses only the entry that was being written."""
    try:
        with Segment(path) as segment:
            chunks, end, is_whole = segment.chunks(), segment.end_of_chunks, segment.has_footer()
    except CutShortError:
        chunks = []
    except InputError:  # Not merely torn, so it is left as it is for `verify` to report.
        _seal(path)
        return
    if not chunks:
        path.unlink()
        return
    if not is_whole:
        DataEnd(0).write(ending := RecordBuilder())
        Footer(0, 0, 0).write(ending)
        os.truncate(path, end)
        with path.open("ab") as file:
            file.write(ending.end() + MCAP0_MAGIC)
    _seal(path)


def _seal(path: Path) -> None:
    sync(path)
    path.rename(path.with_name(path.name.removesuffix(OPEN_SUFFIX) + ".mcap"))
    sync(path.parent)
