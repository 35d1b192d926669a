"""Logs go to standard error once `show_logs` is called: readable on a terminal, else a JSON object a line."""

from __future__ import annotations

import atexit
import json
import os
import sys
from collections import deque
from contextlib import suppress
from functools import cache
from threading import Condition, Thread
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger, Processor

_IS_TERMINAL = os.isatty(2)
_CLEAR_LINE = "\r\x1b[K"  # This removes a progress bar that another process draws.
_MOST_WAITING_LINES = 2000
_WRITE_SECONDS = 0.02


class _BackgroundWriter:
    """Writes from a thread, so that a log which nobody reads holds up no work."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque()
        self._changed = Condition()
        self._lost = 0
        Thread(target=self._write_all, name="log", daemon=True).start()

    def write(self, text: str) -> None:
        with self._changed:
            if len(self._lines) >= _MOST_WAITING_LINES:
                self._lost += 1
                return
            self._lines.append(text)
            self._changed.notify_all()
            if len(self._lines) == 1:  # While the log keeps up, a crash does not take the last line with it.
                self.flush(_WRITE_SECONDS)

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._lines, seconds)

    def _write_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
            # A blocked write through `sys.stderr` would hold its lock, which Python needs in order to exit.
            with suppress(OSError), open(2, "wb", closefd=False) as stream:
                stream.write(self._lines[0].encode(errors="backslashreplace"))
            with self._changed:
                self._lines.popleft()
                if self._lost and not self._lines:
                    loss = {"event": "log lines lost", "count": self._lost, "level": "warning"}
                    self._lines.append(json.dumps(loss) + "\n")
                    self._lost = 0
                self._changed.notify_all()


class _StandardError:
    """Looks the stream up for each line, because a progress bar replaces it while it shows."""

    is_shown = False
    background: _BackgroundWriter | None = None

    def write(self, text: str) -> None:
        if self.background:
            self.background.write(_CLEAR_LINE * _IS_TERMINAL + text)
            return
        with suppress(OSError):  # A closed terminal or a full disk must not stop the work.
            sys.stderr.write(_CLEAR_LINE * (_IS_TERMINAL and sys.stderr is sys.__stderr__) + text)
            sys.stderr.flush()

    def flush(self) -> None:
        pass


_STREAM = _StandardError()
_LABELS: dict[str, str] = {}


def show_logs(shown: bool = True) -> None:
    """Sends the log of `subframes` to standard error. Until this is called, it logs nothing."""
    _STREAM.is_shown = shown


def show_logs_without_blocking(exit_seconds: float) -> None:
    """Like `show_logs`, but lines wait in memory while the log is not read, and `exit_seconds` at exit."""
    show_logs()
    if not _STREAM.background:
        _STREAM.background = _BackgroundWriter()
        atexit.register(flush_logs, exit_seconds)


def flush_logs(seconds: float) -> None:
    """Waits at most that long for the lines that have not been written yet."""
    if _STREAM.background:
        _STREAM.background.flush(seconds)


def label_logs(**labels: str) -> None:
    """Adds these keys to every line that this process logs, from any thread."""
    _LABELS.update(labels)


@cache
def _logger() -> FilteringBoundLogger:
    """A logger of our own, so that a program that imports subframes keeps its structlog configuration."""
    import structlog

    renderers: list[Processor]
    if _IS_TERMINAL:
        renderers = [
            structlog.processors.TimeStamper(fmt="%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, sort_keys=False),
        ]
    else:
        renderers = [
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(default=str),
        ]
    return structlog.wrap_logger(
        structlog.WriteLogger(_STREAM),  # type: ignore[arg-type]
        processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger("info"),
    )


class _LazyLog:
    """Loads structlog for the first line, as it costs a quarter of a worker's start and many never log."""

    def __getattr__(self, method: str) -> Any:
        if not _STREAM.is_shown:
            return lambda *arguments, **values: None
        return getattr(_logger().bind(**_LABELS), method)


log = cast("FilteringBoundLogger", _LazyLog())
