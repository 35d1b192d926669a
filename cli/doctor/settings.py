"""Gets from a checked graph back to its nodes' classes and settings."""

from __future__ import annotations

from typing import Any

from subframes.pipeline.graph.model import Graph
from subframes.pipeline.graph.registry import load_node_class
from subframes.pipeline.node import Node


def class_of(graph: Graph, name: str) -> type[Node]:
    return load_node_class(graph.nodes[name].import_path, graph.folder)


def params_of(graph: Graph, name: str) -> Any:
    settings = graph.nodes[name].settings
    return class_of(graph, name).Params.model_validate(settings, context={"folder": graph.folder})
