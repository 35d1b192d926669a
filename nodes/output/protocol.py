"""What `output.zmq` publishes: messages of two parts, a JSON header and the pixels."""

from __future__ import annotations

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from subframes.nodes import specs
from subframes.pipeline.streams import Header, Spec

FORMAT_VERSION = 1
END_HEADER = {"format": FORMAT_VERSION, "end": True}
IPC = "ipc://"
_TCP = re.compile(r"(?:tcp://)?(?P<host>\[[^\]]+\]|[^\s:/]+):(?P<port>[0-9]{1,5})")


def stream_header(spec: Spec) -> dict[str, Any]:
    """Returns the part of a header that is the same for every message of a stream."""
    has_time_axis = spec.kind in specs.TIME_FIRST_KINDS and "camera" in spec.meta
    return {
        "format": FORMAT_VERSION,
        "kind": spec.kind,
        "shape": spec.shape,
        "dtype": spec.dtype,
        "parts": spec.parts,
        "subframe_seconds": specs.camera_of(spec).timing["subframe_seconds"] if has_time_axis else None,
    }


def message_header(header: Header) -> dict[str, Any]:
    """Returns the part of a header that belongs to one message."""
    return {key: getattr(header, key) for key in ("sequence", "part", "host_ns", "sensor_seconds", "notes")}


def endpoint_of(address: str, folder: Path) -> str:
    """Returns ZeroMQ's form of `ipc://PATH`, `tcp://HOST:PORT` or `HOST:PORT`, or raises `ValueError`.

    A relative path starts at `folder`.
    """
    if address.startswith(IPC) and (path := address.removeprefix(IPC)):
        return address if path.startswith("@") else f"{IPC}{(folder / path).absolute()}"
    if not (match := _TCP.fullmatch(address)) or int(match["port"]) > 65535:
        raise ValueError(f"should be like tcp://127.0.0.1:5555 or ipc://frames.sock, not `{address}`")
    host = {"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(match["host"], match["host"])
    return f"tcp://{host}:{match['port']}"


def is_local(endpoint: str) -> bool:
    """Tells whether only this machine reaches an endpoint. Raises `ValueError` if its host is a name."""
    match = _TCP.fullmatch(endpoint)
    return not match or ip_address(match["host"].strip("[]")).is_loopback
