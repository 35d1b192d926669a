"""Makes a traced graph small, which also makes it quick to load."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

_GENERATED = (
    "/",
    "onnx::",
    "graph_",
    "_",
)  # How the exporter and the converters begin the names they make up.


def rename(model: onnx.ModelProto, names: Mapping[str, str]) -> None:
    """Renames tensors other than the graph's inputs and outputs."""
    for node in model.graph.node:
        for tensors in (node.input, node.output):
            tensors[:] = [names.get(name, name) for name in tensors]
    for tensor in model.graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)


def compact(model: onnx.ModelProto) -> None:
    """Merges the nodes that compute the same, and shortens the names that were made up."""
    graph, kept = model.graph, list[onnx.NodeProto]()
    names: dict[str, str] = {}
    first_outputs: dict[tuple[object, ...], list[str]] = {}
    del graph.value_info[:]
    for node in graph.node:
        # ONNX Runtime 1.20 names a fused node after its parts, and then refuses two of one name.
        node.name, node.input[:] = f"n{len(kept):x}", [names.get(name, name) for name in node.input]
        key = node.op_type, *node.input, *(attribute.SerializeToString() for attribute in node.attribute)
        # Each int8 operator needs a dequantisation of its own, to be fused with.
        may_merge = node.op_type != "DequantizeLinear" and all(x.startswith(_GENERATED) for x in node.output)
        if may_merge and key in first_outputs:
            names |= zip(node.output, first_outputs[key], strict=True)
        else:
            first_outputs[key] = list(node.output)
            kept.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(kept)
    made = [*(tensor.name for tensor in graph.initializer), *(name for node in kept for name in node.output)]
    rename(model, {name: f"t{number:x}" for number, name in enumerate(made) if name.startswith(_GENERATED)})
