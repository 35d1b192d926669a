"""How a node sends its results, and tells of its health."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from subframes.errors import RunError, suggestion
from subframes.pipeline.monitoring.vitals import BEATS, CAPTURED, DROPPED, JOBS
from subframes.pipeline.streams import MAIN, Gap, Header

if TYPE_CHECKING:
    from subframes.pipeline.node import Context
    from subframes.pipeline.routing.producer import Mark
    from subframes.pipeline.worker.links import OutputPort, WorkerLinks

MAX_FIGURES = MAX_PROBLEMS = 32
_MAX_NAME, _MAX_TEXT, _MAX_PROBLEM = 64, 200, 2000
_MOST_EARLY_RESULTS = 2


class Outputs:
    """What is sent carries the header of the message being processed. Both ways wait for a full queue."""

    header: Header

    def __init__(self, links: WorkerLinks, context: Context) -> None:
        self._links, self._specs, self._is_source = links, context.outputs, not context.inputs
        self._is_replica = context.replicas > 1
        self._next: dict[str, tuple[OutputPort, int, np.ndarray]] = {}
        """By port, the slot that `next_array` has given out."""
        self._job: tuple[str, int, int] | None = None
        self._sent: Counter[str] = Counter()
        self._has_turn: Callable[[], bool] | None = _refuse_outside_of_process if self._is_replica else None
        """This is set while a replica's results may have to wait for those of another."""
        self._early: list[tuple[np.ndarray, str, Header]] = []
        self._lock = Lock()
        self._problems: dict[str, str] = {}
        self._figures: dict[str, float | str] = {}
        self.is_dropped = False

    @property
    def is_interrupted(self) -> bool:
        """In `finish`: whether the graph is being stopped or reloaded, rather than having run to its end."""
        return self._links.is_interrupted

    def has_room(self, port: str = MAIN) -> bool:
        """Whether sending now would not wait."""
        if self._is_early():
            return len(self._early) < _MOST_EARLY_RESULTS
        output = self._port(port).output
        return (output.has_slot() or port in self._next) and output.has_room()

    def drop(self) -> None:
        """Counts the message being processed as dropped here. Consumers get a gap in its place."""
        self.is_dropped = True

    def skip(self, gap: Gap) -> None:
        """Sends a gap through all outputs. Only a node with `is_decoupled` needs to."""
        self.await_turn()
        for port in self._links.outputs.values():
            port.output.skip(gap)
        if self._is_source:
            vitals = self._links.vitals
            vitals.words[CAPTURED] += gap.length
            vitals.words[DROPPED] += gap.length
            vitals.note_resume(gap.first + gap.length, time.monotonic_ns())

    def report(self, problem: str | None, key: str = "") -> None:
        """Makes the graph unhealthy, with `problem` as the reason, until None is reported for that `key`.

        Problems with different keys come and go independently. Any thread may call it.
        """
        with self._lock:
            merged = self._problems | {key: problem}
            problems = {name: str(text)[:_MAX_PROBLEM] for name, text in merged.items() if text}
            if problems != self._problems and len(problems) <= MAX_PROBLEMS:
                before, self._problems = self._problems, problems
                self._links.vitals.write_report(problems, self._figures)
                if problems.keys() != before.keys():
                    self._links.supervisor.ring()

    def show(self, **figures: float | str | None) -> None:
        """Puts named numbers or words into the status, until None is shown. Any thread may call it."""
        with self._lock:
            merged = self._figures | {name: _figure(name, value) for name, value in figures.items()}
            shown = {name: value for name, value in merged.items() if value is not None}
            if len(shown) > MAX_FIGURES:
                raise RunError(f"showed {len(shown)} figures; the limit is {MAX_FIGURES}")
            if shown != self._figures:
                self._figures = shown
                self._links.vitals.write_report(self._problems, shown)

    def note(self, **notes: Any) -> None:
        """Adds JSON values to the header of all that is sent for this message from now on."""
        self.header = self.header._replace(notes=self.header.notes | notes)

    def send(self, data: np.ndarray, port: str = MAIN, part: int | None = None) -> None:
        """Copies `data`, which has the shape of the port's `Spec`, into shared memory and sends it."""
        data, header = np.asarray(data), self.header if part is None else self.header._replace(part=part)
        if self._is_early() and len(self._early) < _MOST_EARLY_RESULTS:
            self._early.append((self._filled(self._private_array(port), data, port), port, header))
        else:
            self.await_turn()
            self._send(data, port, header)

    @contextmanager
    def write(self, port: str = MAIN, part: int | None = None) -> Iterator[np.ndarray]:
        """Gives an array in shared memory to fill, which saves the copy. It is sent when the block ends."""
        array, taken = self.next_array(port), self._next.pop(port, None)
        try:
            yield array
        finally:
            if taken:
                if other := self._next.get(port):
                    other[0].output.put_back(other[1])
                self._next[port] = taken
        self.send(array, port, part)

    def next_array(self, port: str = MAIN) -> np.ndarray:
        """The shared memory that is sent next. A source that fills and yields it saves the copy."""
        return self._private_array(port) if self._is_early() else self._next_slot(port)[2].view()

    def begin_job(self, job: tuple[str, int, int] | None, has_turn: Callable[[], bool] | None) -> None:
        """For the engine. `job` is an input's name, its link's id, and the message's position there."""
        self._job, self._has_turn, self.is_dropped = job, has_turn, False
        self._sent.clear()

    def end_job(self) -> None:
        """For the engine."""
        self._job = None
        if self._is_replica:  # The others know nothing of a slot that this replica keeps.
            while self._next:
                port, slot, _ = self._next.popitem()[1]
                port.output.put_back(slot)
            self._has_turn = _refuse_outside_of_process

    def _is_early(self) -> bool:
        if self._has_turn and self._has_turn():
            self.await_turn()
        return self._has_turn is not None

    def await_turn(self) -> None:
        """For the engine. It returns once every earlier job is done, and all results so far are sent."""
        if not self._has_turn:
            return
        self._links.wait_until(self._has_turn)
        self._has_turn = None
        for port in self._links.outputs.values():
            port.output.refresh()
        while self._early:
            self._send(*self._early.pop(0))

    def _send(self, data: np.ndarray, port: str, header: Header) -> None:
        (_, output, _), slot, array = self._next_slot(port)
        self._filled(array, data, port)
        if not output.has_room():
            self._links.wait_until(output.has_room)
        del self._next[port]
        output.publish(slot, header, self._mark(port, header))
        vitals = self._links.vitals
        vitals.words[BEATS] += 1
        if self._is_source:
            whole, part = divmod(header.part + 1, self._specs[port].parts)
            vitals.note_resume(header.sequence + whole, header.monotonic_ns, part)
            vitals.words[JOBS] += 1
            if whole:
                vitals.words[CAPTURED] += 1
                vitals.note_sample(header.monotonic_ns)

    def _mark(self, port: str, header: Header) -> Mark | None:
        if self._is_source:
            return "", [0, header.sequence, header.part]
        if not self._job:
            return None
        self._sent[port] += 1
        return self._job[0], [self._job[1], self._job[2], self._sent[port]]

    def _next_slot(self, name: str) -> tuple[OutputPort, int, np.ndarray]:
        port, taken = self._port(name), self._next.get(name)
        if not taken or taken[0] is not port:  # A reload may have given a source new slots.
            if not port.output.has_slot():
                self._links.wait_until(port.output.has_slot)
            slot = port.output.take_slot()
            self._next[name] = taken = port, slot, port.slots[slot]
        return taken

    def _filled(self, array: np.ndarray, data: np.ndarray, port: str) -> np.ndarray:
        fits = data.dtype == array.dtype or np.can_cast(data.dtype, array.dtype, "same_kind")
        if data.shape != array.shape or not fits:
            raise RunError(f"sent {data.shape} {data.dtype}, but `describe` promised {self._specs[port]}")
        array[...] = data  # NumPy skips this if they are the same memory.
        return array

    def _private_array(self, port: str) -> np.ndarray:
        self._port(port)
        return np.empty(self._specs[port].shape, self._specs[port].dtype)

    def _port(self, name: str) -> OutputPort:
        if port := self._links.outputs.get(name):
            return port
        if name in self._specs:
            raise RunError("a node cannot send before its `start` has returned")
        raise RunError(f"`describe` declared no output `{name}`; {suggestion(name, self._specs)}")


def _refuse_outside_of_process() -> bool:
    raise RunError("a node with several replicas can send only from `process`")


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
