"""Draws status snapshots for the terminal. All in them is text, never markup or control codes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from subframes.cli.common.console import duration, figure, plain, size
from subframes.pipeline.status import Status

_LONG_SECONDS = 2.0
_NUMBERS = ("rate", "work", "latency", "p99", "queue", "dropped")


def draw(statuses: list[Status], obstacles: list[str]) -> Group:
    parts = [part for status in statuses for part in (Text(), *_parts_of(status))][1:]
    notes = obstacles or ([] if statuses else ["Waiting for a graph to run."])
    return Group(*parts, *(plain(note, "yellow") for note in notes))


def _parts_of(status: Status) -> Iterator[RenderableType]:
    nodes = status["nodes"]
    is_ailing = status["problems"] or any(node["problem"] for node in nodes.values())
    state = plain("UNHEALTHY", "bold red") if is_ailing else plain(status["state"], "green")
    yield plain(status["config"] + (f" on {status['host']}" if status["host"] else ""), "bold")
    facts = f", up for {duration(status['seconds'])}, run {status['run']}, pid {status['pid']}"
    yield Text.assemble(state, plain(facts))
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("node", overflow="fold")
    table.add_column("state", no_wrap=True)
    for heading in _NUMBERS:
        table.add_column(heading, justify="right", no_wrap=True)
    observers = {link["consumer"] for link in status["links"] if link["policy"] == "on_request"}
    for name, node in nodes.items():
        table.add_row(plain(name), *_cells(node, name in observers))
    yield table
    yield from (plain(problem, "red") for problem in status["problems"])
    for name, node in nodes.items():
        if remarks := list(_remarks(node)):
            yield plain(f"{name}: {', '.join(remarks)}")
        if node["problem"]:
            yield plain(f"{name}: {node['problem']}", "red")


def _cells(node: dict[str, Any], observes: bool) -> Iterator[Text]:
    latency, queue = node["latency"] or {}, None if observes else node["queue"]
    yield plain(node["state"], {"running": "", "down": "red"}.get(node["state"], "yellow"))
    yield plain(f"{figure(node['rate'])}/s")
    for seconds in (node["work_seconds"], latency.get("median"), latency.get("p99")):
        yield plain(duration(seconds) if seconds else "-")
    yield plain(f"{queue['waiting']}/{queue['size']}" if queue else "-")
    yield plain("-" if observes else str(node["dropped"]), "yellow" if node["dropped"] else "")


def _remarks(node: dict[str, Any]) -> Iterator[str]:
    figures = dict(node["figures"])
    if (node["busy_for"] or 0) >= _LONG_SECONDS:
        yield f"busy with one message for {duration(node['busy_for'])}"
    if node["restarts"]:
        yield f"{node['restarts']} restart{'s' * (node['restarts'] > 1)}"
    if isinstance(figures.get("disk_free_bytes"), int | float):
        yield f"{size(figures.pop('disk_free_bytes'))} free"
    if isinstance(figures.get("disk_seconds_left"), int | float):
        yield f"full in {duration(figures.pop('disk_seconds_left'))}"
    yield from (f"{key} {f'{x:.6g}' if isinstance(x, float) else x}" for key, x in figures.items())
