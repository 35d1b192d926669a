"""How a node sends its results."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from subframes.errors import RunError, suggestion
from subframes.pipeline.streams import MAIN, Gap, Header, Spec
from subframes.pipeline.transport import protocol
from subframes.pipeline.transport.shared_memory import Slots

if TYPE_CHECKING:
    from subframes.pipeline.transport.client import ControlClient

MAX_FIGURES = 32
_MAX_NAME, _MAX_TEXT = 64, 200


class Outputs:
    """What is sent carries the header of the message being processed. Both ways wait for a full queue."""

    header: Header

    def __init__(self, channel: ControlClient, specs: Mapping[str, Spec], slots: Mapping[str, Slots]) -> None:
        self._specs, self._slots = specs, slots
        self.channel = channel
        """For the engine's own nodes."""
        self.is_dropped = False
        self._lock = Lock()
        self._problems: dict[str, str] = {}
        self._figures: dict[str, float | str] = {}

    @property
    def is_interrupted(self) -> bool:
        """In `finish`: whether the graph is being stopped or reloaded, rather than having run to its end."""
        return self.channel.is_interrupted

    def has_room(self, port: str = MAIN) -> bool:
        """Whether sending now would not wait."""
        return self.channel.has_credit(port)

    def drop(self) -> None:
        """Counts the message being processed as dropped here. Consumers get a gap in its place."""
        self.is_dropped = True

    def skip(self, gap: Gap) -> None:
        """For a node with `is_decoupled`: sends a gap."""
        self.channel.send(protocol.SKIPPED, gap)

    def report(self, problem: str | None, key: str = "") -> None:
        """Makes the graph unhealthy, with `problem` as the reason, until None is reported for that `key`.

        Problems with different keys come and go independently. Any thread may call it.
        """
        with self._lock:
            problems = {name: text for name, text in (self._problems | {key: problem}).items() if text}
            if problems != self._problems:
                self._problems = problems
                self.channel.send(protocol.HEALTH, "; ".join(problems.values()) or None)

    def show(self, **figures: float | str | None) -> None:
        """Puts named numbers or words into the status, until None is shown. Any thread may call it."""
        with self._lock:
            merged = {name: _figure(name, value) for name, value in (self._figures | figures).items()}
            shown = {name: value for name, value in merged.items() if value is not None}
            if len(shown) > MAX_FIGURES:
                raise RunError(f"showed {len(shown)} figures; the limit is {MAX_FIGURES}")
            if shown != self._figures:
                self._figures = shown
                self.channel.send(protocol.FIGURES, shown)

    def note(self, **notes: Any) -> None:
        """Adds JSON values to the header of all that is sent for this message from now on."""
        self.header = self.header._replace(notes=self.header.notes | notes)

    def send(self, data: np.ndarray, port: str = MAIN, part: int | None = None) -> None:
        """Copies `data` into shared memory."""
        data, array = np.asarray(data), self.next_array(port)
        fits = data.dtype == array.dtype or np.can_cast(data.dtype, array.dtype, "same_kind")
        if data.shape != array.shape or not fits:
            raise RunError(f"sent {data.shape} {data.dtype}, but `describe` promised {self._specs[port]}")
        array[...] = data  # NumPy skips this if they are the same memory.
        self._publish(port, self.channel.take_credit(port), part)

    @contextmanager
    def write(self, port: str = MAIN, part: int | None = None) -> Iterator[np.ndarray]:
        """An array in shared memory to fill, which saves the copy. It is sent when the block ends."""
        slot = self._take_slot(port)
        try:
            yield self._slots[port][slot]
        except BaseException:
            self.channel.put_back_credit(port, slot)
            raise
        self._publish(port, slot, part)

    def next_array(self, port: str = MAIN) -> np.ndarray:
        """The shared memory that is sent next. A source that fills and yields it saves the copy."""
        self.channel.put_back_credit(port, slot := self._take_slot(port))
        return self._slots[port][slot]

    def _publish(self, port: str, slot: int, part: int | None) -> None:
        header = self.header if part is None else self.header._replace(part=part)
        self.channel.send(protocol.PUBLISH, port, slot, header)

    def _take_slot(self, port: str) -> int:
        if port not in self._slots:
            raise RunError(f"`describe` declared no output `{port}`; {suggestion(port, self._slots)}")
        return self.channel.take_credit(port)


def _figure(name: str, value: object) -> float | str | None:
    value = value.item() if isinstance(value, np.generic) else value
    if len(name) > _MAX_NAME:
        raise RunError(f"a figure's name has at most {_MAX_NAME} characters, unlike `{name[:_MAX_NAME]}...`")
    if isinstance(value, str):
        return value[:_MAX_TEXT]
    if isinstance(value, int | float):
        return value if math.isfinite(value) else None  # JSON has no NaN.
    if value is not None:
        raise RunError(f"the figure `{name}` should be a number or text, not {type(value).__name__}")
    return None
