"""Writes 16-bit linear TIFF: one stack in ImageJ's layout, or a folder of numbered images."""

from __future__ import annotations

import json
import math
import struct
import time
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from subframes.imaging.files.frame_times import FrameTimes, utc_text
from subframes.imaging.files.outputs import image_name
from subframes.imaging.files.stacks.fixed_point import FixedPoint

MOST_TIFF_BYTES = 2**32 - 1
_DESCRIPTION_AT, _RANGES_AT, _PIXELS_AT = 256, 2048, 4096
_REWRITE_BYTES, _FLUSH_SECONDS = 2**22, 1.0
_BYTE, _ASCII, _SHORT, _LONG = 1, 2, 3, 4

Tags = dict[int, tuple[int, int, int]]
"""Each TIFF tag's type, count, and value or offset."""


class TiffStackWriter:
    """Appends grey or RGB frames to an ImageJ hyperstack, whose axes are time, channel, row and column.

    All pixels follow one header, which is how ImageJ stores stacks over 4 GB, so the file is valid while
    it grows. (tifffile's writer cannot do that, nor change earlier frames.) A stack that stays under
    4 GB gains a page and a time label for each image when it is closed, so that any TIFF reader opens it.
    """

    def __init__(self, path: Path, frame_shape: tuple[int, ...], interval: float) -> None:
        self._file, self._interval, self.length = path.open("w+b"), interval, 0
        self._size, self._channels = frame_shape[:2], math.prod(frame_shape[2:])
        self._image_bytes = 2 * math.prod(self._size)
        self._values, self._times, self._flush_due = FixedPoint(self._rewrite), array("d"), 0.0
        self._start: dict[str, str] = {}

    @property
    def details(self) -> dict[str, Any]:
        return self._values.details

    def append(self, frames: np.ndarray, times: FrameTimes) -> None:
        stored = self._values.encode(frames)
        if not self.length and math.isfinite(times.unix[0]):
            self._start = {"start": utc_text(times.unix[0])}
        self._file.seek(self._end)
        self._file.write(np.ascontiguousarray(np.moveaxis(stored, 3, 1) if stored.ndim == 4 else stored).data)
        self.length += len(frames)
        if self._end < MOST_TIFF_BYTES:
            self._times.frombytes(times.elapsed.tobytes())
        if time.monotonic() > self._flush_due:
            self.flush()

    def flush(self) -> None:
        block, tags = self._imagej_block(_RANGES_AT, [])
        self._file.seek(_RANGES_AT)
        self._file.write(block)
        self._write_header(tags, 0)
        self._flush_due = time.monotonic() + _FLUSH_SECONDS

    def close(self) -> None:
        if self._file.closed:
            return
        with self._file:
            self.flush()
            if self.length and self._end < MOST_TIFF_BYTES:
                self._write_pages()

    @property
    def _end(self) -> int:
        return _PIXELS_AT + self.length * self._channels * self._image_bytes

    def _write_pages(self) -> None:
        labels = [f"{x:.7f} s".encode("utf-16-le") for x in self._times for _ in range(self._channels)]
        block, label_tags = self._imagej_block(self._end, labels)
        pages_at, page_bytes = self._end + len(block), len(self._page({}, 0))
        if pages_at + len(labels) * page_bytes > MOST_TIFF_BYTES:
            return
        self._file.seek(self._end)
        self._file.write(block)
        # Pages differ only in where their pixels and the next page lie.
        pages = np.tile(np.frombuffer(self._page({}, 0), np.uint8), (len(labels) - 1, 1))
        numbers, strip_at = np.arange(1, len(labels))[:, None], 2 + 12 * sorted(self._tags()).index(273) + 8
        pages[:, strip_at : strip_at + 4] = (
            (_PIXELS_AT + numbers * self._image_bytes).astype("<u4").view("u1")
        )
        pages[:, -4:] = (pages_at + numbers * page_bytes).astype("<u4").view("u1")
        pages[-1:, -4:] = 0
        self._file.write(pages.tobytes())
        self._write_header(label_tags, pages_at if len(pages) else 0)

    @property
    def _highest(self) -> int:
        return math.ceil(self._values.peak / self._values.scale) or 1

    def _imagej_block(self, offset: int, labels: list[bytes]) -> tuple[bytes, Tags]:
        """Returns ImageJ's block of display ranges and slice labels, and the tags for it at this offset."""
        # Its names, `IJIJ`, `rang` and `labl`, are little-endian numbers too.
        index = b"JIJIgnar" + struct.pack("<I", 1) + (b"lbal" + struct.pack("<I", len(labels))) * bool(labels)
        parts = [index, struct.pack("<2d", 0, self._highest) * self._channels, *labels]
        lengths, content = struct.pack(f"<{len(parts)}I", *map(len, parts)), b"".join(parts)
        tags = {50838: (_LONG, len(parts), offset), 50839: (_BYTE, len(content), offset + len(lengths))}
        return lengths + content, tags

    def _write_header(self, more_tags: Tags, next_page: int) -> None:
        colour = {"channels": 3, "hyperstack": "true", "mode": "composite"} if self._channels == 3 else {}
        entries = {
            "ImageJ": "1.11a",
            "images": self.length * self._channels,
            "frames": self.length,
            **colour,
            "finterval": self._interval,
            "tunit": "sec",
            # With this straight line as its calibration, ImageJ measures in the frames' own units.
            **{"cf": 0, "c0": 0, "c1": self._values.scale, "vunit": "counts"},
            **{"min": 0, "max": self._highest},
            **self._start,
            **self.details,
        }
        description = "".join(f"{key}={value}\n" for key, value in entries.items()).encode() + b"\0"
        page = self._page({270: (_ASCII, len(description), _DESCRIPTION_AT), **more_tags}, next_page)
        self._file.seek(0)
        self._file.write((b"II*\0" + struct.pack("<I", 8) + page).ljust(_DESCRIPTION_AT, b"\0") + description)
        self._file.flush()

    def _tags(self) -> Tags:
        height, width = self._size
        return {
            256: (_LONG, 1, width),
            257: (_LONG, 1, height),
            258: (_SHORT, 1, 16),  # Bits per sample.
            259: (_SHORT, 1, 1),  # No compression.
            262: (_SHORT, 1, 1),  # Zero is black.
            273: (_LONG, 1, _PIXELS_AT),
            277: (_SHORT, 1, 1),  # Samples per pixel.
            278: (_LONG, 1, height),  # One strip holds all rows.
            279: (_LONG, 1, self._image_bytes),
        }

    def _page(self, more_tags: Tags, next_page: int) -> bytes:
        tags = sorted((self._tags() | more_tags).items())
        entries = b"".join(struct.pack("<HHII", code, *tag) for code, tag in tags)
        return struct.pack("<H", len(tags)) + entries + struct.pack("<I", next_page)

    def _rewrite(self, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        self._flush_due = 0  # The header must follow with the new scale.
        for start in range(_PIXELS_AT, self._end, _REWRITE_BYTES):
            self._file.seek(start)
            stored = np.frombuffer(self._file.read(min(_REWRITE_BYTES, self._end - start)), "<u2")
            self._file.seek(start)
            self._file.write(convert(stored).data)


class ImageFolderWriter:
    """Writes one TIFF for each grey or RGB frame. Its description is JSON, with its scale and times."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._values, self.length = folder, FixedPoint(self._rewrite), 0

    @property
    def details(self) -> dict[str, Any]:
        return self._values.details | {"images": self.length}

    def append(self, frames: np.ndarray, times: FrameTimes) -> None:
        for image, elapsed, unix in zip(self._values.encode(frames), *times, strict=True):
            start = {"start": utc_text(unix)} if math.isfinite(unix) else {}
            self._write(self.length, image, {"time": elapsed, **start})
            self.length += 1

    def close(self) -> None:
        """Each image is closed already."""

    def _write(self, number: int, image: np.ndarray, facts: dict[str, Any]) -> None:
        tifffile.imwrite(
            self._folder / image_name(number),
            image,
            photometric="rgb" if image.ndim == 3 else "minisblack",
            description=json.dumps(facts | {"scale": self._values.scale}),
            metadata=None,
            software="subframes",
        )

    def _rewrite(self, convert: Callable[[np.ndarray], np.ndarray]) -> None:
        for number in range(self.length):
            with tifffile.TiffFile(self._folder / image_name(number)) as file:
                image, facts = file.asarray(), json.loads(file.pages.first.description)
            self._write(number, convert(image), facts)
