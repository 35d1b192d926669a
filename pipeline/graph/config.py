"""Reads the `nodes:` section of a config: each node's class, settings, inputs and queue."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt

from subframes.errors import InputError, suggestion
from subframes.pipeline.graph.model import Policy
from subframes.pipeline.graph.registry import import_path_of, load_node_class
from subframes.pipeline.graph.wiring import read_wiring, split_reference
from subframes.pipeline.node import Node, Observer, Params, Source
from subframes.pipeline.remote.link_node import LinkNode
from subframes.pipeline.routing.link_state import MAX_REPLICAS
from subframes.pipeline.streams import MAIN
from subframes.settings import Keys
from subframes.yaml_document import Document

_ENGINE_KEYS = ("type", "input", "queue")


class WatchSettings(Params):
    hang_seconds: float | None = Field(default=None, ge=0.5)
    silence_seconds: float | None = Field(default=None, ge=0.5)


class ReplicaSettings(Params):
    replicas: int | None = Field(default=None, ge=1, le=MAX_REPLICAS)
    gpus: tuple[NonNegativeInt, ...] = Field(default=(), max_length=MAX_REPLICAS)


class QueueSettings(Params):
    size: int | None = Field(default=None, ge=1, le=4096)
    policy: Policy | None = None


@dataclass(frozen=True)
class NodeConfig:
    keys: Keys
    """Where an error in it is shown."""
    type_name: str
    import_path: str
    node_class: type[Node]
    settings: dict[str, Any]
    params: BaseModel
    inputs: dict[str, tuple[str, str]]
    """The node and output behind each input."""
    queue: QueueSettings
    watch: WatchSettings = field(default_factory=WatchSettings)
    replicas: int = 1
    gpus: tuple[str, ...] = ()

    @property
    def written_folders(self) -> tuple[Path, ...]:
        writes = self.node_class.writes
        return tuple(
            path if key == "directory" else path.parent for key, path in self.params if key in writes
        )

    @property
    def receives(self) -> bool:
        """Whether it brings a stream from another host."""
        return issubclass(self.node_class, LinkNode) and issubclass(self.node_class, Source)

    @property
    def observes(self) -> bool:
        return issubclass(self.node_class, Observer)


def read_entries(document: Document, built_in: Mapping[str, str]) -> dict[str, NodeConfig]:
    """Producers come before their consumers."""
    return {name: read_entry(document, name, built_in) for name in read_wiring(document)}


def read_entry(document: Document, name: str, built_in: Mapping[str, str]) -> NodeConfig:
    keys, values = ("nodes", name), document.content["nodes"][name]
    try:
        import_path = import_path_of(values["type"], built_in)
        node_class = load_node_class(import_path, document.folder)
    except InputError as error:
        raise document.error((*keys, "type"), str(error)) from error
    # A node that has a setting of the same name keeps it.
    spread_keys = [key for key in ReplicaSettings.model_fields if key not in node_class.Params.model_fields]
    watch_keys = ["hang_seconds"]
    if not node_class.input_names and "silence_seconds" not in node_class.Params.model_fields:
        watch_keys.append("silence_seconds")
    engine_keys = [*_ENGINE_KEYS, *watch_keys, *spread_keys]
    settings = {key: value for key, value in values.items() if key not in engine_keys}
    params = document.validated(node_class.Params, keys, settings, engine_keys)
    for key in ("input", "queue"):
        if not node_class.input_names and values.get(key) is not None:
            raise document.error((*keys, key), f"{values['type']} is a source, which has no {key}")
    inputs = _read_inputs(document, name, node_class)
    queue = read_queue(document, name)
    watch = document.validated(WatchSettings, keys, {key: values.get(key) for key in watch_keys})
    spread = _read_spread(
        document, name, node_class, {key: values[key] for key in spread_keys if key in values}
    )
    basics = keys, values["type"], import_path, node_class, settings, params, inputs, queue
    return NodeConfig(*basics, watch, *spread)


def read_queue(document: Document, name: str) -> QueueSettings:
    values = document.content["nodes"][name].get("queue") or {}
    return document.validated(QueueSettings, ("nodes", name, "queue"), values)


def _read_spread(
    document: Document, name: str, node_class: type[Node], values: dict[str, Any]
) -> tuple[int, tuple[str, ...]]:
    """The number of replicas, and their GPUs."""
    keys = ("nodes", name)
    spread = document.validated(ReplicaSettings, keys, values)
    replicas = spread.replicas or len(spread.gpus) or 1
    if replicas < len(spread.gpus):
        raise document.error((*keys, "gpus"), f"lists {len(spread.gpus)} GPUs, but `replicas` is {replicas}")
    if replicas > 1 and (reason := _why_only_one(node_class)):
        raise document.error((*keys, "replicas"), f"this node {reason}, so it runs as one process")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return replicas, tuple(map(str, spread.gpus))
    devices = [device.strip() for device in visible.split(",") if device.strip()]
    if max(spread.gpus, default=-1) >= len(devices):
        message = f"counts from 0 within CUDA_VISIBLE_DEVICES, which lists {len(devices)}"
        raise document.error((*keys, "gpus"), message)
    return replicas, tuple(devices[number] for number in spread.gpus)


def _why_only_one(node_class: type[Node]) -> str | None:
    if not node_class.input_names:
        return "is a source"
    if node_class.writes:
        return "writes one recording"
    needs_all = node_class.is_decoupled or len(node_class.input_names) > 1 or issubclass(node_class, Observer)
    return "needs to see all of its messages" if needs_all else None


def _read_inputs(document: Document, name: str, node_class: type[Node]) -> dict[str, tuple[str, str]]:
    input_names, may_leave_out = node_class.input_names, issubclass(node_class, Observer)
    keys, nodes = ("nodes", name, "input"), document.content["nodes"]
    given = nodes[name].get("input")
    others = [other for other in nodes if other != name]
    if not input_names:
        return {}
    if given is None:
        raise document.error(keys, f"is required; {suggestion('', others)}")
    references = given if isinstance(given, dict) else {input_names[0]: given}
    named = [input_name for input_name in input_names if input_name in references or not may_leave_out]
    if set(references) != set(named) or not named or isinstance(given, list):
        several = f"a node for {'any' if may_leave_out else 'each'} of: {', '.join(input_names)}"
        raise document.error(keys, f"should name {'one node' if input_names == (MAIN,) else several}")
    return {input_name: split_reference(references[input_name]) for input_name in named}
