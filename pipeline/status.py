"""Reads the status of running graphs, fires their triggers and reloads them, from any process.

Each supervisor listens on an abstract Unix socket. That leaves no file behind, and is in reach from outside
a systemd unit, whose temporary folders are private.
"""

from __future__ import annotations

import json
import os
import re
import socket
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from subframes.errors import InputError, RunError

Status = dict[str, Any]

MAX_STATUS_BYTES = 4 * 2**20


def address_of(run: str, request: str = "status") -> str:
    return f"\0subframes-{request}-{run}"


def peer_user(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return int(struct.unpack("iII", credentials)[1])


def running_graphs() -> list[str]:
    """The runs on this machine, oldest first. Those of other users are listed, but only root reads them."""
    sockets = Path("/proc/net/unix").read_text(errors="replace")
    return sorted(set(re.findall(r" @subframes-status-([\w-]+)$", sockets, re.MULTILINE | re.ASCII)))


def read_status(run: str, timeout: float = 2.0) -> Status:
    """Raises `RunError` if the run has ended, does not answer, or is another user's."""
    return _ask(run, "status", timeout)


def find_graphs(wanted: str | Path | None = None) -> tuple[list[Status], list[str]]:
    """Returns the status of each graph with that config or run, and what kept others from answering."""
    found, obstacles = [], []
    for run in running_graphs():
        try:
            status = read_status(run)
        except RunError as error:
            obstacles.append(str(error))
            continue
        if wanted in (None, run) or Path(wanted or "").resolve() == Path(status["config"]).resolve():
            found.append(status)
    return found, obstacles


def fire_trigger(run: str, timeout: float = 2.0) -> list[str]:
    """Fires a running graph's trigger, as SIGUSR1 does, and returns the names of the nodes that take it.

    Raises `RunError` if no running node does, or for the reasons that `read_status` gives.
    """
    if not (nodes := _ask(run, "trigger", timeout)):
        raise RunError(f"run {run} has no running `trigger` node")
    return nodes


def reload_graph(run: str, overrides: Sequence[str] | None = None) -> None:
    """Has a running graph read its config again, as SIGHUP does, and waits until that is done.

    `overrides` take the place of the run's `--set` options. Raises `InputError` if the reload is refused.
    """
    if refusal := _ask(run, "reload", None, json.dumps(overrides).encode()):
        raise InputError(refusal)


def _ask(run: str, request: str, timeout: float | None, argument: bytes = b"") -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(address_of(run, request))
            if os.geteuid() not in (0, peer_user(connection)):
                raise RunError(f"run {run} belongs to another user; ask as that user, or with sudo")
            if argument:
                connection.sendall(argument)
                connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as reader:
                return json.loads(reader.read(MAX_STATUS_BYTES))
    except (ConnectionError, FileNotFoundError) as error:
        raise RunError(f"run {run} has ended") from error
    except (OSError, ValueError, RecursionError) as error:
        raise RunError(f"run {run} does not answer") from error
