"""Observes a graph through its status: one that runs already, or a trial that leaves nothing behind."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from subframes.cli.doctor.settings import class_of, params_of
from subframes.cli.doctor.throughput import Nodes, fed_by, observed
from subframes.errors import RunError
from subframes.imaging.files.atomic import nearest_existing
from subframes.nodes.capture.playback import PlaybackParams
from subframes.nodes.graph_process import GraphProcess
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.status import read_status
from subframes.yaml_document import Document

LEFT_OUT = ("send", "receive", "output.zmq", "output.pipe")
"""Through these types of node, other hosts and programs would take a trial for the real thing."""

# A graph that is too slow for three results in the time given is watched for up to this many times as long.
_LEAST_RESULTS, _MOST_EXTENSION = 3, 6
_POLL_SECONDS, _PATIENCE_SECONDS = 0.25, 10


def watch(run: str, seconds: float) -> Nodes:
    """Returns what the nodes did for that long, or until the run ended."""
    first, began = read_status(run, _PATIENCE_SECONDS), time.monotonic()
    nodes = observed(first, first)
    while (elapsed := time.monotonic() - began) < seconds * _MOST_EXTENSION:
        sources = [name for name, node in nodes.items() if node["processed"] and not node["producers"]]
        counts = [node["processed"] for name in sources for node in fed_by(nodes, name).values()]
        if elapsed >= seconds and min(counts, default=0) >= _LEAST_RESULTS:
            break
        time.sleep(_POLL_SECONDS)
        try:
            nodes = observed(first, read_status(run, _PATIENCE_SECONDS))
        except RunError:
            break
    return nodes


def run_trial(graph: Graph, overrides: Sequence[str], seconds: float) -> Nodes:
    """Records into temporary folders on the same disks, takes no fixed port, and calls no other host."""
    with ExitStack() as stack:
        config = Path(stack.enter_context(TemporaryDirectory(prefix="subframes-doctor-")), graph.config.name)
        tried = {name for name, plan in graph.nodes.items() if plan.type not in LEFT_OUT}
        content = Document(graph.config).content
        left_out = {*content["nodes"], *graph.nodes, *(graph.hosts.places if graph.hosts else ())} - tried
        content["nodes"] = {name: keys for name, keys in content["nodes"].items() if name in tried}
        config.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
        settings = [
            x for x in overrides if x.removeprefix("nodes.").replace("=", ".").split(".")[0] not in left_out
        ]
        settings += ["hosts=", "metrics=", *_diversions(graph, tried, stack)]
        process = GraphProcess([*(f"--set={x}" for x in settings), f"--folder={graph.folder}", str(config)])
        try:
            process.has_started.wait()
            process.check()
            nodes = watch(process.run, seconds) if process.run and not process.has_ended.is_set() else {}
            process.check()
            return nodes
        finally:
            while not process.has_ended.is_set():  # Asked again, it gives up what is queued.
                process.stop()
                process.has_ended.wait(1.5)


def _diversions(graph: Graph, names: set[str], stack: ExitStack) -> Iterator[str]:
    for name in names:
        params = params_of(graph, name)
        for key in class_of(graph, name).writes:
            if path := getattr(params, key):
                disk = nearest_existing(path if key == "directory" else path.parent)
                folder = stack.enter_context(TemporaryDirectory(prefix=".subframes-doctor-", dir=disk))
                yield f"nodes.{name}.{key}={json.dumps(str(Path(folder, path.name)), ensure_ascii=False)}"
        if isinstance(params, PlaybackParams):  # Or a short file would end before it could be timed.
            yield f"nodes.{name}.loop=true"
        if graph.nodes[name].type == "preview":
            yield f"nodes.{name}.port=0"
