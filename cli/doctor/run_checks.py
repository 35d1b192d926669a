"""Runs the checks in order, leaving out those that would disturb a recording or could only fail."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from subframes.cli.common.console import size
from subframes.cli.doctor.camera import check_source, list_cameras
from subframes.cli.doctor.disk import check_disks
from subframes.cli.doctor.finding import Finding
from subframes.cli.doctor.memory import check_memory
from subframes.cli.doctor.providers import check_providers
from subframes.cli.doctor.throughput import Nodes, judge
from subframes.cli.doctor.trial import LEFT_OUT, run_trial, watch
from subframes.errors import InputError, RunError
from subframes.nodes.loader import load_graph
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.status import find_graphs
from subframes.pipeline.streams import MAIN

_WATCH_HOSTS = "start the graph on every host, and run this again to have it watched"


def examine(
    config: Path | None, overrides: Sequence[str], host: str | None, seconds: float
) -> Iterator[Finding]:
    yield from _quietly(check_providers(), "Trying the providers; TensorRT may build an engine for minutes")
    if config is None:
        yield from _quietly(chain(list_cameras(), [check_memory(None)], check_disks(None)), "Timing the disk")
        return
    graph = load_graph(config, overrides, host)
    if runs := [status["run"] for status in find_graphs(str(config))[0] if status["host"] == graph.host]:
        if overrides:
            raise InputError(f"{config} is running; stop it to try other settings")
        yield Finding("graph", "note", "it is running, so it is only watched")
        yield from _quietly(_judged(graph, partial(watch, runs[0], seconds)), "Watching the graph")
        return
    sources = [name for name, plan in graph.nodes.items() if plan.is_source and plan.type != "receive"]
    checks = chain(
        *(check_source(graph, name) for name in sources), [check_memory(graph)], check_disks(graph)
    )
    yield from (findings := _quietly(checks, "Trying the camera and disks"))
    yield from _left_out(graph)
    if any(finding.level == "fail" and finding.topic != "mask" for finding in findings):
        yield Finding("speed", "note", "the graph is not tried until the above is put right")
    elif sources:
        yield from _quietly(_judged(graph, partial(run_trial, graph, overrides, seconds)), "Trying the graph")


def _left_out(graph: Graph) -> Iterator[Finding]:
    if graph.hosts and not graph.host:
        yield Finding("hosts", "note", "the whole graph is tried on this machine; `--host` picks one part")
    for name, plan in graph.nodes.items():
        if plan.type == "send":
            spec = plan.context.inputs[MAIN]
            need = f", and needs {size(spec.nbytes * spec.parts * spec.rate)}/s" if spec.rate else ""
            yield Finding("hosts", "note", f"`{name}` is left out of the trial{need}", [_WATCH_HOSTS])
        elif plan.type == "receive":
            yield Finding("hosts", "note", f"the nodes behind `{name}` cannot be tried alone", [_WATCH_HOSTS])
        elif plan.type in LEFT_OUT:
            yield Finding("graph", "note", f"`{name}` is left out of the trial, as it feeds other programs")


def _judged(graph: Graph, observe: Callable[[], Nodes]) -> Iterator[Finding]:
    try:
        yield from judge(graph, observe())
    except (InputError, RunError) as error:
        yield Finding("graph", "fail", str(error))


def _quietly(check: Iterable[Finding], activity: str) -> list[Finding]:
    """A spinner stands in for the logs of solvers and workers, which would bury the findings."""
    sys.stderr.flush()
    with os.fdopen(os.dup(2), "w") as terminal, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            spinner, console = Spinner("dots", activity), Console(file=terminal)
            with Live(spinner, console=console, transient=True, redirect_stdout=False, redirect_stderr=False):
                return list(check)
        finally:
            sys.stderr.flush()
            os.dup2(terminal.fileno(), 2)
