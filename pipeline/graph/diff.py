"""What it takes to get from a running graph to a new one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from subframes.pipeline.graph.model import Graph, Link
from subframes.pipeline.routing.router import is_carried_over
from subframes.pipeline.streams import Spec


class GraphDiff:
    """The nodes that differ retire one by one, and then their successors start together."""

    def __init__(self, old: Graph, new: Graph, undone_for: str | None = None) -> None:
        self.old, self.new, self.undone_for = old, new, undone_for
        same = {
            name
            for name in old.nodes
            if name in new.nodes and _equal(_fingerprint(old, name), _fingerprint(new, name))
        }
        self.to_stop = [name for name in old.nodes if name not in same]
        self.to_start = [name for name in new.nodes if name not in same]
        self.kept_outputs = {
            (name, port)
            for name in set(old.nodes) & set(new.nodes)
            for port, spec in old.nodes[name].context.outputs.items()
            if _equal(spec, new.nodes[name].context.outputs.get(port))
        }
        # Producers go first, so that their queues drain. The master copy goes last, so that it pauses least.
        self.to_retire = sorted(self.to_stop, key=lambda name: old.nodes[name].is_raw_recorder)
        self.retiring: str | None = None
        self.is_applied = False

    def keeps_waiting_messages(self, link: Link) -> bool:
        return link.producer not in self.to_stop and is_carried_over(link, self.new, self.kept_outputs)


def _fingerprint(graph: Graph, name: str) -> list[Any]:
    plan, context = graph.nodes[name], graph.nodes[name].context
    # A queue belongs to the router, so changing one replaces no node.
    links = {link.input: (link.producer, link.port) for link in graph.links if link.consumer == name}
    facts = [context.inputs, context.outputs, context.planned, context.run, context.behind_live_source]
    return [plan.import_path, plan.settings, plan.replicas, plan.gpus, links, *facts]


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second)
    if isinstance(first, Spec):
        return first == second and _equal(first.meta, second.meta)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return set(first) == set(second) and all(_equal(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_equal, first, second))
    return bool(first == second)
