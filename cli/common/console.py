"""Console output. Results go to standard output; progress and messages go to standard error."""

from __future__ import annotations

import re

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

# File and node names are text, never markup.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def progress_bars() -> Progress:
    """Returns progress bars, which show only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=messages,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not messages.is_terminal,
    )


results = Console(markup=False, highlight=False, emoji=False)
if not results.is_terminal:  # So that a line can be searched for.
    results.width = 1000


def plain(text: str, style: str = "") -> Text:
    """Blanks control characters, so that a name or a message cannot change the terminal."""
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text), style)


# Each unit, with the least amount that is written in it.
_TIMES = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 0))
_SIZES = (("TB", 1e12, 1), ("GB", 1e9, 1), ("MB", 1e6, 1), ("kB", 1e3, 0))


def figure(value: float) -> str:
    return f"{value:.1f}" if value < 99.95 else f"{value:.0f}"


def duration(seconds: float) -> str:
    return _scaled(seconds, _TIMES)


def size(count: float) -> str:
    return _scaled(count, _SIZES)


def _scaled(value: float, units: tuple[tuple[str, float, int], ...]) -> str:
    name, unit, _ = next((x for x in units if value >= x[1] * x[2]), units[-1])
    return f"{value / unit:.{1 if value < 9.95 * unit else 0}f} {name}"
