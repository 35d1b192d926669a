"""A recorder on the board's test camera, and what the board's tests ask of it."""

from __future__ import annotations

import io
import json
from base64 import b64encode
from pathlib import Path
from typing import Any

import numpy as np
from emulator import Board

from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.index import readable_segments, segment_paths
from subframes.imaging.recordings.raw.verify import verify_recording

CONFIG, UNIT, FPS = "/srv/rig/graph.yaml", "subframes@rig", 5
CAPTURE = {"type": "capture.v4l2", "format": "uint12", "controls": {"horizontal_movement": 0}}
RAW = {"type": "record.raw", "input": "capture", "directory": "raw", "segment_length": "4s"}
# The test camera has no mask before its sensor, so there is none to check or to track.
RECONSTRUCT = {"type": "reconstruct", "check_mask": False, "track": False}

# `subframes status` takes seconds to start here, so this reads the same socket with less.
_READ_STATUS = (
    "import re, socket, sys; reader = socket.socket(socket.AF_UNIX); "
    "reader.connect(chr(0) + re.search('@(subframes-status-.*)', open('/proc/net/unix').read())[1]); "
    "print(reader.makefile().read())"
)


def configure(board: Board, nodes: dict[str, Any], **camera: Any) -> None:
    """Uses a small region of the camera's smallest frame, since every pixel's work is emulated."""
    np.save(mask := io.BytesIO(), np.random.default_rng(0).random((8, 32, 48)) < 0.5)
    camera = {"mask": "mask.npy", "size": [180, 320], "crop": [64, 96, 32, 48], "fps": FPS} | camera
    board.write(CONFIG, json.dumps({"camera": camera, "nodes": nodes}))
    board.run(
        f"cd /srv/rig; test -e mask.npy || echo {b64encode(mask.getvalue()).decode()} | base64 -d >mask.npy"
    )


def install(board: Board, options: str = "") -> None:
    """Runs the command of docs/service.md."""
    # systemd gives a cache folder to the service with all in it, if it finds another owner.
    board.run("mkdir -p /var/cache/subframes; chown root /var/cache/subframes")
    board.run(
        f"/opt/subframes/bin/subframes service {CONFIG} --name rig {options} || "
        f"{{ journalctl --lines 40 --output cat --unit {UNIT}; exit 1; }}"
    )


def status(board: Board) -> dict[str, Any]:
    return json.loads(board.run(f'python -I -S -c "{_READ_STATUS}"'))


def wait_for_status(board: Board, condition: Any, seconds: int = 600) -> dict[str, Any]:
    for _ in range(seconds // 2):
        if condition(snapshot := status(board)):
            return snapshot
        board.run("sleep 2")
    raise AssertionError(json.dumps(snapshot["nodes"], indent=1))


def unit_property(board: Board, name: str) -> str:
    return board.run(f"systemctl show --value --property {name} {UNIT}")


def wait_for_more(board: Board, folder: str, pattern: str = "*.mcap") -> None:
    """Waits until a file with data in it has a name that none had before."""
    listing = f"find /srv/rig/{folder} -name '{pattern}' -size +0 2>/dev/null | sed 's/[-.].*//' | sort"
    board.run(f"{listing} >/run/before")
    board.wait_until(f"{listing} | grep -qvxFf /run/before")


def checked_measurements(board: Board, scratch: Path, folder: str = "raw") -> dict[str, list[Any]]:
    """Checks that no raw segment is damaged, and returns each run's measurements, in the folder's order."""
    findings = verify_recording(board.fetch(f"/srv/rig/{folder}", scratch))
    assert not findings.damaged and "deleted or damaged files" not in findings.missing_by_place, findings
    assert not list(scratch.rglob("*.damaged.*"))
    runs: dict[str, list[Any]] = {}
    for segment in readable_segments(segment_paths(scratch)):
        entries = [x for x in map(segment.entry, segment.chunks()) if x and not isinstance(x, Missing)]
        runs.setdefault(segment.description["run"], []).extend(entries)
    return runs
