"""What a worker is told by the supervisor: first its node, and then its links, again after each reload."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from subframes.pipeline.node import Context, Resume
from subframes.pipeline.routing.link_state import LinkRules
from subframes.pipeline.transport.shared_memory import ArrayStore


@dataclass
class WorkerConfig:
    import_path: str
    settings: dict[str, Any]
    folder: str
    context: Context
    replica_id: str
    replica: int
    """Its number among the node's replicas, from 0."""
    niceness: int

    def encode(self, arrays: ArrayStore) -> bytes:
        fields = vars(self) | {"context": self.context.as_json()}
        return json.dumps(fields, default=arrays.reference_to).encode()

    @classmethod
    def decode(cls, encoded: bytes, arrays: ArrayStore) -> WorkerConfig:
        fields = json.loads(encoded, object_hook=arrays.resolve)
        return cls(**fields | {"context": Context.from_json(fields["context"])})


@dataclass
class LinkEnd:
    """One end of a link. Here and below, a descriptor is named by the supervisor's id for it."""

    rules: LinkRules
    peers: list[int]
    """The addresses of the workers that this end sends its headers or credits to."""
    is_open: bool = True
    other_replicas: list[int] = field(default_factory=list)
    """The addresses of those that share a consumer's end."""


@dataclass
class Port:
    """An input with its one link, or an output with its several."""

    slots: int
    headers: int
    slot_count: int
    links: list[LinkEnd]


@dataclass
class WorkerWiring:
    inbox: int
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    resume: Resume | None
    ids: list[int]
    """Those of the descriptors that come with it, in their order."""

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def decode(cls, encoded: bytes) -> WorkerWiring:
        def port(fields: dict[str, Any]) -> Port:
            ends = [LinkEnd(**end | {"rules": LinkRules(**end["rules"])}) for end in fields["links"]]
            return Port(fields["slots"], fields["headers"], fields["slot_count"], ends)

        fields = json.loads(encoded)
        sides = {side: {name: port(x) for name, x in fields[side].items()} for side in ("inputs", "outputs")}
        return cls(**fields | sides | {"resume": fields["resume"] and Resume(*fields["resume"])})
