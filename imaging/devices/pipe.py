"""Headerless frames from a FIFO, or from a program's standard output."""

from __future__ import annotations

import fcntl
import math
import os
import select
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import BinaryIO, Literal

import numpy as np

from subframes.errors import RunError
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices.arrival_clock import ArrivalClock
from subframes.imaging.devices.base import Frame
from subframes.logs import log
from subframes.process import die_with_parent

_PIPE_BYTES = 2**20
_EXIT_SECONDS = 2
_LINE_BYTES = 2000

Pace = Literal["steady", "triggered", "stored"]


class PipeDevice:
    """`pace` says how frames get their times: from a fitted clock, from their arrival, or from `fps`."""

    def __init__(
        self,
        source: Path | Sequence[str],
        folder: Path,
        shape: tuple[int, ...],
        pixels: PixelFormat,
        stride: int | None,
        fps: float,
        pace: Pace,
    ) -> None:
        self._source, self._folder, self._fps, self._pace = source, folder, fps, pace
        self._shape, self._pixels, self._stride = shape, pixels, stride
        self._buffer = memoryview(bytearray(pixels.frame_bytes(shape, stride)))
        self._filled = self._count = 0
        self._clock = ArrivalClock[np.ndarray](fps)
        self._has_ended = False
        self._program: subprocess.Popen[bytes] | None = None
        self._descriptor = -1
        self.problems: list[str] = []

    def start(self) -> None:
        if isinstance(self._source, Path):
            self._descriptor = os.open(self._source, os.O_RDONLY | os.O_NONBLOCK)
        else:
            self._descriptor, writing_end = os.pipe()
            with os.fdopen(writing_end, "wb") as output:
                self._program = subprocess.Popen(
                    self._source,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    cwd=self._folder,
                    preexec_fn=die_with_parent,
                )
            # On our own standard error, the program would stall whenever nobody reads the log.
            self._listener = Thread(target=_log_lines, args=[self._program.stderr], daemon=True)
            self._listener.start()
        with suppress(OSError):  # Only for speed.
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def next_frame(self, timeout: float) -> Frame | None:
        deadline = time.monotonic() + timeout
        # Only an empty pipe shows that time has passed for the writer too.
        frame = self._settled_frame(-math.inf)
        while not frame and not self._has_ended:
            if (counts := self._read(deadline)) is None:
                if not self._has_ended:
                    return self._settled_frame(time.monotonic())
            elif self._pace == "steady":
                self._clock.add(counts, time.monotonic())
                frame = self._settled_frame(time.monotonic())
            else:
                number, self._count = self._count, self._count + 1
                frame = Frame(
                    number, counts, number / self._fps if self._pace == "stored" else time.monotonic()
                )
        if not (frame := frame or self._settled_frame(math.inf)):
            self._end()
        return frame

    def _settled_frame(self, now: float) -> Frame | None:
        """Returns a frame that was held back while its time was in doubt."""
        if not (settled := self._clock.take(now)):
            return None
        number, seconds, counts = settled
        return Frame(number, counts, seconds, time.time_ns() - round(1e9 * (time.monotonic() - seconds)))

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
        if self._program:
            self._program.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._program.wait(_EXIT_SECONDS)
            self._program.kill()

    def _read(self, deadline: float) -> np.ndarray | None:
        while self._filled < len(self._buffer):
            if not select.select([self._descriptor], [], [], max(0, deadline - time.monotonic()))[0]:
                return None
            if not (length := os.readv(self._descriptor, [self._buffer[self._filled :]])):
                self._has_ended = True
                return None
            self._filled += length
        self._filled = 0
        return self._pixels.unpack(self._buffer, self._shape, self._stride)

    def _end(self) -> None:
        if self._program and (status := self._program.wait()):
            self._listener.join(_EXIT_SECONDS)
            raise RunError(f"the program exited with status {status}")
        if self._filled:
            raise RunError(
                f"the stream ended {self._filled} bytes into a frame of {len(self._buffer)}; "
                "check `format` and the size"
            )
        raise EOFError


def _log_lines(stream: BinaryIO) -> None:
    with stream:
        while line := stream.readline(_LINE_BYTES):
            log.info("the program says", text=line.decode(errors="replace").strip())
