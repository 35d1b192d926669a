"""Turns a network into an ONNX artifact, which is written only if it agrees with PyTorch."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
import torch
from torch import nn

from subframes.errors import RunError
from subframes.export.compact import compact
from subframes.export.custom_model import CustomModel, summary
from subframes.export.network.boundaries import add_fused_constants, apply_names
from subframes.export.network.denoisers import UNetDenoiser
from subframes.export.network.layers import in_float, rounding_limits, with_constants_folded
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.export.quantise import to_fp16, to_int8
from subframes.export.training.camera_augmentation import (
    NEVER_SATURATES,
    CameraDistribution,
    Sample,
    as_batch,
    as_sample,
    draw_batch,
)
from subframes.export.training.dataset import Footage
from subframes.export.training.scene_augmentation import draw_scene
from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.solving import solver_mask
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import METADATA_KEY, ArtifactInfo
from subframes.imaging.solvers.net.packing import Layout
from subframes.imaging.solvers.net.runner import BoundRunner
from subframes.imaging.solvers.settings import Precision

# What the oldest ONNX Runtime and TensorRT on a Jetson can load.
OPSET, IR_VERSION = 17, 8

_INPUTS = ("measurement", "mask", "ceiling")

# How far below white, in dB, the difference from PyTorch's frames must lie.
_LEAST_AGREEMENT = {"fp32": 80.0, "fp16": 50.0, "int8": 33.0}
_MOST_SCORE_LOST = 1.0
_CALIBRATION_CROPS, _CROP, _TRACED_SIDE = 96, 96, 32


class Agreement(NamedTuple):
    decibels: float
    score_change: float
    """The artifact's PSNR against the truth, less PyTorch's."""


def export_artifact(
    network: UnrolledNetwork | CustomModel,
    path: Path,
    precision: Precision,
    camera: Camera | None,
    footage: Footage,
    traces: dict[bool, bytes] | None = None,
) -> Agreement:
    """With a camera, its mask is baked in. The footage serves to calibrate int8 and to check the result.

    Tracing is slow, so several exports of one network may share a dictionary of `traces`.
    """
    info = _describe(network, precision, camera)
    if camera:
        info.check_serves(solver_mask(camera), path)
    rng, masks = np.random.default_rng(0), _baked_masks(camera, info) if camera else None
    network = (network if precision == "int8" else in_float(network)).eval()
    with atomic_write(path) as partial:
        with _explaining_failure():
            model = _converted(network, info, footage, rng, {} if traces is None else traces)
            if masks is not None:
                _bake(model, masks)
            model.ir_version = IR_VERSION
            onnx.helper.set_model_props(model, {METADATA_KEY: info.model_dump_json()})
            onnx.checker.check_model(model)
        partial.write_bytes(model.SerializeToString())
        with _explaining_failure():
            return check_agreement(network, partial, info, _test_batch(footage, rng, info, masks))


@contextmanager
def _explaining_failure() -> Iterator[None]:
    """The errors of PyTorch, onnx and ONNX Runtime share no base class."""
    try:
        yield
    except (RunError, MemoryError):
        raise
    except Exception as error:
        raise RunError(
            f"the model cannot be exported to ONNX, so nothing was written. {summary(error)}"
        ) from error


def _converted(
    network: nn.Module,
    info: ArtifactInfo,
    footage: Footage,
    rng: np.random.Generator,
    traces: dict[bool, bytes],
) -> onnx.ModelProto:
    def draw(side: int) -> Sample:
        return draw_batch(
            footage, rng, 1, _rounded_up(side, info), CameraDistribution(info.subframes, info.buckets)
        )

    folded = with_constants_folded(network)
    for module in folded.modules():
        if isinstance(module, UNetDenoiser):
            module.ends_in_products = info.precision == "int8"
    if (is_int8 := info.precision == "int8") not in traces:
        traces[is_int8] = _trace(folded, draw(_TRACED_SIDE))
    model = onnx.load_from_string(traces[is_int8])
    apply_names(model)
    if info.precision == "int8":
        # A network that was trained for int8 knows its ranges.
        crops = (
            [draw(_TRACED_SIDE)]
            if rounding_limits(network)
            else [draw(_CROP) for _ in range(_CALIBRATION_CROPS)]
        )
        model = to_int8(model, [{name: getattr(crop, name) for name in _INPUTS} for crop in crops])
    elif info.precision == "fp16":
        model = to_fp16(model)
    if isinstance(folded, UnrolledNetwork):
        if info.fused:
            add_fused_constants(model, folded.fused_constants())
        compact(model)
    return model


def _describe(
    network: UnrolledNetwork | CustomModel, precision: Precision, camera: Camera | None
) -> ArtifactInfo:
    settings = network.settings.model_dump() if isinstance(network, UnrolledNetwork) else {}
    return ArtifactInfo(
        subframes=network.subframes if isinstance(network, CustomModel) else settings["subframes"],
        size_multiple=network.size_multiple,
        precision=precision,
        buckets=settings.get("buckets", 1),
        bayer=settings.get("bayer", False),
        baked_mask=mask_digest(solver_mask(camera)) if camera else None,
        network=settings,
        fused=isinstance(network, UnrolledNetwork) and network.settings.can_be_fused and precision != "fp16",
    )


def _baked_masks(camera: Camera, info: ArtifactInfo) -> np.ndarray:
    mask = solver_mask(camera)
    return Layout(mask.shape, info, camera.bayer).mask(mask)


def _rounded_up(side: int, info: ArtifactInfo) -> int:
    return side + -side % info.size_multiple


def _trace(network: nn.Module, example: Sample) -> bytes:
    axes = {"ceiling": {0: "planes"}}
    for name, array in (
        ("measurement", example.measurement),
        ("mask", example.mask),
        ("frames", example.truth),
    ):
        axes[name] = {0: "planes", array.ndim - 2: "height", array.ndim - 1: "width"}
    file = io.BytesIO()
    # On a failure the exporter would print the whole graph, and it has no option against that.
    with warnings.catch_warnings(), torch.no_grad(), patch.object(torch._C, "_jit_onnx_log", create=True):
        warnings.simplefilter("ignore")  # Only this older exporter writes opset 17 without converting down.
        torch.onnx.export(
            network,
            tuple(torch.from_numpy(getattr(example, name)) for name in _INPUTS),
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=list(_INPUTS),
            output_names=["frames"],
            dynamic_axes=axes,
        )
    return file.getvalue()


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
    sizes = {"planes": masks.shape[0], "height": masks.shape[-2], "width": masks.shape[-1]}
    for value in (*graph.input, *graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param in sizes:
                dimension.dim_value = sizes[dimension.dim_param]


def _test_batch(
    footage: Footage, rng: np.random.Generator, info: ArtifactInfo, masks: np.ndarray | None
) -> Sample:
    """Of another size than the traced and calibrated ones, so that a size frozen by mistake would show."""
    if masks is None:
        return draw_batch(
            footage,
            rng,
            4,
            _rounded_up(_TRACED_SIDE, info) + _rounded_up(48, info),
            CameraDistribution(info.subframes, info.buckets),
        )
    *_, knots, height, width = masks.shape
    samples = []
    for mask in masks.reshape(len(masks), -1, knots, height, width):
        scene = draw_scene(footage, rng, knots, _CROP, 0)
        scene = np.pad(scene, ((0, 0), (0, height), (0, width)), "wrap")[:, :height, :width]
        sample = as_sample((mask * scene).sum(axis=1), mask, NEVER_SATURATES, scene, knots, info.bayer)
        used = mask.any(axis=(0, 2, 3))
        samples.append(sample._replace(weight=used / max(used.sum(), 1)))
    return as_batch(samples)


def check_agreement(network: nn.Module, model: Path, info: ArtifactInfo, batch: Sample) -> Agreement:
    """Runs the artifact as the `net` method does."""
    with torch.no_grad():
        expected = network(*(torch.tensor(getattr(batch, name)) for name in _INPUTS)).numpy()
    session = providers.open_session(model, "cpu", torch.get_num_threads(), {})
    actual = BoundRunner(session, "cpu", batch.mask, batch.ceiling, info.baked_mask is not None)(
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
