"""The kinds of stream that the built-in nodes exchange, and the camera that travels with them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from subframes.errors import SettingError
from subframes.imaging.camera.model import ARRAY_KEYS, Camera, join_camera, split_camera
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.pipeline.node import Node
from subframes.pipeline.streams import Spec

MEASUREMENTS = "measurements"  # (H, W), (2, H, W) from two buckets, or RGB as (H, W, 3).
MEASUREMENT_PLANES = "measurement planes"  # (4, H/2, W/2), or (4, 2, H/2, W/2).
SUBFRAMES = "subframes"  # (T, H, W) or (T, H, W, 3), in the measurement's units.
SUBFRAME_PLANES = "subframe planes"  # (T, 4, H/2, W/2).
DISPLAY_SUBFRAMES = "display subframes"  # uint8 (T, H, W) or (T, H, W, 3), ready for video.

TIME_FIRST_KINDS = (SUBFRAMES, SUBFRAME_PLANES, DISPLAY_SUBFRAMES)

PART_BYTES = 32 * 2**20


def camera_meta(camera: Camera) -> dict[str, Any]:
    """The keys of a stream's `meta` that hold its camera: `camera`, `readout`, and the camera's arrays."""
    values, arrays = split_camera(camera)
    return {"readout": values.pop("readout"), "camera": values, **arrays}


def measurement_spec(
    camera: Camera, dtype: DTypeLike, length: int | None = None, meta: Mapping[str, Any] = {}
) -> Spec:
    shape, name = camera.measurement_shape, np.dtype(dtype).name
    return Spec(
        MEASUREMENTS, shape, name, length=length, rate=camera.fps, meta={**camera_meta(camera), **meta}
    )


def camera_of(spec: Spec) -> Camera:
    """Returns the stream's camera. It was checked when the graph was planned, so its arrays are not read."""
    arrays = {key: spec.meta[key] for key in ARRAY_KEYS if key in spec.meta}
    return join_camera({**spec.meta["camera"], "readout": spec.meta["readout"]}, arrays, check=False)


def input_camera(node: Node, spec: Spec | None = None) -> Camera:
    """Returns the input's camera, for `describe`. Behind a source that brings none, it is the config's.

    Here and below, `spec` picks one of several inputs.
    """
    if "camera" in (spec := spec or node.input).meta:
        return camera_of(spec)
    from subframes.imaging.files.camera_file import camera_for

    return camera_for(None, node.context.config["camera"])


def captured_input(node: Node, spec: Spec | None = None) -> Spec:
    """For `describe`: checks that the input is untouched measurements, and returns it with its camera."""
    spec = spec or node.input
    require_kind(node, MEASUREMENTS, hints={spec.kind: "take the capture node's output"}, spec=spec)
    camera = input_camera(node, spec)
    require_shape(node, camera.measurement_shape, spec)
    return spec.replace(meta={**spec.meta, **camera_meta(camera)})


def require_kind(node: Node, *kinds: str, hints: dict[str, str], spec: Spec | None = None) -> None:
    """Refuses other kinds of input. `hints` says what to do about those that people really connect."""
    if (spec := spec or node.input).kind not in kinds:
        hint = hints.get(spec.kind, "connect another node")
        raise SettingError("input", f"takes {' or '.join(kinds)}, but gets {spec}; {hint}")


def require_shape(node: Node, shape: tuple[int, ...], spec: Spec | None = None) -> None:
    if (spec := spec or node.input).shape != shape:
        raise SettingError("input", f"gets {spec}, but the camera's mask is for {'x'.join(map(str, shape))}")


def frame_shape(spec: Spec) -> tuple[int, ...]:
    return spec.shape[1:] if spec.kind in TIME_FIRST_KINDS else spec.shape


def require_video_frames(node: Node, scale: float | str | None) -> None:
    """For a node that makes video of its input, with that setting for white."""
    spec, shape = node.input, frame_shape(node.input)
    if (len(shape) != 2 and shape[2:] != (3,)) or "planes" in spec.kind:
        hint = "put `demosaic` before this node" if "planes" in spec.kind else "use `record.array`"
        raise SettingError("input", f"takes grey or RGB frames, but gets {spec}; {hint}")
    if scale and spec.kind == DISPLAY_SUBFRAMES:
        raise SettingError(
            "scale", "the frames arrive already scaled; leave out the input's `output: display`"
        )


def display_for(spec: Spec, scale: float | str | None = None) -> ToneMapper:
    """A simulation knows its white, so its video looks like the original. Else the scale adapts."""
    settings = (
        {"scale": spec.meta["scene_white"]}
        if "scene_white" in spec.meta and spec.kind != MEASUREMENTS
        else {}
    )
    settings |= spec.meta.get("display", {}) | ({"scale": scale} if scale else {})
    return ToneMapper(DisplaySettings(**settings), spec.meta.get("camera", {}).get("transfer", "linear"))


def part_length(subframes: int, frame_shape: tuple[int, ...]) -> int:
    """Returns the subframes in one part: all if they are small, else the most that fit and divide T."""
    most = max(1, PART_BYTES // (4 * math.prod(frame_shape)))
    return max(length for length in range(1, subframes + 1) if subframes % length == 0 and length <= most)
