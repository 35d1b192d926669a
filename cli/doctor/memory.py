"""Reserves shared memory as a run does, and compares a graph's queues with what is free."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from subframes.cli.common.console import size
from subframes.cli.doctor.finding import Finding
from subframes.errors import RunError
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.streams import Spec
from subframes.pipeline.transport.shared_memory import Slots, reserve_slots

_SAMPLE, _SAMPLE_SLOTS = Spec("a sample", (2 * 2**20,), "uint8"), 16
_SMALLER = "make the queues smaller with `queue: {size: 1}`, or the frames with the camera's `crop`"


def check_memory(graph: Graph | None) -> Iterator[Finding]:
    free, needed = _free_bytes(), sum(graph.shared_bytes().values()) if graph else 0
    room = f"the queues need {size(needed)} of the {size(free)} free" if graph else f"{size(free)} is free"
    if needed > free:
        yield Finding("memory", "fail", room, [_SMALLER, "close other programs"])
        return
    try:
        speed = _copy_speed()
    except (OSError, RunError) as error:
        hint = "lift any limit on file sizes (`ulimit -f`), and allow memfd_create in the sandbox"
        yield Finding("memory", "fail", f"shared memory does not work: {error}", [hint])
        return
    if needed > free / 2:
        yield Finding("memory", "warn", f"{room}, which leaves little for the nodes", [_SMALLER])
    else:
        yield Finding("memory", "ok", f"shared memory takes {size(speed)}/s, and {room}")


def _copy_speed() -> float:
    with os.fdopen(os.memfd_create("subframes-doctor")) as memory:
        reserve_slots(memory.fileno(), _SAMPLE, _SAMPLE_SLOTS)
        slots, frame = Slots(memory.fileno(), _SAMPLE, True), np.ones(_SAMPLE.shape, _SAMPLE.dtype)
        for _ in range(2):  # The first round only maps the pages.
            start = time.perf_counter()
            for slot in range(_SAMPLE_SLOTS):
                slots[slot][...] = frame
        return _SAMPLE_SLOTS * frame.nbytes / (time.perf_counter() - start)


def _free_bytes() -> int:
    """A container or a unit may have less than the machine."""
    amounts = [1024 * int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])]
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents) if controller in ("", "memory") else ():
            with suppress(OSError, ValueError):  # There is no limit.
                amounts.append(int(Path(f"/sys/fs/cgroup/{controller}{level}", name).read_text()))
    return min(amounts)
