"""Puts a `track` node before each `reconstruct` node that would see too little of its stream to track it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from subframes.yaml_document import Document

_PLAYBACK = ("capture.file", "capture.simulate")


def add_trackers(document: Document) -> None:
    """Edits the config before it is checked, and so leaves alone whatever is not well formed.

    Each replica sees only its share of the measurements. And behind a live source a slow solver drops some,
    while the phase of a to-and-fro mask shows only in consecutive ones.
    """
    nodes = document.content.get("nodes")
    if not isinstance(nodes, dict):
        return
    for name, keys in list(nodes.items()):
        if not isinstance(keys, dict) or keys.get("type") != "reconstruct":
            continue
        upstream = list(_upstream(keys, nodes))
        kinds = [node.get("type") for node in upstream]
        if not upstream or "track" in kinds or keys.get("track") is keys.get("check_mask") is False:
            continue
        source = upstream[-1]
        # A trigger reads its events back from the recording, and drops none of their measurements.
        may_drop = "trigger" not in kinds and (kinds[-1] not in _PLAYBACK or source.get("realtime") is True)
        if _has_replicas(keys) or (may_drop and keys.get("track") is not False and _sweeps(document, source)):
            tracker = f"{str(name)[:48]}_track"
            while tracker in nodes:
                tracker += "_"
            options = {key: keys[key] for key in ("track", "check_mask") if isinstance(keys.get(key), bool)}
            # It has no host of its own, so it runs where its input is made.
            nodes[tracker] = {"type": "track", "input": keys["input"], **options}
            keys["input"] = tracker


def _upstream(keys: dict[str, Any], nodes: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The nodes before this one, nearest first, along each one's first input."""
    for _ in nodes:  # A cycle is reported later.
        given = keys.get("input")
        given = next(iter(given.values()), None) if isinstance(given, dict) else given
        if not isinstance(producer := nodes.get(str(given).partition(".")[0]), dict):
            return
        yield (keys := producer)


def _has_replicas(keys: dict[str, Any]) -> bool:
    replicas, gpus = keys.get("replicas"), keys.get("gpus")
    return replicas > 1 if isinstance(replicas, int) else isinstance(gpus, list) and len(gpus) > 1


def _sweeps(document: Document, source: dict[str, Any]) -> bool:
    """Whether the mask moves to and fro."""
    if source.get("type") == "capture.simulate" and (source.get("rig") == "piezo" or source.get("step")):
        return True
    section = document.content.get("camera")
    camera = {"file": section} if isinstance(section, str) else section if isinstance(section, dict) else {}
    # All hosts must plan the same nodes, and some may lack the camera file.
    if "order" not in camera and isinstance(camera.get("file"), str) and "hosts" not in document.content:
        with suppress(ValueError, RuntimeError):  # The camera's own reader says what is wrong with its file.
            camera = Document(document.folder / Path(camera["file"]).expanduser()).content
    return camera.get("order") == "alternate"
