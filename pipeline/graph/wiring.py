"""Which node of a config feeds which. It loads no node, so it also serves for those of another host."""

from __future__ import annotations

import re
from graphlib import CycleError, TopologicalSorter

from subframes.errors import suggestion
from subframes.pipeline.streams import MAIN
from subframes.yaml_document import Document

MAX_NODES = 64

Wiring = dict[str, list[tuple[str, str]]]
"""The node and output behind each of a node's inputs. Producers come before their consumers."""


def read_wiring(document: Document) -> Wiring:
    section = document.content.get("nodes")
    if not isinstance(section, dict) or not section:
        raise document.error(
            ("nodes",), "should map names to nodes, as in `capture: {type: capture.simulate}`"
        )
    if len(section) > MAX_NODES:
        raise document.error(("nodes",), f"has {len(section)} nodes; the limit is {MAX_NODES}")
    wiring = {name: _read_references(document, name) for name in section}
    producers = {name: [producer for producer, _ in references] for name, references in wiring.items()}
    try:
        return {name: wiring[name] for name in TopologicalSorter(producers).static_order()}
    except CycleError as error:
        cycle = error.args[1]
        message = f"makes a cycle, {' -> '.join(cycle)}; give one of these a source's data as its input"
        raise document.error(("nodes", cycle[0], "input"), message) from error


def split_reference(reference: object) -> tuple[str, str]:
    producer, _, port = str(reference).partition(".")
    return producer, port or MAIN


def _read_references(document: Document, name: str) -> list[tuple[str, str]]:
    keys, nodes = ("nodes", name), document.content["nodes"]
    if not re.fullmatch(r"\w[\w -]{0,63}", name):
        raise document.error(keys, "a node's name is up to 64 letters, digits, spaces, `_` and `-`")
    if not isinstance(nodes[name], dict) or not isinstance(nodes[name].get("type"), str):
        raise document.error(keys, "needs a `type:`, as in `{type: reconstruct, input: capture}`")
    given = nodes[name].get("input")
    if given is None or isinstance(given, list):  # The node's class knows what it should be.
        return []
    references = [split_reference(x) for x in (given.values() if isinstance(given, dict) else [given])]
    for producer, _ in references:
        if producer not in nodes:
            hint = suggestion(producer, (other for other in nodes if other != name))
            raise document.error((*keys, "input"), f"there is no node `{producer}`; {hint}")
    return references
