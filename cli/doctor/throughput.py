"""Says from two status snapshots whether a graph keeps up with its camera."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from subframes.cli.common.console import duration, figure
from subframes.cli.doctor.advice import hints_for
from subframes.cli.doctor.finding import Finding
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.status import Status
from subframes.pipeline.streams import MAIN, Spec

Nodes = dict[str, dict[str, Any]]
"""A snapshot's nodes, each also with its `producers`, and with counts for only the time observed."""

# A long queue drops nothing for a while. So a node also fails if it is this much slower, and this far behind.
_LAGGING, _BEHIND = 0.93, 3
_FEW_DROPS = 0.02
_TIGHT_LOAD = 0.85
_LITTLE_DISK_SECONDS = 3600
_LOST_ON_THE_WAY = (
    "they are lost before any work on them: check the cable or network, or lower the rate or size"
)


def observed(first: Status, last: Status) -> Nodes:
    """Leaves out the observers, since nothing waits for them."""
    nodes = {}
    for name, node in last["nodes"].items():
        links = [link for link in last["links"] if link["consumer"] == name]
        if not any(link["policy"] == "on_request" for link in links):
            before = first["nodes"].get(name, node)
            counts = {key: node[key] - before[key] for key in ("processed", "dropped", "restarts")}
            nodes[name] = node | counts | {"producers": [link["producer"] for link in links]}
    return nodes


def fed_by(nodes: Nodes, source: str, past_triggers: bool = False) -> Nodes:
    """Returns the source, and then the nodes that are meant to get each of its measurements."""
    fed = {source: nodes[source]}
    for name, node in nodes.items():  # Producers come first.
        if any(x in fed and (past_triggers or fed[x]["type"] != "trigger") for x in node["producers"]):
            fed[name] = node
    return fed


def judge(graph: Graph, nodes: Nodes) -> Iterator[Finding]:
    """`graph` lacks the nodes behind a stream from another host."""
    if not nodes:
        yield Finding("speed", "note", "the stream ended before the graph could be timed")
    for name, node in nodes.items():
        if problem := node["problem"] or (node["restarts"] and "it crashed, and was restarted"):
            yield Finding("graph", "fail", f"`{name}`: {problem}")
    for source in (name for name, node in nodes.items() if not node["producers"]):
        steady = fed_by(nodes, source)
        is_planned = source in graph.nodes and nodes[source]["type"] != "receive"
        spec = graph.nodes[source].context.outputs[MAIN] if is_planned else None
        if not any(node["problem"] and not node["rate"] for node in steady.values()):
            yield from (_judge_live if nodes[source]["live"] else _judge_file)(spec, steady)
        if later := [f"`{name}`" for name in fed_by(nodes, source, past_triggers=True) if name not in steady]:
            yield Finding(
                "speed", "note", f"behind a trigger, and so free to take their time: {', '.join(later)}"
            )
    # Each recorder sees the whole disk fill, even where another's retention will put an end to that.
    disks = [node["figures"] for node in nodes.values() if "disk_free_bytes" in node["figures"]]
    left = min((figures.get("disk_seconds_left", 0) for figures in disks), default=0)
    if left and any(node["live"] for node in nodes.values()):
        hints = ["set `min_free`, `max_size` or `max_age` on the recorders, to delete their oldest segments"]
        level: Any = "warn" if left < _LITTLE_DISK_SECONDS else "note"
        yield Finding("disk", level, f"at this rate it is full in {duration(left)}", hints)


def _judge_live(spec: Spec | None, nodes: Nodes) -> Iterator[Finding]:
    name, source = next(iter(nodes.items()))
    if not source["rate"]:
        yield Finding("speed", "warn", f"`{name}` gave no measurement, so nothing could be timed")
        return
    given = source["rate"] * (1 + source["dropped"] / max(source["processed"], 1))
    if spec and spec.rate and abs(given / spec.rate - 1) > 0.1:
        text = f"`{name}` gave {figure(given)} measurements/s, but the camera's `fps` is {spec.rate:g}"
        yield Finding("speed", "warn", text, ["set the camera to that rate, or correct `fps`"])
    reached, slowest = min(node["rate"] for node in nodes.values()), _slowest(nodes)
    dropped = {key: node["dropped"] for key, node in nodes.items() if node["dropped"]}
    drops = "".join(f", with {count} dropped at `{key}`" for key, count in dropped.items())
    lags = any(
        node["rate"] < _LAGGING * given and source["processed"] - node["processed"] >= _BEHIND
        for node in nodes.values()
    )
    loses_raw = any(key == name or nodes[key]["type"] == "record.raw" for key in dropped)
    if lags or loses_raw or sum(dropped.values()) > _FEW_DROPS * source["processed"]:
        text = (
            f"this machine does not keep up: {figure(reached)} of {figure(given)} measurements/s get through"
        )
        if name in dropped and not lags:
            yield Finding("speed", "fail", text + drops, [_LOST_ON_THE_WAY])
        else:
            hints = hints_for(slowest, nodes[slowest]["type"], spec, reached, given)
            yield Finding("speed", "fail", f"{text}{drops}; `{slowest}` is the slowest", hints)
        return
    text = f"this machine keeps up with {figure(given)} measurements/s"
    if load := min(1, _seconds_each(nodes[slowest]) * nodes[slowest]["rate"]):
        text += f"; `{slowest}` works {load:.0%} of the time"
    if drops or load > _TIGHT_LOAD:
        yield Finding("speed", "warn", f"{text}. That is only just{drops}")
    else:
        yield Finding("speed", "ok", text)


def _judge_file(spec: Spec | None, nodes: Nodes) -> Iterator[Finding]:
    if not (reached := min(node["rate"] for node in nodes.values())):
        yield Finding("speed", "note", "too few measurements came through to time the graph")
        return
    length, fps = (spec.length, spec.rate) if spec else (None, None)
    text, slowest = f"{figure(reached)} measurements/s get through", _slowest(nodes)
    text += f", so all {length} take {duration(length / reached)}" if length else ""
    if not fps or reached >= fps:
        yield Finding("speed", "ok", text + (f"; that keeps up with {fps:g} fps" if fps else ""))
        return
    text += f". A file waits, but a live camera at {fps:g} fps would not; `{slowest}` is the slowest"
    yield Finding("speed", "warn", text, hints_for(slowest, nodes[slowest]["type"], spec, reached, fps))


def _seconds_each(node: dict[str, Any]) -> float:
    """Returns the least time from one of a node's results to the next."""
    return (node["work_seconds"] or 0) / len(node["replicas"])


def _slowest(nodes: Nodes) -> str:
    return max(nodes, key=lambda name: _seconds_each(nodes[name]))
