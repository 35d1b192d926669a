"""What travels along a link."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

MAIN = "main"
"""The name of a node's only input, and of the output that `input: node` means."""


@dataclass(frozen=True)
class Spec:
    """What every message of one output looks like. Checked along the whole graph before it starts."""

    kind: str
    """What the values mean, such as `measurements` or `subframes`."""
    shape: tuple[int, ...]
    dtype: str
    parts: int = 1
    """Messages per sequence number: a large result travels in parts."""
    length: int | None = None
    """How many sequence numbers there will be, if that is known."""
    rate: float | None = None
    """Sequence numbers a second, on the sensor's clock, if that is known."""
    meta: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    """Handed downstream untouched: JSON values and NumPy arrays."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(length) for length in self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype).name)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def replace(self, **changes: Any) -> Spec:
        return replace(self, **changes)

    def __str__(self) -> str:
        return f"{self.kind} {'x'.join(map(str, self.shape))} {self.dtype}"


class Header(NamedTuple):
    sequence: int
    """The source's count from 0. Everything made from one capture keeps its number and times."""
    part: int
    host_ns: int
    """The wall clock at capture: a label, which may jump."""
    monotonic_ns: int
    sensor_seconds: float | None
    """The source's own clock, if it has one."""
    notes: dict[str, Any]
    """JSON values that nodes have added on the way."""


class Message(NamedTuple):
    data: np.ndarray
    """Read-only shared memory, valid until `process` returns. Copy what you keep."""
    header: Header
    input: str = MAIN


class Gap(NamedTuple):
    """Sequence numbers that were dropped, and at which node."""

    first: int
    length: int
    dropped_at: str


class Capture(NamedTuple):
    """What a source yields, if a bare array does not say enough."""

    data: np.ndarray
    sequence: int | None = None
    """The next number if left out. Numbers that are skipped count as dropped at the source."""
    sensor_seconds: float | None = None
    notes: dict[str, Any] | None = None
    host_ns: int | None = None
    """When it was captured, if that is not now."""
