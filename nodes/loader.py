"""The built-in node types, and the loading of a config that uses them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from subframes.errors import InputError, suggestion
from subframes.imaging.files.camera_file import read_camera_settings
from subframes.nodes.track_wiring import add_trackers
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.graph.origin import Origin
from subframes.pipeline.graph.planner import plan_graph
from subframes.pipeline.remote.stream_info import StreamInfo
from subframes.yaml_document import Document

BUILT_IN = {
    "capture.file": "subframes.nodes.capture.file:CaptureFile",
    "capture.simulate": "subframes.nodes.capture.simulate:CaptureSimulate",
    "capture.v4l2": "subframes.nodes.capture.v4l2:CaptureV4l2",
    "capture.genicam": "subframes.nodes.capture.genicam:CaptureGenicam",
    "capture.pipe": "subframes.nodes.capture.pipe:CapturePipe",
    "trigger": "subframes.nodes.trigger.node:Trigger",
    "track": "subframes.nodes.track:Track",
    "bayer_split": "subframes.nodes.bayer_split:BayerSplit",
    "reconstruct": "subframes.nodes.reconstruct:Reconstruct",
    "demosaic": "subframes.nodes.demosaic:Demosaic",
    "record.raw": "subframes.nodes.record.raw:RecordRaw",
    "record.array": "subframes.nodes.record.array:RecordArray",
    "record.video": "subframes.nodes.record.video:RecordVideo",
    "output.zmq": "subframes.nodes.output.zmq:OutputZmq",
    "output.pipe": "subframes.nodes.output.pipe:OutputPipe",
    "preview": "subframes.nodes.preview:Preview",
}
_SECTIONS = ("camera", "nodes", "hosts", "metrics")


def load_graph(
    path: Path,
    overrides: Iterable[str] = (),
    host: str | None = None,
    to_run: bool = False,
    folder: Path | None = None,
) -> Graph:
    """Reads and checks a config. An override is `node.key=value` or `section.key=value`."""
    origin = Origin(
        f"{__name__}:plan_origin", str(path), tuple(overrides), host, to_run, str(folder) if folder else None
    )
    return plan_origin(origin, {}, None)


def plan_origin(origin: Origin, offers: Mapping[str, StreamInfo], before: Graph | None) -> Graph:
    text = None if origin.text is None else origin.text.encode("latin-1")
    document = Document(Path(origin.path), Path(origin.folder) if origin.folder else None, text)
    for key in document.content:
        if key not in _SECTIONS:
            raise document.error((key,), f"unknown key; {suggestion(key, _SECTIONS)}")
    for override in origin.overrides:
        _apply(document, override)
    add_trackers(document)
    # A host that only receives gets the camera with the stream, and need not have its files.
    shared = _CameraOnDemand(document) if "hosts" in document.content else _camera_section(document)
    return plan_graph(document, BUILT_IN, shared, origin, offers, before)


def _camera_section(document: Document) -> dict[str, Any]:
    return {"camera": read_camera_settings(document)}


class _CameraOnDemand(dict[str, Any]):
    def __init__(self, document: Document) -> None:
        self._document = document

    def __missing__(self, key: str) -> Any:
        self.update(section := _camera_section(self._document))
        return section[key]


def _apply(document: Document, override: str) -> None:
    target, equals, value = override.partition("=")
    keys, place = tuple(key.strip() for key in target.split(".")), f"--set {override}"
    nodes = document.content.get("nodes")
    names = list(nodes) if isinstance(nodes, dict) else []
    if equals and keys in (("hosts",), ("metrics",)):
        document.override(keys, value, place)
        return
    if not equals or len(keys) < 2 or not all(keys):
        raise InputError(f"{place}: write it as node.key=value")
    if keys[0] in names:
        keys = ("nodes", *keys)
    elif keys[0] not in _SECTIONS:
        raise InputError(f"{place}: there is no node `{keys[0]}`; {suggestion(keys[0], [*names, 'camera'])}")
    elif keys[0] == "camera" and isinstance(camera_file := document.content.get("camera"), str):
        document.content["camera"] = {"file": camera_file}
    document.override(keys, value, place)
