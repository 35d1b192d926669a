"""Lowers a float model's denoisers to fp16 or int8. The data steps and the frames stay in float32."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Container, Sequence
from pathlib import Path

import numpy as np
import onnx

from subframes.imaging.solvers.net.providers import onnx_runtime

Feeds = dict[str, np.ndarray]

_RANGE_CANDIDATES = np.geomspace(0.1, 1, 24)
_SAMPLES_PER_CROP = 4096


def _denoiser_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those that handle features, as opposed to sizes, the final trust or the motion."""
    features: set[str] = set()
    chosen = []
    for node in model.graph.node:
        takes_features = (
            node.op_type in ("Add", "Clip", "Relu", "Reshape", "Transpose") and node.input[0] in features
        )
        is_trust = "to_trust" in node.name or (node.op_type == "Add" and node.input[1] not in features)
        is_convolution = node.op_type == "Conv" and not node.name.startswith("/aligned")
        if is_convolution or (takes_features and node.name.startswith("/denoisers") and not is_trust):
            chosen.append(node)
            features.update(node.output)
    return chosen


def to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Lowers the denoisers' nodes, with a cast wherever a tensor passes into or out of them."""
    graph, lowered = model.graph, _denoiser_nodes(model)
    halves = {name for node in lowered for name in node.output}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []
    converted: dict[str, str] = {}

    def other_form(name: str) -> str:
        if name not in converted:
            converted[name] = f"{name}.converted"
            if name in stored:
                values = onnx.numpy_helper.to_array(stored[name]).astype(np.float16)
                graph.initializer.append(onnx.numpy_helper.from_array(values, converted[name]))
            else:
                element = onnx.TensorProto.FLOAT if name in halves else onnx.TensorProto.FLOAT16
                nodes.append(onnx.helper.make_node("Cast", [name], [converted[name]], to=element))
        return converted[name]

    for node in graph.node:
        is_lowered = node.output[0] in halves
        for index, name in enumerate(node.input):
            is_size = node.op_type == "Shape" or (node.op_type == "Reshape" and index == 1)
            if name and not is_size and (name in halves) != is_lowered:
                node.input[index] = other_form(name)
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(nodes)
    used = {name for node in nodes for name in node.input}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used:
            del graph.initializer[index]
    return model


def to_int8(model: onnx.ModelProto, feeds: Sequence[Feeds]) -> onnx.ModelProto:
    onnx_runtime()
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds[:1])  # The quantiser insists on calibrating, though all ranges are given.

        def get_next(self) -> Feeds | None:
            return next(self.remaining, None)

    learned = _take_limits(model)
    nodes = _denoiser_nodes(model)
    if learned and (sums := [index for index, node in enumerate(nodes) if node.op_type == "Add"]):
        del nodes[sums[-1] :]  # These stay in float, as no later stage would clean up their rounding.
    ranges = _best_ranges(model, nodes, feeds, learned) | learned
    overrides = {name: [{"rmin": low, "rmax": high}] for name, (low, high) in ranges.items()}
    logging.disable(logging.WARNING)  # It advises a preprocessing step that this graph does not need.
    try:
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                model,
                Path(folder) / "int8.onnx",
                Reader(),
                per_channel=True,
                reduce_range=True,  # 7-bit weights: 8-bit products saturate on x86 without VNNI.
                activation_type=quantization.QuantType.QUInt8,
                op_types_to_quantize=sorted({node.op_type for node in nodes}),
                nodes_to_quantize=[node.name for node in nodes],
                extra_options={"TensorQuantOverrides": overrides},
            )
            return onnx.load(Path(folder) / "int8.onnx")
    finally:
        logging.disable(logging.NOTSET)


def _take_limits(model: onnx.ModelProto) -> dict[str, tuple[np.float32, np.float32]]:
    """Removes the clipping of a network that was trained for int8, and returns it as its tensors' ranges."""
    nodes = model.graph.node
    makers = {node.output[0]: node for node in nodes}
    ranges = {}
    for clip in [node for node in nodes if node.op_type == "Clip" and node.name.startswith("/denoisers")]:
        name, *bounds = clip.input
        low, high = (np.float32(onnx.numpy_helper.to_array(makers[x].attribute[0].t)) for x in bounds)
        ranges[clip.output[0]], makers[name].output[0] = (low, high), clip.output[0]
        if makers[name].op_type == "Relu":
            ranges[makers[name].input[0]] = low, high
        for node in (clip, *(makers[bound] for bound in bounds)):
            nodes.remove(node)
    return ranges


def _best_ranges(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], feeds: Sequence[Feeds], known: Container[str]
) -> dict[str, tuple[np.float32, np.float32]]:
    """For each tensor, the range that quantises it with the least error. Its extremes are rare outliers."""
    rectified = {node.input[0] for node in nodes if node.op_type == "Relu"}
    made = [node.output[0] for node in nodes if node.op_type in ("Conv", "Add", "Relu")]
    produced = {node.output[0] for node in nodes}
    names = list(dict.fromkeys([*(n.input[0] for n in nodes if n.input[0] not in produced), *made]))
    if not (names := [name for name in names if name not in known]):
        return {}
    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = onnx_runtime().InferenceSession(probe.SerializeToString(), providers=["CPUExecutionProvider"])
    rng = np.random.default_rng(0)
    samples: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for feed in feeds:
        for name, values in zip(names, session.run(names, feed), strict=True):
            samples[name].append(values.ravel()[rng.integers(values.size, size=_SAMPLES_PER_CROP)])
    ranges = {}
    for name, parts in samples.items():
        # One freak crop must not coarsen the steps for all others.
        usual = sorted(parts, key=lambda part: float(np.abs(part).max()))[: len(parts) - len(parts) // 32]
        ranges[name] = best_range(np.concatenate(usual).clip(0 if name in rectified else -np.inf))
    return ranges


def best_range(values: np.ndarray) -> tuple[np.float32, np.float32]:
    lowest, highest = min(values.min(), 0), max(values.max(), 1e-6)

    def error(share: float) -> float:
        clipped = values - values.clip(share * lowest, share * highest)
        return float(np.mean(clipped**2) + (share * (highest - lowest) / 255) ** 2 / 12)

    share = min(_RANGE_CANDIDATES, key=error)
    return np.float32(share * lowest), np.float32(share * highest)
