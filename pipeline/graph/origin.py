"""What a graph is planned from, so that it can be planned again in another process."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Origin:
    planner: str
    """The `module:function` that takes this, the offers of other hosts and the graph before."""
    path: str
    overrides: tuple[str, ...] = ()
    host: str | None = None
    to_run: bool = False
    folder: str | None = None
    text: str | None = None
    """The config as it was read, one character for each byte. If None, the file is read."""
