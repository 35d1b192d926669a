"""Finds out how a graph fares: by running it for a moment, or by watching it if it already runs."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from subframes.cli.doctor.fared import Fared, fed_by
from subframes.cli.doctor.settings import class_of, params_of
from subframes.imaging.files.atomic import nearest_existing
from subframes.nodes.capture.playback import PlaybackParams
from subframes.nodes.loader import load_graph
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.monitoring.stats import RunStats
from subframes.pipeline.status import read_status
from subframes.pipeline.supervisor.loop import Supervisor

# A graph that is too slow for three results in the time given runs on, for at most this many times as long.
_LEAST_RESULTS, _MOST_EXTENSION = 3, 6


class _TrialDone(BaseException):
    """Ends the run at once, as nothing that is queued is wanted."""


def run_trial(graph: Graph, overrides: Sequence[str], seconds: float) -> dict[str, Fared]:
    """It records into temporary folders on the same disks, takes no fixed port, and calls no other host."""
    began: float | None = None

    def observe(stats: RunStats) -> None:
        nonlocal began
        began = began or time.monotonic()
        if (elapsed := time.monotonic() - began) > seconds:
            nodes = _fared(trial, stats)
            sources = [name for name, node in nodes.items() if node.processed and not node.producers]
            counts = [node.processed for name in sources for node in fed_by(nodes, name).values()]
            if min(counts, default=_LEAST_RESULTS) >= _LEAST_RESULTS or elapsed > seconds * _MOST_EXTENSION:
                raise _TrialDone(nodes)

    with ExitStack() as stack:
        trial = _on_its_own(
            load_graph(graph.config, [*overrides, *_temporary_outputs(graph, stack)], graph.host)
        )
        try:
            stats = Supervisor(trial).run(observe)
        except _TrialDone as enough:
            return enough.args[0]
    # The stream has ended, and the recent rates have fallen since.
    return {
        name: x._replace(rate=x.processed / max(stats.seconds, 1e-3))
        for name, x in _fared(trial, stats).items()
    }


def watch_run(run: str, seconds: float) -> dict[str, Fared]:
    before = read_status(run)["nodes"]
    time.sleep(seconds)
    status, fared = read_status(run), {}
    for name, node in status["nodes"].items():
        links = [link for link in status["links"] if link["consumer"] == name]
        if not any(link["policy"] == "on_request" for link in links):
            node |= {key: node[key] - before.get(name, node)[key] for key in ("processed", "dropped")}
            node |= {
                "producers": tuple(link["producer"] for link in links),
                "replicas": len(node["replicas"]),
            }
            fared[name] = Fared(*(node[key] for key in Fared._fields))
    return fared


def _fared(graph: Graph, stats: RunStats) -> dict[str, Fared]:
    return {
        name: Fared(
            plan.type,
            tuple(link.producer for link in graph.links if link.consumer == name),
            rate=(pace := stats.paces[name].recent())["rate"],
            work_seconds=pace["work_seconds"],
            processed=stats.captured[name] - stats.dropped[name] if plan.is_source else stats.processed[name],
            dropped=stats.dropped[name],
            live=plan.live,
            replicas=plan.replicas,
            problem=stats.problems.get(name)
            or ("it crashed, and was restarted" if stats.restarts[name] else None),
            figures=stats.figures.get(name, {}),
        )
        for name, plan in graph.nodes.items()
        if not plan.observes
    }


def _on_its_own(graph: Graph) -> Graph:
    """Another host would record the trial as if it were real."""
    nodes = {name: plan for name, plan in graph.nodes.items() if plan.type not in ("send", "receive")}
    links = [link for link in graph.links if link.consumer in nodes]
    return replace(graph, nodes=nodes, links=links, metrics=None, unplanned={})


def _temporary_outputs(graph: Graph, stack: ExitStack) -> Iterator[str]:
    for name, plan in graph.nodes.items():
        params = params_of(graph, name)
        for key in class_of(graph, name).writes:
            if path := getattr(params, key):
                disk = nearest_existing(path if key == "directory" else path.parent)
                folder = stack.enter_context(
                    tempfile.TemporaryDirectory(prefix=".subframes-doctor-", dir=disk)
                )
                yield f"nodes.{name}.{key}={json.dumps(str(Path(folder, path.name)), ensure_ascii=False)}"
        if isinstance(params, PlaybackParams):  # Or a short file would end before it could be timed.
            yield f"nodes.{name}.loop=true"
        if plan.type == "preview":
            yield f"nodes.{name}.port=0"
