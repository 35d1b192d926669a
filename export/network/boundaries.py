"""Names the tensors at which the fused CPU path cuts an exported graph."""

from __future__ import annotations

import re
from typing import Any

import onnx
import torch
from torch import Tensor

from subframes.export.compact import rename

_DOMAIN = "subframes"


class _Boundary(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, name: str) -> Tensor:
        return values.clone()

    @staticmethod
    def symbolic(graph: Any, values: Any, name: str) -> Any:
        return graph.op(f"{_DOMAIN}::Boundary", values, name_s=name).setType(values.type())


def named(values: Tensor, name: str) -> Tensor:
    """Does nothing, except during an export."""
    return _Boundary.apply(values, name) if torch.jit.is_tracing() else values


def apply_names(model: onnx.ModelProto) -> None:
    """Removes the nodes that `named` left, and gives their names to the tensors themselves."""
    graph, names = model.graph, {}
    for node in [node for node in graph.node if node.domain == _DOMAIN]:
        names[node.input[0]] = names[node.output[0]] = node.attribute[0].s.decode()
        graph.node.remove(node)
    rename(model, names)
    for entry in [entry for entry in model.opset_import if entry.domain == _DOMAIN]:
        model.opset_import.remove(entry)
    del graph.value_info[:]


def add_fused_constants(model: onnx.ModelProto, constants: dict[str, Tensor]) -> None:
    """Stores tensors that no node uses, and moves the names of int8 features to their uint8 form."""
    for name, values in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.numpy(), f"fused.{name}"))
    for node in model.graph.node:
        if node.op_type == "QuantizeLinear" and re.fullmatch(r"stage\.\d+\.(upper|lower)", node.input[0]):
            rename(model, {node.input[0]: node.output[0], node.output[0]: node.input[0]})
