"""Checks shapes, types, files and memory along a whole graph, before any process starts."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from subframes.errors import InputError, SettingError, suggestion
from subframes.pipeline.graph.config import NodeConfig, read_entries
from subframes.pipeline.graph.hosts import Hosts, read_hosts
from subframes.pipeline.graph.model import Graph, Link, MetricsSettings, NodePlan, Policy
from subframes.pipeline.graph.origin import Origin
from subframes.pipeline.graph.user_code import code_digest
from subframes.pipeline.graph.wiring import read_wiring
from subframes.pipeline.node import Context, Node, Source
from subframes.pipeline.remote.stream_info import StreamInfo
from subframes.pipeline.streams import MAIN, Spec
from subframes.process import available_cores
from subframes.yaml_document import Document

_DEFAULT_QUEUE_SIZE = 4
_DEFAULT_QUEUE_BYTES, _WAITING_QUEUE_BYTES = 64 * 2**20, 8 * 2**20
# Seconds, and the bytes that they may take. Where memory is cheap, it outlasts a hang and a slow restart.
_RAW_QUEUES = ((4, 384 * 2**20), (30, 64 * 2**20))


def plan_graph(
    document: Document,
    built_in: Mapping[str, str],
    shared: Mapping[str, Any],
    origin: Origin,
    offers: Mapping[str, StreamInfo],
    before: Graph | None,
) -> Graph:
    """`built_in` maps type names to `module:Class`; `shared` is handed to each node's `describe`.

    Of a graph with several hosts it plans this one's part. If it cannot tell which this is, it plans
    the whole, unless that is to be run. Nodes that no new offer touches stay as they were `before`.
    """
    wiring = read_wiring(document)
    if hosts := read_hosts(document, wiring, origin.host):
        from subframes.pipeline.graph import partition  # Only now, as it slows the start.

        partition.find_crossings(document, wiring, hosts)
        if origin.to_run and not hosts.own:
            hint = f"pass --host with one of {', '.join(hosts.by_name)}, or keep just its key file here"
            raise document.error(("hosts",), f"cannot tell which one this is; {hint}")
    if hosts and hosts.own:
        entries = partition.entries_of_part(document, wiring, hosts, built_in)
    else:
        entries = read_entries(document, built_in)
    _check_paths_are_apart(document, entries, hosts)
    offers = {name: offer for name, offer in offers.items() if name in entries}
    graph = Graph(
        {},
        [],
        document.path.absolute(),
        document.folder,
        _read_metrics(document),
        hosts,
        hosts.own if hosts else None,
        {name: offer.digest for name, offer in offers.items()},
        origin=replace(origin, text=document.text.decode("latin-1")),
    )
    _plan_nodes(document, graph, entries, shared, offers, before or Graph({}, [], Path()))
    _check_memory(document, graph, entries)
    return graph


def _plan_nodes(
    document: Document,
    graph: Graph,
    entries: dict[str, NodeConfig],
    shared: Mapping[str, Any],
    offers: Mapping[str, StreamInfo],
    before: Graph,
) -> None:
    without_stream: set[str] = set()
    for name, entry in entries.items():
        producers = {producer for producer, _ in entry.inputs.values()}
        if producers & without_stream:
            graph.unplanned[name] = entry.written_folders
            without_stream.add(name)
            continue
        graph.links.extend(_plan_link(document, graph, name, entry, x) for x in entry.inputs)
        is_untouched = all(graph.nodes[x] is before.nodes.get(x) for x in producers)
        if is_untouched and name in before.nodes and graph.offers.get(name) == before.offers.get(name):
            graph.nodes[name] = before.nodes[name]
        else:
            told = {"offer": offers.get(name)} if entry.receives else shared
            graph.nodes[name] = _plan_node(document, graph, name, entries, told)
        if entry.receives and name not in offers:
            without_stream.add(name)


def _read_metrics(document: Document) -> MetricsSettings | None:
    section = document.content.get("metrics", False)
    if section is False:
        return None
    return document.validated(MetricsSettings, ("metrics",), {} if section in (None, True) else section)


def _plan_link(document: Document, graph: Graph, name: str, entry: NodeConfig, input_name: str) -> Link:
    producer, port = entry.inputs[input_name]
    upstream = graph.nodes[producer]
    outputs = upstream.context.outputs
    if not outputs:
        raise document.error((*entry.keys, "input"), f"`{producer}` gives nothing; take its input instead")
    if port not in outputs:
        message = f"`{producer}` has no output `{port}`; {suggestion(port, outputs)}"
        raise document.error((*entry.keys, "input"), message)
    spec = outputs[port]
    if entry.observes:
        if entry.queue.policy:
            message = f"{entry.type_name} takes only what it asks for, so it has no policy"
            raise document.error((*entry.keys, "queue", "policy"), message)
        size = entry.queue.size or max(1, min(spec.parts, _DEFAULT_QUEUE_BYTES // spec.nbytes))
        return Link(producer, port, name, input_name, size, "on_request")
    is_raw = entry.node_class.is_raw_recorder
    drops = not is_raw and (upstream.live or (upstream.on_live_path and entry.node_class.drops_when_behind))
    policy: Policy = entry.queue.policy or ("drop_oldest" if drops and spec.parts == 1 else "block")
    if policy == "drop_oldest" and spec.parts > 1:
        message = (
            f"`{producer}` sends each result in {spec.parts} parts, which belong together; drop at its input"
        )
        raise document.error((*entry.keys, "queue", "policy"), message)
    size = min(_DEFAULT_QUEUE_SIZE, _DEFAULT_QUEUE_BYTES // spec.nbytes)
    if policy == "block" and not upstream.live:  # Its producer can wait, so more would only take memory.
        size = min(size, _WAITING_QUEUE_BYTES // spec.nbytes)
    if upstream.live and (is_raw or entry.node_class.is_decoupled):
        size = max(
            min(round(seconds * (spec.rate or 30)), most // spec.nbytes) for seconds, most in _RAW_QUEUES
        )
    return Link(producer, port, name, input_name, entry.queue.size or max(1, size), policy)


def _plan_node(
    document: Document, graph: Graph, name: str, entries: dict[str, NodeConfig], shared: Mapping[str, Any]
) -> NodePlan:
    entry = entries[name]
    producers = [graph.nodes[producer] for producer, _ in entry.inputs.values()]
    consumers = [other for other in entries.values() if (name, MAIN) in other.inputs.values()]
    deciding = [other for other in consumers if not other.observes] or consumers
    preferences = {other.node_class.preferred_kind(other.params) for other in deciding}
    alike = sum(other.replicas for other in entries.values() if other.node_class is entry.node_class)
    context = Context(
        name,
        inputs={link.input: graph.spec(link) for link in graph.links if link.consumer == name},
        config=shared,
        siblings=[
            other.params for other in entries.values() if other is not entry and other.inputs == entry.inputs
        ],
        peers={other: entries[other].params for other in entries if other != name},
        config_path=graph.config,
        connected_outputs={
            port for other in entries.values() for producer, port in other.inputs.values() if producer == name
        },
        preferred=preferences.pop() if len(preferences) == 1 else None,
        behind_live_source=any(plan.live or plan.context.behind_live_source for plan in producers),
        threads=max(1, int(available_cores() * entry.node_class.core_share / alike)),
        replicas=entry.replicas,
        run=producers[0].context.run if producers and not entry.observes else "",
    )
    is_run = bool(graph.origin and graph.origin.to_run)
    context.keeps_trying = is_run and context.behind_live_source and _is_beside_raw_recorder(name, entries)
    try:
        node = entry.node_class(entry.params, context)
        outputs = node.describe()
        context.outputs = {MAIN: outputs} if isinstance(outputs, Spec) else dict(outputs or {})
        if any(spec.nbytes <= 0 for spec in context.outputs.values()):
            raise InputError("`describe` gave an empty shape")
        if entry.observes and context.outputs:
            raise InputError("`describe` gave an output, which an Observer cannot have")
    except InputError as error:
        keys = (*entry.keys, error.key) if isinstance(error, SettingError) else entry.keys
        raise document.error(keys, str(error)) from error
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:  # A mistake in a user's own node.
        raise document.error(entry.keys, f"`describe` raised {type(error).__name__}: {error}") from error
    source = node if isinstance(node, Source) and node.live else None
    return NodePlan(
        entry.type_name,
        entry.import_path,
        entry.settings,
        context,
        live=bool(source),
        is_raw_recorder=node.is_raw_recorder,
        is_decoupled=node.is_decoupled,
        on_live_path=bool(source) or (any(plan.on_live_path for plan in producers) and not node.is_decoupled),
        hang_seconds=entry.watch.hang_seconds,
        written_folders=entry.written_folders,
        observes=entry.observes,
        replicas=entry.replicas,
        gpus=entry.gpus,
        takes_trigger=entry.node_class.on_trigger_signal is not Node.on_trigger_signal,
        in_flight=node.in_flight,
        silence_seconds=entry.watch.silence_seconds,
        may_be_idle=not source or source.may_be_idle,
        depends_on_meta=not source or source.depends_on_meta,
        can_overlap=bool(source and source.can_overlap),
        code_digest=code_digest(entry.import_path),
    )


def _is_beside_raw_recorder(name: str, entries: dict[str, NodeConfig]) -> bool:
    """Whether there is a raw recorder which does not depend on that node."""
    dependent = {name}
    for other, entry in entries.items():
        if any(producer in dependent for producer, _ in entry.inputs.values()):
            dependent.add(other)
    return any(x.node_class.is_raw_recorder for other, x in entries.items() if other not in dependent)


def _check_paths_are_apart(document: Document, entries: dict[str, NodeConfig], hosts: Hosts | None) -> None:
    places = hosts.places if hosts else {}
    paths = {
        (name, key): value.resolve()
        for name, entry in entries.items()
        for key, value in entry.params
        if isinstance(value, Path)
    }
    for (name, key), path in paths.items():
        others = [other for (other, _), other_path in paths.items() if other != name and other_path == path]
        others = [other for other in others if places.get(other) == places.get(name)]
        if others and key in entries[name].node_class.writes:
            raise document.error(("nodes", name, key), f"`{others[0]}` uses {path} too; choose another")


def _check_memory(document: Document, graph: Graph, entries: dict[str, NodeConfig]) -> None:
    """Half of the memory is left for the nodes themselves, and on a Jetson for the GPU."""
    budget = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
    needs = graph.shared_bytes()
    if sum(needs.values()) > budget:
        producer, port = max(needs, key=needs.__getitem__)
        largest = max(graph.links_from(producer, port), key=lambda link: link.size, default=None)
        message = (
            f"the queues need {sum(needs.values()) / 1e9:.1f} GB, and half of this machine's memory is "
            f"{budget / 1e9:.1f} GB; make this queue or the frames smaller"
        )
        keys = (*entries[largest.consumer].keys, "queue", "size") if largest else entries[producer].keys
        raise document.error(keys, message)
