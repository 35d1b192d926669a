"""Runs the checks in order, leaving out those that would disturb a recording or could only fail."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from subframes.cli.checks.camera import check_source, list_cameras
from subframes.cli.checks.disk import check_disks
from subframes.cli.checks.finding import Finding
from subframes.cli.checks.memory import check_memory
from subframes.cli.checks.providers import check_providers
from subframes.cli.checks.trial import Fared, run_trial, watch_run
from subframes.cli.checks.verdict import judge
from subframes.cli.status import find_graphs
from subframes.errors import InputError, RunError
from subframes.nodes.catalogue import load_graph
from subframes.pipeline.graph import Graph

_MOST_OTHER_CORES = 0.4


def examine(config: Path | None, overrides: Sequence[str], seconds: float) -> Iterator[Finding]:
    yield from _quietly(check_providers(), "Trying the providers; TensorRT may build an engine for minutes")
    if config is None:
        yield from _quietly(chain(list_cameras(), check_memory(None), check_disks(None)), "Timing the disk")
        return
    graph = load_graph(config, overrides)
    if running := find_graphs(str(config))[0]:
        if overrides:
            raise InputError(f"{config} is running; stop it to try other settings")
        yield Finding(
            "graph", "note", "it is running, so it is only watched, and its camera and disks left alone"
        )
        yield from _quietly(
            _judged(graph, partial(watch_run, running[0]["run"], seconds)), "Watching the graph"
        )
        return
    sources = (check_source(graph, name) for name, plan in graph.nodes.items() if plan.is_source)
    findings = _quietly(
        chain(*sources, check_memory(graph), check_disks(graph)), "Trying the camera and disks"
    )
    yield from findings
    if any(finding.level == "fail" and finding.topic != "mask" for finding in findings):
        yield Finding("speed", "note", "the graph is not tried until the above is put right")
        return
    if (busy := _busy_cores()) > _MOST_OTHER_CORES:
        yield Finding("speed", "note", f"other programs keep {busy:.1f} cores busy, which slows the trial")
    yield from _quietly(_judged(graph, partial(run_trial, graph, overrides, seconds)), "Trying the graph")


def _judged(graph: Graph, observe: Callable[[], dict[str, Fared]]) -> Iterator[Finding]:
    try:
        yield from judge(graph, observe())
    except (InputError, RunError) as error:
        yield Finding("graph", "fail", str(error))


def _busy_cores() -> float:
    """Of those that this process may use."""

    def idle_seconds() -> float:
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
        return sum(int(row[4]) + int(row[5]) for row in rows if row[0] in cores) / os.sysconf("SC_CLK_TCK")

    cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    before, start = idle_seconds(), time.monotonic()
    time.sleep(0.2)
    return len(cores) - (idle_seconds() - before) / (time.monotonic() - start)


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
