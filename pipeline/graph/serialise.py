"""A checked graph as JSON, on its way from the process that planned it. Nothing is pickled."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from pathlib import Path

from subframes.pipeline.graph.model import Graph, Link, MetricsSettings, NodePlan
from subframes.pipeline.graph.origin import Origin
from subframes.pipeline.node import Context
from subframes.pipeline.transport.shared_memory import ArrayStore


def encode_graph(graph: Graph, arrays: ArrayStore) -> bytes:
    """Leaves out `hosts`, which only planning needs."""
    fields = {
        "nodes": {name: vars(x) | {"context": x.context.as_json()} for name, x in graph.nodes.items()},
        "links": [asdict(link) for link in graph.links],
        "metrics": graph.metrics and graph.metrics.model_dump(mode="json"),
        "origin": graph.origin and asdict(graph.origin),
        **{key: getattr(graph, key) for key in ("config", "folder", "host", "offers", "unplanned")},
    }
    return json.dumps(
        fields, default=lambda x: str(x) if isinstance(x, Path) else arrays.reference_to(x)
    ).encode()


def decode_graph(encoded: bytes, arrays: ArrayStore) -> Graph:
    fields = json.loads(encoded, object_hook=arrays.resolve)
    nodes = {
        name: replace(
            NodePlan(**plan),
            context=Context.from_json(plan["context"]),
            written_folders=tuple(map(Path, plan["written_folders"])),
            gpus=tuple(plan["gpus"]),
        )
        for name, plan in fields["nodes"].items()
    }
    return Graph(
        nodes,
        [Link(**link) for link in fields["links"]],
        Path(fields["config"]),
        Path(fields["folder"]),
        fields["metrics"] and MetricsSettings(**fields["metrics"]),
        host=fields["host"],
        offers=fields["offers"],
        unplanned={name: tuple(map(Path, folders)) for name, folders in fields["unplanned"].items()},
        origin=fields["origin"] and Origin(**fields["origin"]),
        arrays=arrays,
    )
