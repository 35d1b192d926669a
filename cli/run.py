"""`subframes run`."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from subframes.cli.common.options import ConfigArgument, SetOption

if TYPE_CHECKING:
    from subframes.pipeline.graph.model import Graph
    from subframes.pipeline.monitoring.stats import RunStats


HostOption = Annotated[
    str | None, Option(help="Which of the config's `hosts` this is; by default the one whose key is here.")
]


def run(
    config: ConfigArgument,
    overrides: SetOption = None,
    host: HostOption = None,
    folder: Annotated[Path | None, Option(hidden=True)] = None,
) -> None:
    """Run a graph until its stream ends.

    Ctrl-C stops capture, and lets what is queued finish. SIGHUP reloads, and SIGUSR1 fires triggers.
    """
    for number in (signal.SIGHUP, signal.SIGUSR1):  # Until the graph runs, either would end the program.
        signal.signal(number, lambda *_: None)
    from subframes.nodes.loader import load_graph

    read = partial(load_graph, config, overrides or (), to_run=True, folder=folder)
    graph = read(host)
    run_graph(graph, partial(read, graph.host))


def run_graph(graph: Graph, read_again: Callable[[], Graph] | None = None) -> RunStats:
    from subframes.cli.common.console import progress_bars
    from subframes.logs import log
    from subframes.pipeline.supervisor.loop import Supervisor

    supervisor = Supervisor(graph, read_again)
    signals: list[int] = []
    had_terminal = os.isatty(2)

    def stop(number: int, frame: object) -> None:
        signals.append(number)
        supervisor.stop()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    # On a terminal SIGHUP also means that the window has closed, and the logs have nowhere to go.
    signal.signal(
        signal.SIGHUP,
        lambda *caught: stop(*caught) if had_terminal and not os.isatty(2) else supervisor.reload(),
    )
    signal.signal(signal.SIGUSR1, lambda *_: supervisor.on_trigger_signal())
    bars = progress_bars()
    links = [link for link in graph.links if not link.is_observed]
    producers = {link.producer for link in links}
    ends = {link.consumer: graph.nodes[link.consumer] for link in links if link.consumer not in producers}
    lengths = [spec.length for plan in ends.values() for spec in plan.context.inputs.values()]
    # On one line, which a node's log can clear from its own process.
    task = bars.add_task("", total=max(filter(None, lengths), default=None))

    def show(stats: RunStats) -> None:
        bars.start()
        rates = [f"{name} {stats.processed[name] / max(stats.seconds, 1e-3):.1f}/s" for name in ends]
        dropped = [f"{stats.dropped.total()} dropped"] if stats.dropped else []
        done = min((stats.processed[name] for name in ends), default=stats.captured.total())
        bars.update(task, completed=done, description=", ".join(rates + dropped))

    try:
        stats = supervisor.run(show)
    finally:
        bars.stop()
    counts = {name: dict(getattr(stats, name)) for name in ("captured", "processed", "dropped", "restarts")}
    log.info("finished", seconds=round(stats.seconds, 3), **counts)
    if stats.stopped_early:
        log.warning("stopped before the end of the input, so the output is shorter")
        raise Exit(128 + signals[0])
    return stats
