"""What to change in a graph that is too slow."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from subframes.cli.common.console import figure
from subframes.cli.doctor.fared import Fared
from subframes.cli.doctor.settings import params_of
from subframes.cli.status.command import find_graphs
from subframes.errors import InputError
from subframes.imaging.camera.model import Camera
from subframes.imaging.solvers.net import gpu
from subframes.imaging.solvers.reconstructor import Reconstructor
from subframes.imaging.solvers.settings import SolverSettings
from subframes.nodes import specs
from subframes.pipeline.graph.config import MAX_REPLICAS
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.streams import MAIN
from subframes.process import available_cores

# Of the rate reached under overload, as a graph that has no time to spare drops at the least stir.
_SAFE_SHARE = 0.7
_LEAST_SIDE = 32
_OTHER_SOLVERS: tuple[dict[str, Any], ...] = (
    {"method": "net", "model": "fast"},
    {"method": "bayes", "steps": 16},
    {"method": "bayes", "steps": 8},
)
_MOST_GAIN, _LEAST_GAIN, _TIMING_SECONDS = 20, 1.2, 0.3


def hints_for(
    graph: Graph, nodes: dict[str, Fared], slowest: str, reached: float, needed: float
) -> list[str]:
    """`nodes` starts with their source."""
    hints = list(_cures_at(graph, nodes, slowest, reached, needed))
    if rate := float(f"{_SAFE_SHARE * reached:.2g}"):
        hints.append(f"run the camera at {rate:g} fps: {_set('camera', fps=f'{rate:g}')}")
    source = graph.nodes.get(next(iter(nodes)))
    spec = source.context.outputs.get(MAIN) if source else None
    camera = specs.camera_of(spec) if spec and "camera" in spec.meta else None
    if camera and (crop := _crop(camera, _SAFE_SHARE * reached / needed)):
        hints.append(f"use only the middle {crop[2]}x{crop[3]} pixels: {_set('camera', crop=crop)}")
    return hints if nodes[slowest].type == "record.raw" else [*hints, *_later_work(nodes)]


def _cures_at(
    graph: Graph, nodes: dict[str, Fared], name: str, reached: float, needed: float
) -> Iterator[str]:
    node, plan = nodes[name], graph.nodes.get(name)  # There is no plan behind a stream from another host.
    settings = plan.settings if plan else {}
    if node.type == "reconstruct":
        if not plan or find_graphs(str(graph.config))[0]:  # Timing solvers would take its cores.
            yield "try a faster `method`, or fewer `steps`: see docs/methods.md"
        elif reached * _MOST_GAIN > needed:
            yield from _faster_solvers(graph, name, nodes, reached, needed)
        if not gpu.first_gpu_name():
            yield "reconstruct on another machine, with a GPU: see docs/hosts.md"
        elif node.replicas == 1:
            yield f"if there is a second GPU, use both: {_set(name, gpus=[0, 1])}"
    elif settings.get("codec") == "ffv1":
        yield f"encode H.264, which is faster: {_set(name, codec='h264')}"
    elif settings.get("compression") == "zstd":
        yield f"record without compression: {_set(name, compression='none')}"
    elif node.type in ("record.raw", "record.array"):
        yield f"give `{name}` a faster disk"
    elif node.type == "send":
        yield "use a faster network, or run `subframes doctor` on the other host to see what holds it up"
    elif plan and node.producers and plan.context.outputs and not plan.is_decoupled:
        wanted = math.ceil(node.replicas * needed / (_SAFE_SHARE * max(reached, 1e-3)))
        if (replicas := min(wanted, available_cores(), MAX_REPLICAS)) > node.replicas:
            setting = _set(name, replicas=replicas)
            yield f"if it keeps nothing from one message to the next, run several: {setting}"


def _faster_solvers(
    graph: Graph, name: str, nodes: dict[str, Fared], reached: float, needed: float
) -> Iterator[str]:
    """Each is timed here, beside the present one."""
    camera, present = specs.camera_of(graph.nodes[name].context.outputs[MAIN]), params_of(graph, name)
    description, seconds = _timed(camera, present)
    for changes in _OTHER_SOLVERS:
        try:
            other, other_seconds = _timed(camera, present.model_copy(update=changes))
        except InputError:
            continue
        if not description.startswith(other) and (gain := seconds / other_seconds) > _LEAST_GAIN:
            # The other nodes take what they took before, and the next slowest sets a limit of its own.
            saved = min(nodes[name].seconds_each or seconds, 1 / reached) * (1 - 1 / gain)
            rate = 1 / max(
                [1 / reached - saved, *(x.seconds_each for key, x in nodes.items() if key != name)]
            )
            outlook = f"for an estimated {figure(rate)}/s: {_set(name, **changes)}"
            yield f"solve {gain:.1f} times as fast, at another quality, {outlook}"
            if rate * _SAFE_SHARE > needed:
                return


def _timed(camera: Camera, settings: SolverSettings) -> tuple[str, float]:
    solver = Reconstructor(camera, **settings.model_dump() | {"check_mask": False})
    # Noise, so that no solver can take it for a still or empty scene.
    light = np.random.default_rng(0).uniform(1, 100, camera.measurement_shape).astype(np.float32)
    solver.warm_up()
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS:
        start = time.perf_counter()
        solver.solve(camera.counts_of(light), 0, False, None)
        times.append(time.perf_counter() - start)
    return solver.description, min(times)


def _crop(camera: Camera, share: float) -> list[int] | None:
    """That share of the pixels now in use, in multiples of 16 and keeping the Bayer order."""
    top, left, height, width = camera.readout.region
    new_height, new_width = (int(side * math.sqrt(share)) // 16 * 16 for side in (height, width))
    if min(new_height, new_width) < _LEAST_SIDE or camera.readout.mirror != "none":
        return None
    return [top + (height - new_height) // 4 * 2, left + (width - new_width) // 4 * 2, new_height, new_width]


def _later_work(nodes: dict[str, Fared]) -> Iterator[str]:
    types = {name: node.type for name, node in nodes.items()}
    if "reconstruct" not in types.values():
        return
    yield "reconstruct only around motion, behind a `trigger`: see `subframes init --example recorder`"
    raws = [name for name in nodes if types[name] == "record.raw"]
    if not raws and "receive" not in types.values():
        yield "add a `record.raw`, from which `subframes fill` can decode what was dropped"
    elif (
        raws
        and "record.video" in types.values()
        and not any(nodes[x].dropped for x in (next(iter(nodes)), raws[0]))
    ):
        yield f"leave it: `{raws[0]}` dropped nothing, so `subframes fill` can close the video's gaps later"


def _set(target: str, **changes: object) -> str:
    values = {key: str(value).replace(" ", "") for key, value in changes.items()}
    return " ".join(f"--set {shlex.quote(f'{target}.{key}={value}')}" for key, value in values.items())
