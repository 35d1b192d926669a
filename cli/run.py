"""`subframes run`."""

from __future__ import annotations

import os
import signal
from contextlib import closing
from importlib import import_module
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from subframes.cli.common.options import ConfigArgument, SetOption

if TYPE_CHECKING:
    from subframes.pipeline.graph.model import Graph
    from subframes.pipeline.monitoring.stats import RunStats

_LAST_LINES_SECONDS = 3.0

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
    run_graph(_plan(config, overrides or [], host, folder))


def _plan(config: Path, overrides: list[str], host: str | None, folder: Path | None) -> Graph:
    from subframes.pipeline.graph.origin import Origin
    from subframes.pipeline.supervisor.planning import Planning

    # The planner's process could not open a pipe that only this one has, as from `<(...)`.
    text = config.read_text("latin-1") if config.is_fifo() else None
    planner, start = "subframes.nodes.loader:plan_origin", str(folder) if folder else None
    with closing(
        Planning(Origin(planner, str(config), tuple(overrides), host, True, start, text))
    ) as planning:
        import_module("subframes.pipeline.supervisor.loop")  # It loads while the other process plans.
        return planning.result()


def run_graph(graph: Graph) -> RunStats:
    from subframes.cli.common.console import progress_bars
    from subframes.logs import log, show_logs_without_blocking
    from subframes.pipeline.supervisor.loop import Supervisor

    show_logs_without_blocking(_LAST_LINES_SECONDS)
    supervisor = Supervisor(graph)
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

    starter = Thread(target=bars.start, daemon=True)  # It writes, and the terminal may be paused.

    def show(stats: RunStats) -> None:
        if not bars.disable and not starter.ident:
            starter.start()
        rates = [f"{name} {stats.processed[name] / max(stats.seconds, 1e-3):.1f}/s" for name in ends]
        dropped = [f"{stats.dropped.total()} dropped"] if stats.dropped else []
        done = min((stats.processed[name] for name in ends), default=stats.captured.total())
        bars.update(task, completed=done, description=", ".join(rates + dropped))

    try:
        stats = supervisor.run(show)
    finally:
        if starter.ident:
            starter.join()
            bars.stop()
    counts = {name: dict(getattr(stats, name)) for name in ("captured", "processed", "dropped", "restarts")}
    log.info("finished", seconds=round(stats.seconds, 3), **counts)
    if stats.stopped_early:
        log.warning("stopped before the end of the input, so the output is shorter")
        raise Exit(128 + signals[0])
    return stats
