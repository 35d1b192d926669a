"""Headerless frames from a FIFO, or from a program's standard output."""

from __future__ import annotations

import fcntl
import os
import select
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from subframes.errors import RunError
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices.base import Frame
from subframes.process import die_with_parent

_PIPE_BYTES = 2**20
_EXIT_SECONDS = 2


class PipeDevice:
    def __init__(
        self,
        source: Path | Sequence[str],
        folder: Path,
        shape: tuple[int, ...],
        pixels: PixelFormat,
        stride: int | None,
    ) -> None:
        self._source, self._folder = source, folder
        self._shape, self._pixels, self._stride = shape, pixels, stride
        self._buffer = memoryview(bytearray(pixels.frame_bytes(shape, stride)))
        self._filled = self._number = 0
        self._program: subprocess.Popen[bytes] | None = None
        self._descriptor = -1

    def start(self) -> None:
        if isinstance(self._source, Path):
            self._descriptor = os.open(self._source, os.O_RDONLY | os.O_NONBLOCK)
        else:
            self._descriptor, writing_end = os.pipe()
            with os.fdopen(writing_end, "wb") as output:
                self._program = subprocess.Popen(
                    self._source, stdout=output, cwd=self._folder, preexec_fn=die_with_parent
                )
        with suppress(OSError):  # Only for speed.
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def next_frame(self, timeout: float) -> Frame | None:
        while self._filled < len(self._buffer):
            if not select.select([self._descriptor], [], [], timeout)[0]:
                return None
            if not (length := os.readv(self._descriptor, [self._buffer[self._filled :]])):
                self._end()
            self._filled += length
        self._filled, self._number = 0, self._number + 1
        return Frame(self._number - 1, self._pixels.unpack(self._buffer, self._shape, self._stride), None)

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        if self._program:
            self._program.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._program.wait(_EXIT_SECONDS)
            self._program.kill()

    def _end(self) -> None:
        if self._program and (status := self._program.wait()):
            raise RunError(f"the program exited with status {status}")
        if self._filled:
            raise RunError(
                f"the stream ended {self._filled} bytes into a frame of {len(self._buffer)}; "
                "check `format` and the size"
            )
        raise EOFError
