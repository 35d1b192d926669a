"""All that a worker needs to know, as it passes from the supervisor to a fresh process."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from subframes.pipeline.node import Context, Resume
from subframes.pipeline.streams import Spec
from subframes.pipeline.transport.shared_memory import ArrayStore


@dataclass
class WorkerConfig:
    import_path: str
    settings: dict[str, Any]
    folder: str
    context: Context
    replica_id: str
    channel: int
    """The descriptor of its socket to the supervisor."""
    input_slots: dict[str, int]
    """File descriptors, by input name."""
    output_slots: dict[str, int]
    niceness: int

    def encode(self, arrays: ArrayStore) -> bytes:
        def plain(value: object) -> Any:
            if isinstance(value, set):
                return sorted(value)
            return (
                vars(value)
                if isinstance(value, WorkerConfig | Context | Spec)
                else arrays.reference_to(value)
            )

        return json.dumps(self, default=plain).encode()

    @classmethod
    def decode(cls, encoded: bytes, arrays: ArrayStore) -> WorkerConfig:
        fields = json.loads(encoded, object_hook=arrays.resolve)
        context = fields.pop("context")
        for side in ("inputs", "outputs"):
            context[side] = {name: Spec(**spec) for name, spec in context[side].items()}
        context["connected_outputs"] = set(context["connected_outputs"])
        context["resume"] = context["resume"] and Resume(*context["resume"])
        return cls(context=Context(**context), **fields)
