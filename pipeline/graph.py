"""A graph that has been checked and is ready to run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from subframes.pipeline.node import Context
from subframes.pipeline.streams import Spec

Policy = Literal["block", "drop_oldest"]

LIVE_CREDITS = 8
"""Slots that a live source holds in hand, so that it need not wait for the supervisor either."""
CREDITS = 2


@dataclass(frozen=True)
class Link:
    producer: str
    port: str
    consumer: str
    input: str
    size: int
    """Messages that may wait, beside the one being worked on."""
    policy: Policy


@dataclass(frozen=True)
class NodePlan:
    type: str
    """As the config names it."""
    import_path: str
    settings: dict[str, Any]
    """As the config gives them: the node's process validates them again, so that nothing is pickled."""
    context: Context
    live: bool

    @property
    def is_source(self) -> bool:
        return not self.context.inputs

    @property
    def credits(self) -> int:
        return LIVE_CREDITS if self.live else CREDITS


@dataclass(frozen=True)
class Graph:
    nodes: dict[str, NodePlan]
    """Producers come before their consumers."""
    links: list[Link]
    folder: Path

    def spec(self, link: Link) -> Spec:
        return self.nodes[link.producer].context.outputs[link.port]

    def links_from(self, name: str, port: str) -> list[Link]:
        return [link for link in self.links if (link.producer, link.port) == (name, port)]

    def holds_back(self, link: Link) -> bool:
        """Whether a full queue makes the producer wait. A live source never does."""
        return link.policy == "block" and not self.nodes[link.producer].live

    def slots(self, name: str, port: str) -> int:
        """Enough that no consumer can pin a slot which another needs."""
        links = self.links_from(name, port)
        # Queues that hold the producer back all keep its newest messages, so they share their slots.
        shared = max((link.size + 1 for link in links if self.holds_back(link)), default=0)
        own = sum(link.size + 1 for link in links if not self.holds_back(link))
        return self.nodes[name].credits + shared + own

    def shared_bytes(self) -> dict[tuple[str, str], int]:
        """The shared memory of each output."""
        return {
            (name, port): self.slots(name, port) * spec.nbytes
            for name, plan in self.nodes.items()
            for port, spec in plan.context.outputs.items()
        }
