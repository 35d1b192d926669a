"""Says whether a graph keeps up with its camera."""

from __future__ import annotations

from collections.abc import Iterator

from subframes.cli.common.console import duration, figure
from subframes.cli.doctor.advice import hints_for
from subframes.cli.doctor.fared import Fared, fed_by
from subframes.cli.doctor.finding import Finding
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.streams import MAIN, Spec

# A long queue drops nothing for a while. So a node also fails if it is this much slower, and this far behind.
_LAGGING, _BEHIND = 0.93, 3
_FEW_DROPS = 0.02
_TIGHT_LOAD = 0.85
_LITTLE_DISK_SECONDS = 3600
_LOST_ON_THE_WAY = (
    "they are lost before any work on them: check the cable or network, or lower the rate or size"
)


def judge(graph: Graph, nodes: dict[str, Fared]) -> Iterator[Finding]:
    """`graph` lacks the nodes behind a stream from another host."""
    yield from (Finding("graph", "fail", f"`{name}`: {x.problem}") for name, x in nodes.items() if x.problem)
    for source in (name for name, node in nodes.items() if not node.producers):
        steady = fed_by(nodes, source)
        is_planned = source in graph.nodes and nodes[source].type != "receive"
        spec = graph.nodes[source].context.outputs[MAIN] if is_planned else None
        if not any(node.problem and not node.rate for node in steady.values()):
            yield from (_judge_live if nodes[source].live else _judge_file)(graph, spec, steady)
        if later := [f"`{name}`" for name in fed_by(nodes, source, past_triggers=True) if name not in steady]:
            yield Finding(
                "speed", "note", f"behind a trigger, and so free to take their time: {', '.join(later)}"
            )
    # Each recorder sees the whole disk fill, even where another's retention will put an end to that.
    left = [x.figures.get("disk_seconds_left", 0) for x in nodes.values() if "disk_free_bytes" in x.figures]
    if left and all(left) and any(node.live for node in nodes.values()):
        text, is_soon = f"at this rate it is full in {duration(min(left))}", min(left) < _LITTLE_DISK_SECONDS
        hints = ["set `min_free`, `max_size` or `max_age` on the recorders, to delete their oldest segments"]
        yield Finding("disk", "warn" if is_soon else "note", text, hints)


def _judge_live(graph: Graph, spec: Spec | None, nodes: dict[str, Fared]) -> Iterator[Finding]:
    name, source = next(iter(nodes.items()))
    if not source.rate:
        yield Finding("speed", "warn", f"`{name}` gave no measurement, so nothing could be timed")
        return
    given = source.rate * (1 + source.dropped / max(source.processed, 1))
    if spec and spec.rate and abs(given / spec.rate - 1) > 0.1:
        text = f"`{name}` gave {figure(given)} measurements/s, but the camera's `fps` is {spec.rate:g}"
        yield Finding("speed", "warn", text, ["set the camera to that rate, or correct `fps`"])
    reached, slowest = min(node.rate for node in nodes.values()), _slowest(nodes)
    drops = "".join(
        f", with {node.dropped} dropped at `{key}`" for key, node in nodes.items() if node.dropped
    )
    lags = any(
        x.rate < _LAGGING * given and source.processed - x.processed >= _BEHIND for x in nodes.values()
    )
    loses_raw = source.dropped or any(node.dropped for node in nodes.values() if node.type == "record.raw")
    if lags or loses_raw or sum(node.dropped for node in nodes.values()) > _FEW_DROPS * source.processed:
        text = (
            f"this machine does not keep up: {figure(reached)} of {figure(given)} measurements/s get through"
        )
        if source.dropped and not lags:
            yield Finding("speed", "fail", text + drops, [_LOST_ON_THE_WAY])
        else:
            hints = hints_for(graph, nodes, slowest, reached, given)
            yield Finding("speed", "fail", f"{text}{drops}; `{slowest}` is the slowest", hints)
        return
    text = f"this machine keeps up with {figure(given)} measurements/s"
    if load := min(1, nodes[slowest].seconds_each * nodes[slowest].rate):
        text += f"; `{slowest}` works {load:.0%} of the time"
    if drops or load > _TIGHT_LOAD:
        yield Finding("speed", "warn", f"{text}. That is only just{drops}")
    else:
        yield Finding("speed", "ok", text)


def _judge_file(graph: Graph, spec: Spec | None, nodes: dict[str, Fared]) -> Iterator[Finding]:
    if not (reached := min(node.rate for node in nodes.values())):
        yield Finding("speed", "note", "too few measurements came through to time the graph")
        return
    length, fps = (spec.length, spec.rate) if spec else (None, None)
    text = f"{figure(reached)} measurements/s get through"
    text += f", so all {length} take {duration(length / reached)}" if length else ""
    if not fps or reached >= fps:
        yield Finding("speed", "ok", text + (f"; that keeps up with {fps:g} fps" if fps else ""))
        return
    text += f". A file waits, but a live camera at {fps:g} fps would not; `{_slowest(nodes)}` is the slowest"
    yield Finding("speed", "warn", text, hints_for(graph, nodes, _slowest(nodes), reached, fps))


def _slowest(nodes: dict[str, Fared]) -> str:
    return max(nodes, key=lambda name: nodes[name].seconds_each)
