"""`subframes run` as a child process, whose log is read and whose failure becomes an exception."""

from __future__ import annotations

import json
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from threading import Event, Thread
from typing import Any

from subframes.errors import InputError, RunError
from subframes.logs import log

# The child takes this program's search path, so that it finds the same node classes.
_PROGRAM = (
    "import json, signal, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "from subframes.process import die_with_parent; die_with_parent(signal.SIGTERM); "
    "from subframes.cli.main import main; main()"
)
_ERROR_PREFIX = "error: "
_KEPT_LINES = 40
_BAD_INPUT = 2
_STOPPED_EARLY = (130, 143)


class GraphProcess:
    """A process of its own keeps the graph clear of the caller's signals, event loop and interpreter lock."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.run: str | None = None
        """The run's name, once capture has begun."""
        self.summary: dict[str, Any] = {}
        self.has_started, self.has_ended = Event(), Event()
        self._plain_lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._is_launched, self._is_stopped = Event(), False
        self._process: subprocess.Popen[str] | None = None
        command = [sys.executable, "-c", _PROGRAM, json.dumps(list(map(str, sys.path))), "run", *arguments]
        # Linux ties the child to the thread that starts it, so that thread must last as long as the child.
        Thread(target=self._launch_and_read, args=(command,), name="subframes", daemon=True).start()
        self._is_launched.wait()

    def stop(self) -> None:
        """Asks the graph to drain and end. Asked twice, it gives up draining."""
        self._is_stopped = True
        if self._process:
            self._process.terminate()

    def check(self) -> None:
        """Raises the error with which the graph has ended, if it has failed."""
        if not self.has_ended.is_set():
            return
        status = self._process.returncode if self._process else 1
        if status == 0 or (self._is_stopped and (status in _STOPPED_EARLY or not self.run)):
            return
        before, found, message = "".join(self._plain_lines).rpartition(_ERROR_PREFIX)
        message = message if found else f"the graph ended with status {status}\n{before}{message}"
        raise (InputError if status == _BAD_INPUT else RunError)(message.strip())

    def _launch_and_read(self, command: list[str]) -> None:
        try:
            with subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                # An interrupt in a terminal or a notebook goes to the whole process group.
                start_new_session=True,
            ) as self._process:
                self._is_launched.set()
                for line in self._process.stderr or ():
                    self._take(line)
        except (OSError, ValueError) as error:
            self._plain_lines.append(f"{_ERROR_PREFIX}cannot start the graph: {error}")
        finally:
            for event in (self.has_ended, self.has_started, self._is_launched):
                event.set()

    def _take(self, line: str) -> None:
        try:
            fields = json.loads(line)
            event, level = fields.pop("event"), fields.pop("level")
        except (ValueError, KeyError, TypeError, AttributeError):
            self._plain_lines.append(line)
            return
        fields.pop("timestamp", None)
        getattr(log, level, log.info)(event, **fields)
        if event == "running":
            self.run = fields["run"]
            self.has_started.set()
        elif event == "finished":
            self.summary = fields
