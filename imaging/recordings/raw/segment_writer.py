"""Writes one raw segment: an MCAP file with a checksummed chunk for each measurement."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from mcap.data_stream import RecordBuilder
from mcap.records import DataEnd, Footer, Metadata
from mcap.writer import MCAP0_MAGIC, CompressionType, Writer

from subframes.errors import InputError
from subframes.formats import NewerFormatError
from subframes.imaging.files.atomic import replace_durably
from subframes.imaging.recordings.events import Event, events_within
from subframes.imaging.recordings.folder import RecordingFolder, file_names
from subframes.imaging.recordings.raw import format as raw_format
from subframes.imaging.recordings.raw.format import OPEN_SUFFIX, OWN_NAME, Entry, Measurement
from subframes.imaging.recordings.raw.segment_reader import Segment, holds_any_chunk
from subframes.logs import log

Compression = Literal["none", "zstd"]


class SegmentWriter:
    """Each entry has reached the kernel when `write` returns, so only a loss of power can take it."""

    def __init__(
        self, path: Path, description: Mapping[str, Any], arrays: bytes, compression: Compression = "none"
    ) -> None:
        self.path, self.size = path, 0
        self.first = self.end = description["first"]
        self._file = path.open("xb")
        self._writer = Writer(self._file, chunk_size=0, compression=CompressionType[compression.upper()])
        head = json.dumps({**description, "format": raw_format.FORMAT_VERSION}).encode()
        try:
            self._writer.start(profile="subframes")
            now = time.time_ns()
            self._writer.add_attachment(now, now, raw_format.DESCRIPTION, "application/json", head)
            self._writer.add_attachment(now, now, raw_format.MASK, "application/zip", arrays)
            self._writer.register_channel("measurements", "subframes", 0)
            self._writer.register_channel("gaps", "json", 0)
            self._file.flush()
        except OSError:
            self.abandon()
            path.unlink()
            raise

    def write(self, entry: Entry) -> None:
        fields = entry._asdict()
        if isinstance(entry, Measurement):
            del fields["camera"]
            pixels = np.ascontiguousarray(fields.pop("data"), entry.data.dtype.newbyteorder("<"))
            channel, stamp = raw_format.MEASUREMENTS, entry.host_ns
            data = b"".join([json.dumps(fields).encode(), b"\n", pixels.data])
        else:
            channel, stamp, data = raw_format.GAPS, time.time_ns(), json.dumps(fields).encode()
        self._writer.add_message(channel, stamp, data, stamp, entry.sequence % 2**32)
        self._file.flush()
        self.size, self.end = self._file.tell(), entry.end

    def sync(self) -> None:
        """Waits until what has been written is on the disk. Another thread may call it."""
        with suppress(FileNotFoundError), self.path.open("rb") as file:  # It has been closed or moved.
            os.fdatasync(file.fileno())
            # On a Jetson, the page cache is the GPU's memory too.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def finish(self, events: Sequence[Event] = ()) -> None:
        """Ends the file properly, wherever it may have been moved, and waits for the disk."""
        with self._file:
            if events:
                self._writer.add_metadata(raw_format.EVENTS, _metadata_of(events))
            self._writer.finish()
            self._file.flush()
            os.fsync(self._file.fileno())

    def abandon(self) -> None:
        """Leaves the file for `recover`."""
        with suppress(OSError):
            self._file.close()


def open_next_segment(
    folder: RecordingFolder, description: Mapping[str, Any], arrays: bytes, compression: Compression
) -> SegmentWriter:
    """Starts the folder's next segment, under a name that `seal` makes final."""
    stem = f"{folder.next_number:06d}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    description = {**description, "name": f"{stem}.mcap", **folder.stamp()}
    segment = SegmentWriter(folder.path / f"{stem}{OPEN_SUFFIX}", description, arrays, compression)
    folder.use_number()
    return segment


def seal(path: Path, suffix: str = ".mcap") -> None:
    """Gives an open segment its final name. A file that already has that name stays as it is."""
    target = path.with_name(path.name.removesuffix(OPEN_SUFFIX) + suffix)
    if not target.exists():
        with suppress(FileNotFoundError):  # Someone has moved it, and it is theirs.
            replace_durably(path, target)


def recover_folder(folder: Path, in_use: Container[Path]) -> None:
    """Closes the recorder's own segments that were left open. One that resists does not stop a recording."""
    for name in sorted(x for x in file_names(folder) if x.endswith(OPEN_SUFFIX) and OWN_NAME.fullmatch(x)):
        if folder / name not in in_use:
            try:
                recover(folder / name)
            except OSError as error:
                log.warning("leaving a segment open", cause=str(error))


def recover(path: Path) -> None:
    """Closes a segment whose writer died. It loses only the entry that was being written.

    Whatever else cannot be read is set aside, under a name that retention never touches.
    """
    try:
        with Segment(path) as segment:
            segment.packed_arrays  # noqa: B018  If its length is wrong, measurements would be overlooked.
            chunks, last, description = segment.chunks(), segment.last_entry(), segment.description
            is_whole, is_torn = not segment.is_damaged_at_its_end(), segment.ends_in_a_torn_write()
    except NewerFormatError as error:
        log.warning("leaving a segment open", cause=str(error))
        return
    except InputError as error:
        if holds_any_chunk(path):
            seal(path, ".damaged.mcap")
            log.error("set a damaged segment aside", cause=str(error))
        elif _holds_only_a_head(path):
            path.unlink()
        return
    if description["name"] != path.name.removesuffix(OPEN_SUFFIX) + ".mcap":
        return
    if not chunks and is_torn:
        path.unlink()
        return
    if not is_whole:
        if not is_torn:
            _set_tail_aside(path, segment.end_of_chunks)
        first = description["first"]
        events = events_within(path.parent, description["run"], first, last.end if last else first)
        _end_at(path, segment.end_of_chunks, events)
    seal(path)
    log.info("recovered", path=str(path))


def _holds_only_a_head(path: Path) -> bool:
    """Whether a file without measurements is what a crash leaves of a new segment, and not someone else's."""
    with path.open("rb") as file:
        return MCAP0_MAGIC.startswith(file.read(len(MCAP0_MAGIC)).rstrip(b"\0"))


def _set_tail_aside(path: Path, offset: int) -> None:
    target = path.with_name(path.name.removesuffix(OPEN_SUFFIX) + ".damaged")
    with path.open("rb") as file, target.open("ab") as tail:
        file.seek(offset)
        shutil.copyfileobj(file, tail)
    log.error("set the damaged end of a segment aside", path=str(target))


def _end_at(path: Path, offset: int, events: Sequence[Event]) -> None:
    ending = RecordBuilder()
    if events:
        Metadata(raw_format.EVENTS, _metadata_of(events)).write(ending)
    DataEnd(0).write(ending)
    Footer(0, 0, 0).write(ending)
    os.truncate(path, offset)
    with path.open("ab") as file:
        file.write(ending.end() + MCAP0_MAGIC)


def _metadata_of(events: Sequence[Event]) -> dict[str, str]:
    return {event.id: event.to_json() for event in events}
