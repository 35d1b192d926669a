"""Feeds a program's standard input from a thread, so that the caller never waits for the program."""

from __future__ import annotations

import fcntl
import os
import signal
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

import numpy as np

from subframes.process import die_with_parent

_PIPE_BYTES = 2**20
_LONGEST_LINE = 300
# A program that takes nothing for this long counts as stuck.
_STALL_SECONDS = 3.0
_DRAIN_SECONDS, _EXIT_SECONDS = 30.0, 10.0


class CommandFeed:
    """One execution of a program. Raises `OSError` if it cannot start."""

    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._name = command[0]
        self._program = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=folder,
            # Ctrl-C must reach the graph alone, which then ends the program's input in order.
            start_new_session=True,
            preexec_fn=die_with_parent,
        )
        assert self._program.stdin and self._program.stderr
        self._input, self._errors = self._program.stdin, self._program.stderr
        with suppress(OSError):  # Only for speed.
            fcntl.fcntl(self._input, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._queue: SimpleQueue[np.ndarray | None] = SimpleQueue()
        self._last_lines: deque[bytes] = deque(maxlen=1)
        self._writing_since: float | None = None
        self._put = self._written = 0
        self._writer, self._reader = (Thread(target=job, daemon=True) for job in (self._write, self._read))
        self._writer.start()
        self._reader.start()

    @property
    def waiting(self) -> int:
        """The number of arrays that the program has yet to take."""
        return self._put - self._written

    @property
    def has_ended(self) -> bool:
        return self._program.poll() is not None

    @property
    def problem(self) -> str | None:
        if self.has_ended:
            self._reader.join(0.2)
            said = b"".join(self._last_lines).decode(errors="replace").strip()
            return f"`{self._name}` exited with status {self._program.returncode}" + (said and f": {said}")
        since = self._writing_since
        is_stuck = since is not None and time.monotonic() - since > _STALL_SECONDS
        return f"`{self._name}` has stopped reading" if is_stuck else None

    def put(self, frames: np.ndarray) -> None:
        """Takes a contiguous array that nobody changes afterwards."""
        self._put += 1
        self._queue.put(frames)

    def drain(self) -> str | None:
        """Ends the input, and waits a limited time for the program to finish. Returns what went wrong."""
        self._queue.put(None)
        deadline = time.monotonic() + _DRAIN_SECONDS
        while self._writer.is_alive() and not self.problem and time.monotonic() < deadline:
            self._writer.join(0.05)
        if self._writer.is_alive() and not self.has_ended:
            return self.problem or f"`{self._name}` was too slow to take the last frames"
        try:
            return self.problem if self._program.wait(_EXIT_SECONDS) else None
        except subprocess.TimeoutExpired:
            return f"`{self._name}` did not end with its input"

    def close(self) -> None:
        self._queue.put(None)
        with suppress(ProcessLookupError):  # A script's own children go too.
            os.killpg(self._program.pid, signal.SIGKILL)
        self._program.wait()

    def _write(self) -> None:
        with suppress(BrokenPipeError), self._input:
            while (frames := self._queue.get()) is not None:
                for frame in frames:
                    self._writing_since = time.monotonic()
                    self._input.write(frame.data)
                self._input.flush()
                self._writing_since = None
                self._written += 1

    def _read(self) -> None:
        with self._errors:
            while line := self._errors.readline(_LONGEST_LINE):
                if line.strip():
                    self._last_lines.append(line)
