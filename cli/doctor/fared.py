"""How a graph's nodes fared for some seconds. Observers are left out, as nothing waits for them."""

from __future__ import annotations

from typing import Any, NamedTuple


class Fared(NamedTuple):
    """The keys are those of the status, but the counts cover only the time observed."""

    type: str
    producers: tuple[str, ...]
    rate: float
    work_seconds: float | None
    processed: int
    dropped: int = 0
    live: bool = False
    replicas: int = 1
    problem: str | None = None
    figures: dict[str, Any] = {}  # noqa: RUF012

    @property
    def seconds_each(self) -> float:
        """The least time from one of its results to the next."""
        return (self.work_seconds or 0) / self.replicas


def fed_by(nodes: dict[str, Fared], source: str, past_triggers: bool = False) -> dict[str, Fared]:
    """The source first, and then the nodes that are meant to get each of its measurements."""
    fed = {source: nodes[source]}
    for name, node in nodes.items():  # Producers come first.
        if any(x in fed and (past_triggers or fed[x].type != "trigger") for x in node.producers):
            fed[name] = node
    return fed
