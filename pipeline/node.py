"""The classes that nodes derive from. A node holds no socket code."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic_ns, sleep
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import BaseModel

from subframes.pipeline.streams import MAIN, Capture, Gap, Message, Spec
from subframes.settings import Settings

if TYPE_CHECKING:
    from subframes.pipeline.outputs import Outputs


class Params(Settings):
    """A node's settings: its keys in the YAML, other than those that every node has."""


class Resume(NamedTuple):
    """How far the process before this one got."""

    sequence: int
    """The first that it did not capture, or deal with."""
    monotonic_ns: int
    part: int = 0
    is_seamless: bool = False
    """Whether a source takes over from one that ran until now, so that nothing was missed."""


@dataclass
class Context:
    """A node's place in its graph."""

    name: str
    inputs: dict[str, Spec]
    config: Mapping[str, Any] = field(default_factory=dict)
    """The config's sections other than `nodes`. Only `describe` has it."""
    siblings: list[BaseModel] = field(default_factory=list)
    """The settings of the other nodes that take the same input. Only `describe` has them."""
    peers: dict[str, BaseModel] = field(default_factory=dict)
    """The settings of all other nodes on this host, by name. Only `describe` has them."""
    config_path: Path | None = None
    """The config's file. Only `describe` has it."""
    keeps_trying: bool = False
    """Whether raw recording goes on while this node cannot start, and the node is tried again and again.

    Then `describe` leaves checks of the machine, such as of a disk or a GPU, to `start`.
    """
    planned: dict[str, Any] = field(default_factory=dict)
    """JSON values that `describe` leaves for the node's process. If they change, a reload replaces it."""
    connected_outputs: set[str] = field(default_factory=set)
    """The outputs that other nodes ask for."""
    preferred: str | None = None
    """The `prefers` of this node's consumers, if they all agree."""
    behind_live_source: bool = False
    """Whether any source upstream is live, even behind a `trigger` or on another host."""
    outputs: dict[str, Spec] = field(default_factory=dict)
    """What `describe` returned."""
    threads: int = 1
    replicas: int = 1
    """With several, each sees only some of the messages. `describe` refuses them if that will not do."""
    run: str = ""
    """Names the run that captured the stream, or for an observer its own. Each counts from 0 again."""
    resume: Resume | None = None
    """Set after a restart or a reload."""

    def as_json(self) -> dict[str, Any]:
        """The fields that a node's process has. Arrays are left in the specs' `meta`."""
        only_for_describe = ("config", "siblings", "peers", "config_path")
        return {key: value for key, value in vars(self).items() if key not in only_for_describe} | {
            "inputs": {name: vars(spec) for name, spec in self.inputs.items()},
            "outputs": {name: vars(spec) for name, spec in self.outputs.items()},
            "connected_outputs": sorted(self.connected_outputs),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Context:
        context = cls(**fields)
        context.inputs = {name: Spec(**spec) for name, spec in fields["inputs"].items()}
        context.outputs = {name: Spec(**spec) for name, spec in fields["outputs"].items()}
        context.connected_outputs = set(fields["connected_outputs"])
        context.resume = fields["resume"] and Resume(*fields["resume"])
        return context


class Node:
    """Takes messages, and sends messages on or stores them.

    `describe` runs in a process that only checks the graph. Everything else runs in the node's own
    process, on a new instance.
    """

    Params: ClassVar[type[BaseModel]] = Params
    input_names: ClassVar[tuple[str, ...]] = (MAIN,)
    prefers: ClassVar[str | None] = None
    """The kind of stream that this node would rather get, from a producer that has a choice."""
    drops_when_behind: ClassVar[bool] = False
    """Whether, behind a live source, its queue drops by default rather than hold up the nodes before it."""
    is_raw_recorder: ClassVar[bool] = False
    """Whether it gets a queue of some seconds, full priority, and a say in systemd's watchdog."""
    is_decoupled: ClassVar[bool] = False
    """Whether it sends from a store of its own, so that its consumers need drop nothing and get no gaps."""
    core_share: ClassVar[float] = 0
    """The fraction of the cores that nodes of this type divide among them. Each gets at least one thread."""
    writes: ClassVar[tuple[str, ...]] = ()
    """The settings that name a file or folder which no other node may use."""

    outputs: Outputs
    """What `process` is given, for use in the other methods too."""

    def __init__(self, params: Any, context: Context) -> None:
        self.params = params
        self.context = context

    @classmethod
    def preferred_kind(cls, params: Any) -> str | None:
        """Returns `prefers`. A node whose preference depends on its settings overrides it."""
        return cls.prefers

    @property
    def input(self) -> Spec:
        return next(iter(self.context.inputs.values()))

    @property
    def output(self) -> Spec:
        return self.context.outputs[MAIN]

    @property
    def in_flight(self) -> int:
        """How many messages it works on at once through `look_ahead`, even where its queue drops."""
        return 1

    def describe(self) -> Spec | Mapping[str, Spec] | None:
        """What this node gives: one spec, specs by output name, or None. By default, what it takes.

        Raises `InputError` if the inputs or settings will not do. It changes nothing on disk.
        """
        return self.input

    def start(self) -> None:
        """Opens files, loads models and warms up. No source captures until every node has started."""

    def look_ahead(self, message: Message) -> None:
        """Called once for each message, in order, as soon as it is waiting. A thread may start on it."""

    def look_ahead_at_gap(self, gap: Gap) -> None:
        """Called for each gap, in order with the calls of `look_ahead`."""

    def process(self, message: Message, outputs: Outputs) -> None:
        raise NotImplementedError

    def skip(self, gap: Gap) -> None:
        """Called, in stream order, in place of messages that were dropped upstream."""

    def tick(self) -> None:
        """Called about once a second, between messages and also while none arrives. Not for a source."""

    def on_trigger_signal(self) -> None:
        """Called between messages when the graph's trigger is fired, as by `subframes trigger` or SIGUSR1."""

    def finish(self) -> None:
        """Called when the stream has ended in order."""

    def close(self) -> None:
        """Always called last, even if `start` or `process` raised."""


class Observer(Node):
    """Looks at streams without a say in them: nothing waits for it, and what it misses is not a drop.

    It gets a message only after `ask`. A config may leave out any of its `input_names` but one.
    """

    ask: Callable[[str], None]
    """Has the newest result on that input that it has not seen, or else the next, sent to `process`.

    Any thread may call it. Of a result in several parts it gets the first, and those that its queue holds.
    """

    def describe(self) -> None:
        return None


class Source(Node):
    """Starts a stream."""

    input_names: ClassVar[tuple[str, ...]] = ()
    depends_on_meta: ClassVar[bool] = True
    """If false, a live source runs on through a reload that changes only the `meta` of its output."""
    can_overlap: ClassVar[bool] = False
    """Whether a reload may start its successor while it still runs, so that the stream has no gap."""
    wait: Callable[[float], None] = staticmethod(sleep)
    """Sleeps that many seconds, or ends the stream if the graph stops. An idle source keeps calling it."""

    @property
    def live(self) -> bool:
        """A live source never waits for its consumers; any other waits for the slowest."""
        return False

    @property
    def may_be_idle(self) -> bool:
        """Whether a live source is healthy while it captures nothing, as a triggered camera is."""
        return False

    def due_sequence(self) -> int:
        """The number of a capture made now by a source that has just started, after any that it missed."""
        if not (resume := self.context.resume):
            return 0
        if not self.live or resume.is_seamless:
            return resume.sequence
        elapsed, rate = (monotonic_ns() - resume.monotonic_ns) / 1e9, self.output.rate
        return resume.sequence + (max(0, round(elapsed * rate) - 1) if rate else 1)

    def describe(self) -> Spec:
        raise NotImplementedError

    def read(self) -> Iterator[np.ndarray | Capture]:
        raise NotImplementedError
