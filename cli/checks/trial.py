"""Finds out how a graph fares: by running it for a moment, or by watching it if it already runs."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from subframes.cli.checks.settings import class_of, params_of
from subframes.imaging.files.output import nearest_existing
from subframes.nodes.catalogue import load_graph
from subframes.nodes.playback import PlaybackParams
from subframes.pipeline.graph import Graph
from subframes.pipeline.status import read_status
from subframes.pipeline.supervisor import Supervisor
from subframes.pipeline.tally import Tally

# A graph that is too slow for three results in the time given runs on, for at most this many times as long.
_LEAST_RESULTS, _MOST_EXTENSION = 3, 6


class Fared(NamedTuple):
    """Of one node. The keys are those of the status, but the counts cover only the time observed."""

    rate: float
    work_seconds: float | None
    processed: int
    dropped: int
    problem: str | None
    figures: dict[str, Any]


class _Enough(BaseException):
    """Ends the run at once, as nothing that is queued is wanted."""


def run_trial(graph: Graph, overrides: Sequence[str], seconds: float) -> dict[str, Fared]:
    """All that it records goes into temporary folders, on the same disks, and it takes no fixed port."""
    steady = [name for name in graph.nodes if follows_source(graph, name)]
    began: float | None = None

    def observe(tally: Tally) -> None:
        nonlocal began
        began = began or time.monotonic()
        counts = [tally.captured[name] + tally.processed[name] for name in steady]
        lags = max(counts) > 0 and min(counts) < _LEAST_RESULTS
        if time.monotonic() - began > seconds * (_MOST_EXTENSION if lags else 1):
            raise _Enough({name: _fared(tally, name) for name in graph.nodes})

    with ExitStack() as stack:
        trial = load_graph(graph.config, [*overrides, *_diversions(graph, stack)])
        try:
            tally = Supervisor(replace(trial, metrics=None)).run(observe)
        except _Enough as enough:
            return enough.args[0]
    # The stream has ended, and the recent rates have fallen since.
    whole = {name: _fared(tally, name) for name in graph.nodes}
    return {
        name: node._replace(rate=node.processed / max(tally.seconds, 1e-3)) for name, node in whole.items()
    }


def watch_run(run: str, seconds: float) -> dict[str, Fared]:
    before = read_status(run)["nodes"]
    time.sleep(seconds)
    nodes = read_status(run)["nodes"]
    for name, node in nodes.items():
        node |= {key: node[key] - before.get(name, node)[key] for key in ("processed", "dropped")}
    return {name: Fared(*(node[key] for key in Fared._fields)) for name, node in nodes.items()}


def seconds_each(graph: Graph, nodes: dict[str, Fared]) -> dict[str, float]:
    """The least time from one of a node's results to the next."""
    return {name: (x.work_seconds or 0) / len(graph.nodes[name].seats) for name, x in nodes.items()}


def follows_source(graph: Graph, name: str) -> bool:
    """Whether it is meant to get every measurement, unlike an observer or a node behind a trigger."""
    links = [link for link in graph.links if link.consumer == name]
    return all(
        not link.is_observed
        and not graph.nodes[link.producer].own_pace
        and follows_source(graph, link.producer)
        for link in links
    )


def _fared(tally: Tally, name: str) -> Fared:
    pace, dropped = tally.paces[name].recent(), tally.dropped[name]
    processed = tally.captured[name] - dropped if name in tally.captured else tally.processed[name]
    problem = tally.problems.get(name) or ("it crashed, and was restarted" if tally.restarts[name] else None)
    return Fared(pace["rate"], pace["work_seconds"], processed, dropped, problem, tally.figures.get(name, {}))


def _diversions(graph: Graph, stack: ExitStack) -> Iterator[str]:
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
