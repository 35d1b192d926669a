"""Compares the shared memory that a graph's queues need with what is free."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from subframes.cli.common.console import size
from subframes.cli.doctor.finding import Finding
from subframes.pipeline.graph.model import Graph

_SMALLER = "make the queues smaller with `queue: {size: 1}`, or the frames with the camera's `crop`"


def check_memory(graph: Graph | None) -> Finding:
    free, needed = _free_bytes(), sum(graph.shared_bytes().values()) if graph else 0
    room = f"the queues need {size(needed)} of the {size(free)} free" if graph else f"{size(free)} is free"
    if needed > free:
        return Finding("memory", "fail", room, [_SMALLER, "close other programs"])
    if needed > free / 2:
        return Finding("memory", "warn", f"{room}, which leaves little for the nodes", [_SMALLER])
    return Finding("memory", "ok", room)


def _free_bytes() -> int:
    """Returns the least of the machine's free memory and the limits of a container or a unit."""
    amounts = [1024 * int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents) if controller in ("", "memory") else ():
            with suppress(OSError, ValueError):  # There is no limit.
                amounts.append(int(Path(f"/sys/fs/cgroup/{controller}{level}", name).read_text()))
    return min(amounts)
