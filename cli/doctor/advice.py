"""What to change in a graph that is too slow."""

from __future__ import annotations

import math
import shlex

from subframes.imaging.camera.model import Camera
from subframes.nodes import specs
from subframes.pipeline.streams import Spec

# Of the rate reached under overload, since a graph with no time to spare drops at the least disturbance.
_SAFE_SHARE = 0.7
_LEAST_SIDE = 32
# By the type of the slowest node. `{name}` is its name.
_HINTS = {
    "reconstruct": [
        "take a faster method (see docs/methods.md), such as: {bayes}",
        "use a GPU, here or on another machine: see docs/hosts.md",
        "reconstruct only around motion, behind a `trigger`: see `subframes init --example recorder`",
        "keep a `record.raw`, from which `subframes fill` can decode later what was dropped",
    ],
    "record.raw": ["give `{name}` a faster disk, or leave its `compression` at none"],
    "record.array": ["give `{name}` a faster disk"],
    "record.video": ["encode H.264, which is faster than the lossless codecs, or only behind a `trigger`"],
    "send": ["use a faster network, or run `subframes doctor` on the other host to see what holds it up"],
}


def hints_for(name: str, node_type: str, source: Spec | None, reached: float, needed: float) -> list[str]:
    """`name` is the slowest node. The rates are in measurements a second."""
    bayes = f"{_set(name, 'method', 'bayes')} {_set(name, 'steps', 8)}"
    hints = [hint.format(name=name, bayes=bayes) for hint in _HINTS.get(node_type, ())]
    if rate := float(f"{_SAFE_SHARE * reached:.2g}"):
        hints.append(f"run the camera at {rate:g} fps: {_set('camera', 'fps', f'{rate:g}')}")
    camera = specs.camera_of(source) if source and "camera" in source.meta else None
    if camera and (crop := _crop(camera, _SAFE_SHARE * reached / needed)):
        hints.append(f"use only the middle {crop[2]}x{crop[3]} pixels: {_set('camera', 'crop', crop)}")
    return hints


def _crop(camera: Camera, share: float) -> list[int] | None:
    """Returns that share of the pixels now in use, in multiples of 16 and keeping the Bayer order."""
    top, left, height, width = camera.readout.region
    new_height, new_width = (int(side * math.sqrt(share)) // 16 * 16 for side in (height, width))
    if min(new_height, new_width) < _LEAST_SIDE or camera.readout.mirror != "none":
        return None
    return [top + (height - new_height) // 4 * 2, left + (width - new_width) // 4 * 2, new_height, new_width]


def _set(target: str, key: str, value: object) -> str:
    return "--set " + shlex.quote(f"{target}.{key}={str(value).replace(' ', '')}")
