"""The base of the two nodes that carry a stream between hosts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from subframes.pipeline.node import Node

if TYPE_CHECKING:
    from subframes.pipeline.worker.links import WorkerLinks


class LinkNode(Node):
    """Unlike other nodes it has a socket of its own, so it must wait for that and for its worker at once."""

    links: WorkerLinks
    claim_ahead: Callable[[], None]
    """Has `look_ahead` called for what has come since."""
