"""Reads an artifact's weights, and cuts parts out of its graph to run in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from subframes.imaging.solvers.net.providers import PROVIDERS, onnx_runtime


class Graph:
    """An artifact whose tensors have the names that `export.network.boundaries` gave them."""

    def __init__(self, path: Path, threads: int) -> None:
        self._model = onnx.load(path, load_external_data=False)
        self._folder, self._threads = path.parent, threads
        self._stored = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self._makers = {name: node for node in self._model.graph.node for name in node.output}

    def constant(self, name: str) -> np.ndarray:
        """A stored tensor, or one that the graph expands from a smaller type."""
        if name in self._stored:
            return onnx.numpy_helper.to_array(self._loaded(name))
        node = self._makers[name]
        first, *others = (self.constant(source) for source in node.input)
        return first * others[0] if node.op_type == "Mul" else first.astype(np.float32)

    def layer(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's weight and bias."""
        return self.constant(f"{name}.weight"), self.constant(f"{name}.bias")

    def quantisation(self, name: str) -> tuple[np.float32, np.float32]:
        """The step and the zero point of a uint8 tensor."""
        step, zero = (np.float32(self.constant(source)) for source in self._makers[name].input[1:])
        return step, zero

    def part(self, inputs: Sequence[str], outputs: Sequence[str], transposed: Collection[str]) -> Part:
        """What lies between tensors. The `transposed` ones are channels-last outside, and first inside."""
        needed, waiting = set(inputs), list(outputs)
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                waiting += self._makers[name].input if name in self._makers else []
        needed -= set(inputs)

        def outside(name: str) -> str:
            return f"{name}.outside" if name in transposed else name

        def transposes(names: Sequence[str], order: list[int], step: int) -> list[onnx.NodeProto]:
            ends = [([outside(name)], [name])[::step] for name in names if name in transposed]
            return [onnx.helper.make_node("Transpose", source, target, perm=order) for source, target in ends]

        nodes = [node for node in self._model.graph.node if needed.intersection(node.output)]
        graph = onnx.helper.make_graph(
            transposes(inputs, [0, 3, 1, 2], 1) + nodes + transposes(outputs, [0, 2, 3, 1], -1),
            "part",
            [onnx.ValueInfoProto(name=outside(name)) for name in inputs],
            [onnx.ValueInfoProto(name=outside(name)) for name in outputs],
            [self._loaded(name) for name in self._stored if name in needed],
        )
        model = onnx.helper.make_model(
            graph, ir_version=self._model.ir_version, opset_imports=self._model.opset_import
        )
        return Part(model, self._threads)

    def _loaded(self, name: str) -> onnx.TensorProto:
        tensor = self._stored[name]
        if not tensor.external_data:
            return tensor
        # onnx's own reader refuses links, which is how some installers lay out a package.
        place = {entry.key: entry.value for entry in tensor.external_data}
        with (self._folder / Path(place["location"]).name).open("rb") as file:
            file.seek(int(place["offset"]))
            values = file.read(int(place["length"]))
        return onnx.TensorProto(name=name, data_type=tensor.data_type, dims=tensor.dims, raw_data=values)


class Part:
    """Takes and gives arrays of one image, of any size. Its first call opens the session."""

    def __init__(self, model: onnx.ModelProto, threads: int) -> None:
        self._model, self._threads = model, threads
        self._names = [value.name for value in model.graph.input]
        self._session: Any = None

    def __call__(self, *arrays: np.ndarray, channel_axes: Sequence[int] = ()) -> list[np.ndarray]:
        """`channel_axes` are those of the first inputs. The others have their channels last."""
        if self._session is None:
            self._open(arrays, [*channel_axes, *[2] * len(arrays)])
        feeds = {name: array[None] for name, array in zip(self._names, arrays, strict=True)}
        return [result[0] for result in self._session.run(None, feeds)]

    def _open(self, arrays: Sequence[np.ndarray], channel_axes: Sequence[int]) -> None:
        for value, array, channels in zip(self._model.graph.input, arrays, channel_axes, strict=False):
            shape = [1, *(length if axis == channels else None for axis, length in enumerate(array.shape))]
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
        runtime = _runtime_with_one_arena()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 3
        options.enable_mem_pattern = False  # It would keep a plan for every size that it meets.
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = runtime.InferenceSession(self._model.SerializeToString(), options, [PROVIDERS["cpu"]])
        del self._model


@cache
def _runtime_with_one_arena() -> Any:
    """The parts run in turn, so they can share their memory."""
    runtime = onnx_runtime()
    kind = runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR
    runtime.create_and_register_allocator(
        runtime.OrtMemoryInfo("Cpu", kind, 0, runtime.OrtMemType.DEFAULT), None
    )
    return runtime
