"""Opens a config's sources and looks at a measurement; without a config, lists the cameras at hand."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np

from subframes.cli.doctor.finding import Finding
from subframes.cli.doctor.settings import class_of, params_of
from subframes.imaging.analysis.exposure import exposure_of
from subframes.imaging.camera.model import Camera
from subframes.imaging.tracking.monitor import MaskMonitor
from subframes.nodes import specs
from subframes.nodes.capture import grab
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.node import Source
from subframes.pipeline.streams import MAIN

_PATIENCE_SECONDS = 4.0
_DARK = 0.05
_VIDEO_GROUP = "join the group `video`, and log in again"


def list_cameras() -> Iterator[Finding]:
    devices = sorted(Path("/dev").glob("video*"))
    for device in devices:
        label = Path("/sys/class/video4linux", device.name, "name")
        name = f"{device} ({label.read_text().strip()})" if label.exists() else str(device)
        if os.access(device, os.R_OK | os.W_OK):
            yield Finding("camera", "ok", f"{name} may be opened")
        else:
            yield Finding("camera", "warn", f"{name} may not be opened", [_VIDEO_GROUP])
    sdks = " and ".join(name for name in ("pypylon", "harvesters") if find_spec(name)) or "no SDK"
    found = "" if devices else "there is no /dev/video*, and "
    yield Finding("camera", "note", f"{found}GenICam has {sdks}; name a config to try its camera")


def check_source(graph: Graph, name: str) -> Iterator[Finding]:
    spec, params = graph.nodes[name].context.outputs[MAIN], params_of(graph, name)
    if isinstance(path := getattr(params, "path", None), Path) and path.is_fifo():
        yield Finding("camera", "note", f"`{name}` is left to the trial, as a FIFO can be read only once")
        return
    source = class_of(graph, name)(params, graph.nodes[name].context)
    assert isinstance(source, Source)
    try:
        with grab.running(source, _PATIENCE_SECONDS) as stream:
            frames = list(islice(stream, grab.SETTLING_FRAMES + 1))
    except Exception as error:  # An SDK, or a user's own source, may raise anything.
        yield Finding("camera", "fail", f"`{name}`: {error}", list(_hints(error)))
        return
    if not frames:
        text = f"`{name}` opens, but gave no frame in {_PATIENCE_SECONDS:g} s"
        yield Finding("camera", "warn", text, ["if it waits for a trigger, send some while this runs"])
        return
    yield Finding("camera", "ok", f"`{name}` gives {spec}")
    if "camera" in spec.meta and spec.kind == specs.MEASUREMENTS:
        yield from _check_measurement(frames[-1], specs.camera_of(spec))


def _hints(error: Exception) -> Iterator[str]:
    cause = error.__cause__ or error
    if isinstance(cause, PermissionError):
        yield _VIDEO_GROUP
    elif isinstance(cause, FileNotFoundError):
        yield "plug the camera in; `subframes doctor` without a config lists the devices"
    elif isinstance(cause, OSError):
        yield "stop any other program that uses the camera"


def _check_measurement(measurement: np.ndarray, camera: Camera) -> Iterator[Finding]:
    exposure = exposure_of(measurement, camera)
    if exposure.saturated is not None:
        black = float(np.max(camera.black))
        reach = max(0, (exposure.highlights - black) / (exposure.top - black))
        text = f"highlights reach {reach:.0%} of white, and {exposure.saturated:.2%} of the pixels saturate"
        if exposure.is_overexposed:
            yield Finding("exposure", "warn", text, ["lower the light, the gain or the exposure"])
        elif reach < _DARK:
            hints = ["raise the light or the exposure", "if the sensor ends sooner, set the camera's `white`"]
            yield Finding("exposure", "warn", text, hints)
        else:
            yield Finding("exposure", "ok", text)
    health = MaskMonitor(camera).health(measurement)
    if health.verdict == "fits":
        yield Finding("mask", "ok", f"it fits the measurement, with a correlation of {health.match:.2f}")
    elif health.verdict == "wrong":
        yield Finding("mask", "fail", f"it does not fit the measurement: {health.cause}")
    else:
        yield Finding("mask", "note", str(health.cause))
