"""Says whether a graph keeps up with its camera."""

from __future__ import annotations

from collections.abc import Iterator

from subframes.cli.amounts import duration, figure
from subframes.cli.checks.advice import cures_for
from subframes.cli.checks.finding import Finding
from subframes.cli.checks.trial import Fared, follows_source, seconds_each
from subframes.pipeline.graph import Graph
from subframes.pipeline.streams import MAIN

# A long queue drops nothing for a while. So a node also fails if it is this much slower, and this far behind.
_LAGGING, _BEHIND = 0.93, 3
_FEW_DROPS = 0.02
_TIGHT_LOAD = 0.85
_LITTLE_DISK_SECONDS = 3600


def judge(graph: Graph, fared: dict[str, Fared]) -> Iterator[Finding]:
    for name, node in fared.items():
        if node.problem:
            yield Finding("graph", "fail", f"`{name}`: {node.problem}")
    for source in (name for name, plan in graph.nodes.items() if plan.is_source):
        fed = [name for name in _downstream(graph, source) if name in fared]
        steady = {name: fared[name] for name in fed if follows_source(graph, name)}
        if not any(node.problem and not node.rate for node in steady.values()):
            yield from (_judge_live if graph.nodes[source].live else _judge_file)(graph, source, steady)
        if later := [f"`{name}`" for name in fed if name not in steady and not graph.nodes[name].observes]:
            yield Finding(
                "speed", "note", f"behind a trigger, and so free to take their time: {', '.join(later)}"
            )
    # Each recorder sees the whole disk fill, even where another's retention will put an end to that.
    left = [x.figures.get("disk_seconds_left", 0) for x in fared.values() if "disk_free_bytes" in x.figures]
    if left and all(left) and any(plan.live for plan in graph.nodes.values()):
        cures = ["set `min_free`, `max_size` or `max_age` on the recorders, to delete their oldest segments"]
        is_soon = min(left) < _LITTLE_DISK_SECONDS
        yield Finding(
            "disk", "warn" if is_soon else "note", f"at this rate it is full in {duration(min(left))}", cures
        )


def _judge_live(graph: Graph, source: str, nodes: dict[str, Fared]) -> Iterator[Finding]:
    stated, given = graph.nodes[source].context.outputs[MAIN].rate, nodes[source].rate
    if not given:
        yield Finding("speed", "warn", f"`{source}` gave no measurement, so nothing could be timed")
        return
    if stated and abs(given / stated - 1) > 0.1 and not nodes[source].dropped:
        text = f"`{source}` gave {figure(given)} measurements/s, but the camera's `fps` is {stated:g}"
        yield Finding("speed", "warn", text, ["set the camera to that rate, or correct `fps`"])
    reached, (busiest, load) = min(node.rate for node in nodes.values()), _busiest(graph, nodes)
    drops = ", ".join(f"{node.dropped} dropped at `{name}`" for name, node in nodes.items() if node.dropped)
    count = nodes[source].processed
    lags = any(x.rate < _LAGGING * given and count - x.processed >= _BEHIND for x in nodes.values())
    loses_raw = any(
        x.dropped for name, x in nodes.items() if name == source or graph.nodes[name].keeps_master_copy
    )
    if lags or loses_raw or sum(node.dropped for node in nodes.values()) > _FEW_DROPS * count:
        text = (
            f"this machine does not keep up: {figure(reached)} of {figure(given)} measurements/s get through"
        )
        text += f"{f', with {drops}' * bool(drops)}; `{busiest}` is the slowest"
        yield Finding("speed", "fail", text, cures_for(graph, nodes, busiest, min(reached, given), given))
        return
    text = f"this machine keeps up with {figure(given)} measurements/s"
    text += f"; `{busiest}` works {load:.0%} of the time" if load else ""
    if drops or load > _TIGHT_LOAD:
        yield Finding("speed", "warn", f"{text}. That is only just{f', with {drops}' * bool(drops)}")
    else:
        yield Finding("speed", "ok", text)


def _judge_file(graph: Graph, source: str, nodes: dict[str, Fared]) -> Iterator[Finding]:
    spec = graph.nodes[source].context.outputs[MAIN]
    if not (reached := min(node.rate for node in nodes.values())):
        yield Finding("speed", "note", "too few measurements came through to time the graph")
        return
    text = f"{figure(reached)} measurements/s get through"
    text += f", so all {spec.length} take {duration(spec.length / reached)}" if spec.length else ""
    if not spec.rate or reached >= spec.rate:
        yield Finding("speed", "ok", text + (f"; that keeps up with {spec.rate:g} fps" if spec.rate else ""))
        return
    busiest = _busiest(graph, nodes)[0]
    text += f". A file waits, but a live camera at {spec.rate:g} fps would not; `{busiest}` is the slowest"
    yield Finding("speed", "warn", text, cures_for(graph, nodes, busiest, reached, spec.rate))


def _busiest(graph: Graph, nodes: dict[str, Fared]) -> tuple[str, float]:
    """The node that needs the longest for a measurement, and the share of its time that it works."""
    each = seconds_each(graph, nodes)
    name = max(each, key=each.__getitem__)
    return name, min(1, each[name] * nodes[name].rate)


def _downstream(graph: Graph, source: str) -> list[str]:
    names = [source]
    for link in graph.links:  # Producers come first.
        if link.producer in names and link.consumer not in names:
            names.append(link.consumer)
    return names
