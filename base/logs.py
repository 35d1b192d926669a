"""Logs go to standard error: readable on a terminal, one JSON object a line otherwise."""

from __future__ import annotations

import sys
from contextlib import suppress

import structlog
from structlog.typing import Processor

_IS_TERMINAL = sys.stderr.isatty()
_CLEAR_LINE = "\r\x1b[K"  # Of a progress bar that another process draws.


class _StandardError:
    """Looks the stream up for each line, because a progress bar replaces it while it shows."""

    def write(self, text: str) -> None:
        with suppress(OSError):  # A closed terminal or a full disk must not stop a recording.
            sys.stderr.write(_CLEAR_LINE + text if sys.stderr is sys.__stderr__ and _IS_TERMINAL else text)

    def flush(self) -> None:
        with suppress(OSError):
            sys.stderr.flush()


def _renderers() -> list[Processor]:
    if _IS_TERMINAL:
        return [
            structlog.processors.TimeStamper(fmt="%H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, sort_keys=False),
        ]
    return [
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(default=str),
    ]


# A logger of our own, so that a program that imports subframes keeps its structlog configuration.
log: structlog.typing.FilteringBoundLogger = structlog.wrap_logger(
    structlog.WriteLogger(_StandardError()),  # type: ignore[arg-type]
    processors=[structlog.contextvars.merge_contextvars, structlog.processors.add_log_level, *_renderers()],
    wrapper_class=structlog.make_filtering_bound_logger("info"),
)
