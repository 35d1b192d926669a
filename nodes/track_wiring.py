"""Puts a `track` node before each `reconstruct` node with replicas, as each of those sees only a share."""

from __future__ import annotations

from typing import Any

from subframes.yaml_document import Document


def add_trackers(document: Document) -> None:
    """Edits the config before it is checked, and so leaves alone whatever is not well formed."""
    nodes = document.content.get("nodes")
    if not isinstance(nodes, dict):
        return
    for name, keys in list(nodes.items()):
        if _type_of(keys) != "reconstruct" or not _has_replicas(keys):
            continue
        producer = keys.get("input")
        producer = producer.get("main") if isinstance(producer, dict) else producer
        if not isinstance(producer, str) or _type_of(nodes.get(producer.partition(".")[0])) in (
            None,
            "track",
        ):
            continue
        tracker = f"{name[:48]}_track"
        while tracker in nodes:
            tracker += "_"
        options = {key: keys[key] for key in ("track", "check_mask") if isinstance(keys.get(key), bool)}
        # It has no host of its own, so it runs where its input is made.
        nodes[tracker] = {"type": "track", "input": producer, **options}
        keys["input"] = tracker


def _type_of(keys: object) -> object:
    return keys.get("type") if isinstance(keys, dict) else None


def _has_replicas(keys: dict[str, Any]) -> bool:
    replicas, gpus = keys.get("replicas"), keys.get("gpus")
    return replicas > 1 if isinstance(replicas, int) else isinstance(gpus, list) and len(gpus) > 1
