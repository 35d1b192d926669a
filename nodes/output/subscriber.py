"""`subframes.subscribe`: reads what an `output.zmq` node publishes."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zmq

from subframes.errors import InputError, RunError
from subframes.formats import check_version
from subframes.nodes.output import protocol
from subframes.pipeline.remote.keys import for_zmq, read_secret_key

# The publisher has a queue that is bounded in bytes, so this one need only bridge a moment.
_QUEUED_MESSAGES = 4


@dataclass(frozen=True, eq=False)
class Frames:
    """All that a node made of one measurement. `np.asarray(frames)` gives its `data`."""

    data: np.ndarray = field(repr=False)
    """For subframes, `(T, H, W)` or `(T, H, W, 3)`. For a measurement, `(H, W)`."""
    kind: str
    sequence: int
    """The measurement's number. One that is skipped was dropped on the way."""
    host_ns: int
    """The wall clock at capture, in nanoseconds since 1970."""
    sensor_seconds: float | None
    """When the exposure began, on the source's clock."""
    subframe_seconds: float | None
    """Subframe t began at `sensor_seconds + t * subframe_seconds`."""
    notes: dict[str, Any]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.data.astype(dtype or self.data.dtype, copy=bool(copy))


class Subscription(Iterator[Frames]):
    """An iterator of `Frames`, and a context manager that closes it. Use it from one thread."""

    def __init__(self, endpoint: str, timeout: float | None, keys: tuple[bytes, bytes] | None = None) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context.instance()
        self._socket = context.socket(zmq.SUB)
        self._socket.setsockopt(zmq.RCVHWM, _QUEUED_MESSAGES)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.IPV6, "[" in endpoint)
        if keys:
            self._socket.setsockopt(zmq.CURVE_SECRETKEY, keys[0])
            self._socket.setsockopt(zmq.CURVE_PUBLICKEY, zmq.curve_public(keys[0]))
            self._socket.setsockopt(zmq.CURVE_SERVERKEY, keys[1])
        self._socket.subscribe(b"")
        try:
            self._socket.connect(endpoint)
        except zmq.ZMQError as error:
            self.close()
            raise InputError(f"cannot connect to {endpoint}: {zmq.strerror(error.errno or 0)}") from error

    def __next__(self) -> Frames:
        parts: list[np.ndarray] = []
        sequence = None
        while message := self._receive():
            header, data = message
            if header["sequence"] != sequence:
                sequence, parts = header["sequence"], []
            parts.append(data)
            # A result that has lost a part never reaches its count, and so is left out whole.
            if len(parts) == header["parts"]:
                keys = ("kind", "sequence", "host_ns", "sensor_seconds", "subframe_seconds", "notes")
                whole = np.concatenate(parts) if parts[1:] else np.require(data, requirements="A")
                return Frames(whole, *(header[key] for key in keys))
        self.close()
        raise StopIteration

    @property
    def is_closed(self) -> bool:
        return self._socket.closed

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Subscription:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def wait(self) -> bool:
        """Waits for a message. Returns False if none will come."""
        if not self.poll(self._timeout):
            raise RunError(f"nothing came from {self._endpoint} for {self._timeout:g} s")
        return True

    def poll(self, seconds: float | None) -> bool:
        return bool(self._socket.poll(None if seconds is None else round(1000 * seconds)))

    def _receive(self) -> tuple[dict[str, Any], np.ndarray] | None:
        if self.is_closed or not self.wait():
            return None
        try:
            text, pixels = self._socket.recv_multipart(copy=False)
            header = json.loads(text.bytes)
            check_version(self._endpoint, "stream", header["format"], protocol.FORMAT_VERSION)
            if header.get("end"):
                return None
            return header, np.frombuffer(pixels.buffer, header["dtype"]).reshape(header["shape"])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._endpoint}: is not an `output.zmq` node") from error


def subscribe(
    address: str,
    *,
    timeout: float | None = None,
    key_file: str | os.PathLike[str] | None = None,
    publisher_key: str | None = None,
) -> Subscription:
    """Yields `Frames` from the `output.zmq` node at `address`, until its stream ends.

    It connects at once, and waits for a graph that has yet to start or is restarted after a crash. With a
    `timeout` in seconds, so long a silence raises `RunError`. A node that has keys needs this program's
    `key_file` and the node's public key.
    """
    try:
        endpoint = protocol.endpoint_of(str(address), Path())
    except ValueError as error:
        raise InputError(f"the address {error}") from None
    if key_file is None and publisher_key is None:
        return Subscription(endpoint, timeout)
    if key_file is None or not re.fullmatch("[0-9a-fA-F]{64}", publisher_key or ""):
        raise InputError("give both `key_file` and `publisher_key`, which is 64 hexadecimal digits")
    return Subscription(endpoint, timeout, (read_secret_key(Path(key_file)), for_zmq(str(publisher_key))))
