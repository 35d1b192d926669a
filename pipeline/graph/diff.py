"""What differs between a running graph and a new one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from subframes.pipeline.graph.model import Graph, Link, NodePlan
from subframes.pipeline.streams import Spec


class GraphDiff:
    """A link is kept, with the messages in it, only if they mean the same in both graphs."""

    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.new = old, new
        both = [(name, plan, new.nodes[name]) for name, plan in old.nodes.items() if name in new.nodes]
        self.kept_outputs = {
            (name, port)
            for name, before, after in both
            for port, spec in before.context.outputs.items()
            if _equal(spec, after.context.outputs.get(port)) and before.context.run == after.context.run
        }
        ends = {_ends(link) for link in old.links}
        self.kept_links = {
            (link.consumer, link.input)
            for link in new.links
            if _ends(link) in ends and (link.producer, link.port) in self.kept_outputs
        }
        same = {
            name
            for name, before, after in both
            if _equal(_fingerprint(before), _fingerprint(after))
            and all((name, input_name) in self.kept_links for input_name in after.context.inputs)
        }
        self.to_stop = [name for name in old.nodes if name not in same]
        self.to_start = [name for name in new.nodes if name not in same]


def _ends(link: Link) -> tuple[object, ...]:
    return link.producer, link.port, link.consumer, link.input, link.is_observed


def _fingerprint(plan: NodePlan) -> list[Any]:
    """A queue is no part of it, because a running node takes on a new size or policy."""
    context, outputs = plan.context, plan.context.outputs
    if plan.live and not plan.depends_on_meta:
        outputs = {port: spec.replace(meta={}) for port, spec in outputs.items()}
    facts = [context.inputs, outputs, context.planned, context.run, context.behind_live_source]
    return [plan.import_path, plan.code_digest, plan.settings, plan.replicas, plan.gpus, *facts]


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        is_real = all(isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in (first, second))
        return first is second or np.array_equal(first, second, equal_nan=is_real)
    if isinstance(first, Spec):
        return first == second and _equal(first.meta, second.meta)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return set(first) == set(second) and all(_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):  # JSON turns one into the other.
        return len(first) == len(second) and all(map(_equal, first, second))
    return bool(first == second)
