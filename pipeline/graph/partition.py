"""Cuts one host's part out of a graph, with a sender or a receiver for each stream that crosses."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address
from typing import Any, NamedTuple

from subframes.pipeline.graph.config import NodeConfig, QueueSettings, read_entry, read_queue
from subframes.pipeline.graph.hosts import Address, Hosts
from subframes.pipeline.graph.registry import load_node_class
from subframes.pipeline.graph.wiring import Wiring
from subframes.pipeline.node import Node, Observer
from subframes.pipeline.remote.receiver import Receiver
from subframes.pipeline.remote.sender import Sender
from subframes.pipeline.streams import MAIN
from subframes.yaml_document import Document


class RemoteLink(NamedTuple):
    producer: str
    port: str
    to_host: str

    @property
    def stream(self) -> str:
        return self.producer if self.port == MAIN else f"{self.producer}.{self.port}"


def entries_of_part(
    document: Document, wiring: Wiring, hosts: Hosts, built_in: Mapping[str, str]
) -> dict[str, NodeConfig]:
    """Producers come before their consumers. No user's name can hold the `@` or `>` of those added here."""
    crossings = find_crossings(document, wiring, hosts)
    entries, receivers = {}, {}
    for crossing, consumers in crossings.items():
        if crossing.to_host == hosts.own:
            peer = hosts.places[crossing.producer]
            receivers[crossing[:2]] = name = f"{crossing.stream}@{peer}"
            settings = _link_settings(hosts, crossings, crossing, peer)
            settings["address"] = _listening_address(hosts, crossing.to_host)
            entries[name] = _entry(Receiver, "receive", settings, {}, QueueSettings(), consumers[0])
    for name in (name for name in wiring if hosts.places[name] == hosts.own):
        entry = read_entry(document, name, built_in)
        inputs = {key: (receivers[x], MAIN) if x in receivers else x for key, x in entry.inputs.items()}
        entries[name] = replace(entry, inputs=inputs)
    for crossing, consumers in crossings.items():
        if hosts.places[crossing.producer] == hosts.own:
            settings = _link_settings(hosts, crossings, crossing, crossing.to_host)
            entries[f"{crossing.stream}>{crossing.to_host}"] = _sender(
                document, crossing, consumers, settings, built_in
            )
    _check_inputs_start_together(document, entries)
    return entries


def find_crossings(document: Document, wiring: Wiring, hosts: Hosts) -> dict[RemoteLink, list[str]]:
    """Each stream travels to a host once, however many consumers it has there."""
    crossings: dict[RemoteLink, list[str]] = {}
    for consumer, references in wiring.items():
        host = hosts.places[consumer]
        for producer, port in references:
            if hosts.places[producer] != host:
                crossings.setdefault(RemoteLink(producer, port, host), []).append(consumer)
                if not hosts.by_name[host].address:
                    message = (
                        f"is required, since `{consumer}` takes a stream from `{hosts.places[producer]}`"
                    )
                    raise document.error(("hosts", host, "address"), message)
    return crossings


def _link_settings(
    hosts: Hosts, crossings: Mapping[RemoteLink, object], crossing: RemoteLink, peer: str
) -> dict[str, Any]:
    address = hosts.by_name[crossing.to_host].address
    assert address and hosts.own
    to_start = sorted(other for other in crossings if other.to_host == crossing.to_host)
    return {
        "stream": crossing.stream,
        "address": address.name,
        "port": address.port + to_start.index(crossing),
        "key_file": str(hosts.key_file(hosts.own)),
        "peer": peer,
        "peer_key": hosts.by_name[peer].key,
    }


def _listening_address(hosts: Hosts, name: str) -> str:
    host = hosts.by_name[name]
    assert isinstance(host.address, Address)
    with suppress(ValueError):
        return str(host.listen or ip_address(host.address.name))
    # A machine often takes its own name for loopback, where no other could reach it.
    return "127.0.0.1" if host.address.name == "localhost" else "0.0.0.0"


def _sender(
    document: Document,
    crossing: RemoteLink,
    consumers: list[str],
    settings: dict[str, Any],
    built_in: Mapping[str, str],
) -> NodeConfig:
    """It stands in for its consumers. Only the built-in ones are sure to be installed on this host too."""
    paths = [built_in.get(document.content["nodes"][name]["type"]) for name in consumers]
    classes = [load_node_class(path, document.folder) if path else Node for path in paths]
    preferences = {
        _preferred_kind(document, name, node_class)
        for name, node_class in zip(consumers, classes, strict=True)
        if not issubclass(node_class, Observer)
    }
    traits = {
        "is_raw_recorder": any(x.is_raw_recorder for x in classes),
        "prefers": preferences.pop() if len(preferences) == 1 else None,
    }
    queues = [read_queue(document, name) for name in consumers]
    policies = {queue.policy for queue in queues}
    queue = QueueSettings(
        size=max((queue.size for queue in queues if queue.size), default=None),
        policy="block" if "block" in policies else None,
    )
    settings["buffer_while_disconnected"] = traits["is_raw_recorder"] or "block" in policies
    inputs = {MAIN: (crossing.producer, crossing.port)}
    entry = _entry(Sender, "send", settings, inputs, queue, consumers[0])
    return replace(entry, node_class=type("Sender", (Sender,), traits))


def _preferred_kind(document: Document, name: str, node_class: type[Node]) -> str | None:
    given = document.content["nodes"][name].items()
    settings = {key: value for key, value in given if key in node_class.Params.model_fields}
    return node_class.preferred_kind(document.validated(node_class.Params, ("nodes", name), settings))


def _entry(
    node_class: type[Node],
    type_name: str,
    settings: dict[str, Any],
    inputs: dict[str, tuple[str, str]],
    queue: QueueSettings,
    consumer: str,
) -> NodeConfig:
    import_path = f"{node_class.__module__}:{node_class.__name__}"
    params = node_class.Params(**settings)
    return NodeConfig(
        ("nodes", consumer), type_name, import_path, node_class, settings, params, inputs, queue
    )


def _check_inputs_start_together(document: Document, entries: dict[str, NodeConfig]) -> None:
    """A node starts once all of its streams have come, and would miss the start of the first."""
    origins: dict[str, set[str]] = {}
    for name, entry in entries.items():
        upstream = {origin for producer, _ in entry.inputs.values() for origin in origins[producer]}
        origins[name] = upstream or {name if entry.receives else ""}
        if len(origins[name]) > 1 and not entry.observes:
            message = "these reach its host separately; run it on the host where they part"
            raise document.error((*entry.keys, "input"), message)
