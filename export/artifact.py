"""Turns a network into an ONNX artifact, which is written only if it agrees with PyTorch."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch import nn

from subframes.errors import InputError, RunError
from subframes.export.network.denoisers import with_constants_folded
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.export.own_model import OwnModel
from subframes.export.precision import to_fp16, to_int8
from subframes.export.training.footage import Footage
from subframes.export.training.samples import NEVER_SATURATES, Sample, draw_batch
from subframes.export.training.scenes import draw_scene
from subframes.imaging.camera import Camera
from subframes.imaging.files.output import whole_file
from subframes.imaging.masks import mask_digest
from subframes.imaging.reconstruction import solver_mask
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import METADATA_KEY, ArtifactInfo, network_mask
from subframes.imaging.solvers.net.runner import BoundRunner
from subframes.imaging.solvers.settings import Precision

# What the oldest ONNX Runtime and TensorRT on a Jetson can load.
OPSET, IR_VERSION = 17, 8

_INPUTS = {
    "measurement": {0: "planes", 1: "height", 2: "width"},
    "mask": {0: "planes", 2: "height", 3: "width"},
    "ceiling": {0: "planes"},
}

# How far below white, in dB, the difference from PyTorch's frames must lie.
_LEAST_AGREEMENT = {"fp32": 80.0, "fp16": 50.0, "int8": 33.0}
_MOST_SCORE_LOST = 1.0
_CALIBRATION_CROPS, _CROP = 96, 96


class Agreement(NamedTuple):
    decibels: float
    score_change: float
    """The artifact's PSNR against the truth, less PyTorch's."""


def export_artifact(
    network: UnrolledNetwork | OwnModel,
    path: Path,
    precision: Precision,
    camera: Camera | None,
    footage: Footage,
) -> Agreement:
    """With a camera, its mask is baked in. The footage serves to calibrate int8 and to check the result."""
    if camera and camera.buckets != 1:
        raise InputError("the network takes one bucket, so a two-bucket mask cannot be baked in")
    info = ArtifactInfo(
        subframes=network.settings.subframes if isinstance(network, UnrolledNetwork) else network.subframes,
        size_multiple=network.size_multiple,
        precision=precision,
        baked_mask=mask_digest(solver_mask(camera)) if camera else None,
        network=network.settings.model_dump() if isinstance(network, UnrolledNetwork) else {},
    )
    if camera:
        info.check_serves(solver_mask(camera), path)
    rng, crop_side = np.random.default_rng(0), _rounded_up(_CROP, info)
    model = _trace(with_constants_folded(network).eval(), info)
    if precision == "int8":
        crops = [
            draw_batch(footage, rng, 1, info.subframes, crop_side, 0.2) for _ in range(_CALIBRATION_CROPS)
        ]
        model = to_int8(model, [{name: getattr(crop, name) for name in _INPUTS} for crop in crops])
    elif precision == "fp16":
        model = to_fp16(model)
    masks = network_mask(solver_mask(camera), info).mask if camera else None
    if masks is not None:
        _bake(model, masks)
    model.ir_version = IR_VERSION
    onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
    onnx.checker.check_model(model)
    agreement = check_agreement(
        network, model.SerializeToString(), info, _test_batch(footage, rng, info, masks)
    )
    with whole_file(path) as partial:
        partial.write_bytes(model.SerializeToString())
    return agreement


def _rounded_up(side: int, info: ArtifactInfo) -> int:
    return side + -side % info.size_multiple


def _trace(network: nn.Module, info: ArtifactInfo) -> onnx.ModelProto:
    size = (4 * info.size_multiple, 8 * info.size_multiple)
    example = (torch.ones(1, *size), torch.ones(1, info.subframes, *size), torch.ones(1))
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Only this older exporter writes opset 17 without converting down.
        torch.onnx.export(
            network,
            example,
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(_INPUTS),
            output_names=["frames"],
            dynamic_axes={**_INPUTS, "frames": _INPUTS["mask"]},
        )
    return onnx.load_from_string(file.getvalue())


def _bake(model: onnx.ModelProto, masks: np.ndarray) -> None:
    """Makes the mask a constant and all sizes fixed, so that the runtime folds what follows from them."""
    graph = model.graph
    graph.input.remove(next(value for value in graph.input if value.name == "mask"))
    if np.isin(masks, (0, 1)).all():
        graph.initializer.append(onnx.numpy_helper.from_array(masks.astype(bool), "binary_mask"))
        graph.node.insert(
            0, onnx.helper.make_node("Cast", ["binary_mask"], ["mask"], to=onnx.TensorProto.FLOAT)
        )
    else:
        graph.initializer.append(onnx.numpy_helper.from_array(masks, "mask"))
    sizes = {"planes": masks.shape[0], "height": masks.shape[2], "width": masks.shape[3]}
    for value in (*graph.input, *graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param in sizes:
                dimension.dim_value = sizes[dimension.dim_param]


def _test_batch(
    footage: Footage, rng: np.random.Generator, info: ArtifactInfo, masks: np.ndarray | None
) -> Sample:
    """Of another size than the traced and calibrated ones, so that a size frozen by mistake would show."""
    if masks is None:
        return draw_batch(footage, rng, 8, info.subframes, _rounded_up(112, info), 0.25)
    planes, subframes, height, width = masks.shape
    scenes = np.stack([draw_scene(footage, rng, subframes, _CROP, 0) for _ in range(planes)])
    truth = np.pad(scenes, ((0, 0), (0, 0), (0, height), (0, width)), "symmetric")[..., :height, :width]
    weight = masks.any(axis=(2, 3)) / masks.any(axis=(2, 3)).sum(axis=1, keepdims=True).clip(1)
    return Sample(
        (masks * truth).sum(axis=1), masks, np.full(planes, NEVER_SATURATES, np.float32), truth, weight
    )


def check_agreement(network: nn.Module, model: bytes, info: ArtifactInfo, batch: Sample) -> Agreement:
    """Runs the artifact as the `net` method does."""
    with torch.no_grad():
        expected = network(*(torch.tensor(getattr(batch, name)) for name in _INPUTS)).numpy()
    session = providers.open_session(model, "cpu", torch.get_num_threads(), {})
    actual = BoundRunner(session, "cpu", batch.mask, info.baked_mask is not None)(
        batch.measurement, batch.ceiling
    )

    def decibels(frames: np.ndarray, reference: np.ndarray, floor: float) -> float:
        errors = (np.square(frames - reference).mean(axis=(2, 3)) * batch.weight).sum(axis=1)
        return float(np.mean(-10 * np.log10(errors + floor)))

    agreement = Agreement(
        decibels(actual, expected, 1e-15),
        decibels(actual, batch.truth, 1e-4) - decibels(expected, batch.truth, 1e-4),
    )
    if not (
        agreement.decibels >= _LEAST_AGREEMENT[info.precision] and agreement.score_change >= -_MOST_SCORE_LOST
    ):
        raise RunError(
            f"the {info.precision} artifact disagrees with PyTorch, so it was not written: it matches to "
            f"{agreement.decibels:.1f} dB (at least {_LEAST_AGREEMENT[info.precision]:g} is needed) "
            f"and scores {agreement.score_change:+.2f} dB beside it"
        )
    return agreement
