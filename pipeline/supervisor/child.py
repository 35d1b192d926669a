"""Starts and watches a fresh Python process: a worker, or the one that plans a graph."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# The search path is the supervisor's own, so that a file in the working folder shadows nothing.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[4:]; from subframes.pipeline.worker.bootstrap import main; "
    "main(sys.argv[2], *map(int, sys.argv[3].split()))"
)
_KILL_SECONDS = 3.0


class ChildProcess:
    def __init__(
        self,
        label: str,
        function: str,
        descriptors: Sequence[int],
        oom_score: int,
        environment: Mapping[str, str] = {},
    ) -> None:
        """It calls `module:function` with the descriptors. A high `oom_score` makes it the first to go."""
        numbers = " ".join(map(str, [os.getpid(), oom_score, *descriptors]))
        self._oom_kills = _oom_kills()
        self._process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, label, function, numbers, *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            env={name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
            | {**environment},
            # This puts it out of reach of the terminal's Ctrl-C. A new session might void its niceness.
            preexec_fn=os.setpgrp,
        )
        self.pid = self._process.pid

    @property
    def is_gone(self) -> bool:
        return self._process.poll() is not None

    def cause_of_death(self) -> str:
        """Says how it ended, once it is gone."""
        status = self._process.returncode
        if status >= 0:
            return f"exited with status {status}"
        if status == -signal.SIGKILL and _oom_kills() > self._oom_kills:
            return "was killed by signal 9, as the machine ran out of memory"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def cpu_ticks(self) -> int:
        return sum(map(int, self._stat()[11:13]))

    def is_computing(self) -> bool:
        """Whether its main thread runs or waits for a core, rather than for a disk, a lock or a signal."""
        return not self.is_gone and self._stat()[0] == b"R"

    def wait(self) -> None:
        self._process.wait()

    def kill(self) -> None:
        self._process.kill()

    def end_by(self, deadline: float) -> None:
        """Waits for it to exit, and at the deadline kills it."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(0, deadline - time.monotonic()))
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):  # It cannot die while a stalled disk holds it.
            self._process.wait(_KILL_SECONDS)

    def _stat(self) -> list[bytes]:
        return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()


def _oom_kills() -> int:
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0
