"""Measures each disk that a graph records to, and compares it with what the camera delivers."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from subframes.cli.common.console import size
from subframes.cli.doctor.finding import Finding
from subframes.cli.doctor.settings import params_of
from subframes.imaging.files.atomic import nearest_existing
from subframes.pipeline.graph.model import Graph, NodePlan

_BLOCK_BYTES, _MOST_BLOCKS, _MOST_SECONDS = 8 * 2**20, 16, 1.0
_LEAST_FREE = 2 * _BLOCK_BYTES * _MOST_BLOCKS
_MARGIN = 1.5


def check_disks(graph: Graph | None) -> Iterator[Finding]:
    if graph is None:
        yield _check_disk(Path.cwd(), 0, is_used=False)
        return
    folders: dict[int, Path] = {}
    needs: defaultdict[int, float] = defaultdict(float)
    for name, plan in graph.nodes.items():
        if (mount := getattr(params_of(graph, name), "mount", None)) and not os.path.ismount(mount):
            yield Finding("disk", "fail", f"nothing is mounted at {mount}", [f"mount the disk of `{name}`"])
            continue
        for folder in map(nearest_existing, plan.written_folders):
            folders.setdefault(device := folder.stat().st_dev, folder)
            needs[device] += _bytes_a_second(plan)
    for folder in map(nearest_existing, chain(*graph.unplanned.values())):
        folders.setdefault(folder.stat().st_dev, folder)
    for device, folder in folders.items():
        yield _check_disk(folder, needs[device], is_used=True)


def _bytes_a_second(plan: NodePlan) -> float:
    """Only what cannot wait, and is stored as it is. Compressed sizes show in the trial."""
    is_stored_whole = plan.type == "record.array" or (
        plan.type == "record.raw" and plan.settings.get("compression", "none") == "none"
    )
    specs = plan.context.inputs.values() if is_stored_whole and plan.on_live_path else ()
    return sum(spec.nbytes * spec.parts * (spec.rate or 0) for spec in specs)


def _check_disk(folder: Path, needed: float, is_used: bool) -> Finding:
    if (free := shutil.disk_usage(folder).free) < _LEAST_FREE:
        text = f"{folder} has only {size(free)} free"
        return Finding("disk", "fail" if is_used else "warn", text, ["make room, or record to another disk"])
    try:
        speed = _write_speed(folder)
    except OSError as error:
        text = f"cannot write to {folder}: {error.strerror}"
        return Finding("disk", "fail" if is_used else "note", text, ["record to another folder"] * is_used)
    text = f"{folder} takes {size(speed)}/s and has {size(free)} free"
    text += f"; recording needs {size(needed)}/s" if needed else ""
    if speed > _MARGIN * needed:
        return Finding("disk", "ok", text)
    hints = ["record to a faster disk", "set `compression: zstd` on `record.raw`, or the camera's `crop`"]
    return Finding("disk", "fail" if speed < needed else "warn", text, hints)


def _write_speed(folder: Path) -> float:
    """Random bytes, synced, so that neither the page cache nor a compressing file system flatters it."""
    block = os.urandom(_BLOCK_BYTES)
    with tempfile.TemporaryFile(dir=folder) as file:
        start = time.perf_counter()
        while file.tell() < _MOST_BLOCKS * _BLOCK_BYTES and time.perf_counter() - start < _MOST_SECONDS:
            file.write(block)
            file.flush()
            os.fsync(file.fileno())
        return file.tell() / (time.perf_counter() - start)
