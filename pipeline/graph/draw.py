"""Draws a graph as text, Mermaid or Graphviz DOT."""

from __future__ import annotations

from collections.abc import Iterator

from subframes.pipeline.graph.model import Graph, Link
from subframes.pipeline.streams import MAIN


def as_text(graph: Graph) -> str:
    def below(name: str, indent: str, drawn: set[str]) -> Iterator[str]:
        links = [link for link in graph.links if link.producer == name]
        for link in links:
            branch, stem = ("└─ ", "   ") if link is links[-1] else ("├─ ", "│  ")
            yield f"{indent}{branch}{_node_label(graph, link.consumer)}  <- {_link_label(graph, link)}"
            if link.consumer not in drawn:
                drawn.add(link.consumer)
                yield from below(link.consumer, indent + stem, drawn)

    drawn: set[str] = set()
    sources = [name for name, plan in graph.nodes.items() if plan.is_source]
    lines = [line for name in sources for line in (_node_label(graph, name), *below(name, "", drawn))]
    later = [f"Once their stream comes: {', '.join(graph.unplanned)}"] if graph.unplanned else []
    return "\n".join(lines + later)


def as_mermaid(graph: Graph) -> str:
    nodes, links = _numbered(graph)
    lines = [f'  n{number}["{label}"]' for number, label in nodes]
    return "\n".join(["flowchart TD", *lines, *(f'  n{a} -->|"{label}"| n{b}' for a, b, label in links)])


def as_dot(graph: Graph) -> str:
    nodes, links = _numbered(graph)
    lines = [f'  n{number} [shape=box, label="{label}"];' for number, label in nodes]
    return "\n".join(
        ["digraph {", *lines, *(f'  n{a} -> n{b} [label="{label}"];' for a, b, label in links), "}"]
    )


def _numbered(graph: Graph) -> tuple[list[tuple[int, str]], list[tuple[int, int, str]]]:
    """Numbers stand in for names, and labels lose what either language would read as syntax."""
    numbers = {name: number for number, name in enumerate(graph.nodes)}
    inert = str.maketrans(dict.fromkeys('"\\<>&#`|\n', "_"))
    return (
        [(number, _node_label(graph, name).translate(inert)) for name, number in numbers.items()],
        [
            (numbers[x.producer], numbers[x.consumer], _link_label(graph, x).translate(inert))
            for x in graph.links
        ],
    )


def _node_label(graph: Graph, name: str) -> str:
    plan = graph.nodes[name]
    facts = [
        plan.type,
        plan.live and bool(plan.context.outputs) and "live",
        plan.replicas > 1 and f"{plan.replicas} replicas",
    ]
    if graph.hosts and not graph.host:
        facts.append(f"on {graph.hosts.places[name]}")
    return f"{name} ({', '.join(fact for fact in facts if fact)})"


def _link_label(graph: Graph, link: Link) -> str:
    port = "" if link.port == MAIN else f"{link.port}: "
    return f"{port}{graph.spec(link)}, queue {link.size} {link.policy}"
