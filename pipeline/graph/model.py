"""A graph that has been checked and is ready to run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, IPvAnyAddress

from subframes.pipeline.graph.origin import Origin
from subframes.pipeline.node import Context, Params
from subframes.pipeline.streams import MAIN, Spec
from subframes.pipeline.transport.shared_memory import ArrayStore

if TYPE_CHECKING:
    from subframes.pipeline.graph.hosts import Hosts

Policy = Literal["block", "drop_oldest"]

_SPARE_SLOTS = 2  # These are for what the producer is writing.


class MetricsSettings(Params):
    host: IPvAnyAddress = IPv4Address("127.0.0.1")
    port: int = Field(default=9464, ge=0, le=65535)


@dataclass(frozen=True)
class Link:
    producer: str
    port: str
    consumer: str
    input: str
    size: int
    """Messages that may wait, beside those being worked on."""
    policy: Policy | Literal["on_request"]

    @property
    def is_observed(self) -> bool:
        return self.policy == "on_request"


@dataclass(frozen=True)
class NodePlan:
    type: str
    """As the config names it."""
    import_path: str
    settings: dict[str, Any]
    """As the config gives them: the node's process validates them again, so that nothing is pickled."""
    context: Context
    live: bool
    is_raw_recorder: bool = False
    is_decoupled: bool = False
    on_live_path: bool = False
    """Whether it is a live source, or holds one's queue up when it waits."""
    hang_seconds: float | None = None
    written_folders: tuple[Path, ...] = ()
    observes: bool = False
    replicas: int = 1
    gpus: tuple[str, ...] = ()
    """As CUDA names them. The replicas take them in turn."""
    takes_trigger: bool = False
    in_flight: int = 1
    silence_seconds: float | None = None
    may_be_idle: bool = False
    depends_on_meta: bool = True
    can_overlap: bool = False
    code_digest: str = ""

    @property
    def replica_ids(self) -> list[str]:
        name = self.context.name
        return [name, *(f"{name}#{number}" for number in range(2, self.replicas + 1))]

    @property
    def is_restarted(self) -> bool:
        """What comes from a file can be run again, so there a failure ends the run instead."""
        return self.live or self.context.behind_live_source or self.observes

    @property
    def is_source(self) -> bool:
        return not self.context.inputs

    @property
    def has_an_end(self) -> bool:
        return self.is_source and not self.live and bool(self.context.outputs[MAIN].length)


@dataclass(frozen=True)
class Graph:
    nodes: dict[str, NodePlan]
    """Producers come before their consumers."""
    links: list[Link]
    config: Path
    folder: Path = Path()
    """Where relative paths and the user's modules start."""
    metrics: MetricsSettings | None = None
    hosts: Hosts | None = None
    host: str | None = None
    """The one whose part this is."""
    offers: Mapping[str, str] = field(default_factory=dict)
    """By receiver, the digests of the streams that other hosts have offered."""
    unplanned: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    """The nodes behind a stream that has not been offered yet, with the folders that they will write to."""
    origin: Origin | None = None
    arrays: ArrayStore = field(default_factory=ArrayStore)
    """It carries the arrays of the specs to other processes."""

    @cached_property
    def raw_paths_by_recorder(self) -> dict[str, set[str]]:
        """For each raw recorder behind a live source, itself and all the nodes that it depends on."""
        upstream: dict[str, set[str]] = {}
        for name in self.nodes:
            upstream[name] = {name}.union(*(upstream[x.producer] for x in self.links if x.consumer == name))
        plans = self.nodes.items()
        return {
            name: upstream[name] for name, x in plans if x.is_raw_recorder and x.context.behind_live_source
        }

    @property
    def raw_paths(self) -> list[set[str]]:
        return list(self.raw_paths_by_recorder.values())

    def is_on_raw_path(self, name: str) -> bool:
        return any(name in path for path in self.raw_paths)

    @property
    def written_folders(self) -> set[Path]:
        each = [*(plan.written_folders for plan in self.nodes.values()), *self.unplanned.values()]
        return {folder for folders in each for folder in folders}

    def spec(self, link: Link) -> Spec:
        return self.nodes[link.producer].context.outputs[link.port]

    def links_from(self, name: str, port: str) -> list[Link]:
        return [link for link in self.links if (link.producer, link.port) == (name, port)]

    def applies_backpressure(self, link: Link) -> bool:
        """Whether a full queue makes the producer wait. A live source never does."""
        return link.policy == "block" and not self.nodes[link.producer].live

    def capacity(self, link: Link) -> int:
        """The messages that may be waiting in a link, or in its consumer's hands."""
        consumer = self.nodes[link.consumer]
        return link.size + max(consumer.replicas, consumer.in_flight)

    def slots(self, name: str, port: str) -> int:
        """Enough that no consumer can pin a slot which another needs."""
        links = self.links_from(name, port)
        # Queues that hold the producer back all keep its newest messages, so they share their slots.
        held = {link: self.capacity(link) for link in links}
        shared = max((held[link] for link in links if self.applies_backpressure(link)), default=0)
        own = sum(held[link] for link in links if not self.applies_backpressure(link))
        return _SPARE_SLOTS + shared + own

    def shared_bytes(self) -> dict[tuple[str, str], int]:
        """The shared memory of each output."""
        return {
            (name, port): self.slots(name, port) * spec.nbytes
            for name, plan in self.nodes.items()
            for port, spec in plan.context.outputs.items()
        }
