"""Reads the `hosts:` section of a config: who they are, which nodes each runs, and which one this is."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

from pydantic import BeforeValidator, IPvAnyAddress

from subframes.errors import InputError, suggestion
from subframes.pipeline.graph.wiring import Wiring
from subframes.pipeline.node import Params
from subframes.settings import ConfigPath
from subframes.yaml_document import Document

DEFAULT_PORT = 7410
HOST_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}")
HOST_NAME_RULE = "a host's name is up to 64 letters, digits, `_` and `-`"


class Address(NamedTuple):
    name: str
    port: int


def _parse_address(value: object) -> Address:
    match = re.fullmatch(r"([\w.-]{1,253}|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?", str(value), re.ASCII)
    if not isinstance(value, str) or not match or not 0 < int(match[2] or DEFAULT_PORT) <= 65400:
        raise ValueError(f"should be a name or IP address, as in 10.0.0.2:{DEFAULT_PORT}, not `{value}`")
    return Address(urlsplit(f"//{match[1]}").hostname or "", int(match[2] or DEFAULT_PORT))


def _parse_key(value: object) -> str:
    # The value is not repeated, as it may be the secret.
    if not re.fullmatch(r"[0-9a-f]{64}", str(value)):
        raise ValueError("should be the public key that `subframes init --key NAME` prints")
    return str(value)


class Host(Params):
    key: Annotated[str, BeforeValidator(_parse_key)]
    nodes: tuple[str, ...] = ()
    address: Annotated[Address, BeforeValidator(_parse_address)] | None = None
    listen: IPvAnyAddress | None = None
    key_file: ConfigPath | None = None


@dataclass(frozen=True)
class Hosts:
    by_name: dict[str, Host]
    places: dict[str, str]
    """The host of each node."""
    own: str | None
    folder: Path

    def key_file(self, name: str) -> Path:
        return self.by_name[name].key_file or key_file_in(self.folder, name)


def key_file_in(folder: Path, host: str) -> Path:
    return folder / f"{host}.key"


def read_hosts(document: Document, wiring: Wiring, wanted: str | None) -> Hosts | None:
    """Unless one is `wanted`, this host is the only one whose secret key is here."""
    section = document.content.get("hosts")
    if section is None:
        if wanted:
            raise InputError(f"--host {wanted}: {document.path} has no `hosts:` section")
        return None
    if not isinstance(section, dict) or not section:
        raise document.error(("hosts",), "should map names to hosts, each with its `key` and `nodes`")
    for name in section:
        if not HOST_NAME.fullmatch(name):
            raise document.error(("hosts", name), HOST_NAME_RULE)
    by_name = {name: document.validated(Host, ("hosts", name), values) for name, values in section.items()}
    if wanted and wanted not in by_name:
        raise InputError(f"--host {wanted}: there is no such host; {suggestion(wanted, by_name)}")
    hosts = Hosts(by_name, _places(document, wiring, by_name), wanted, document.folder)
    here = [wanted] if wanted else [name for name in by_name if hosts.key_file(name).exists()]
    if len(here) != 1:
        return hosts
    _check_own_key(document, hosts, here[0])
    return Hosts(by_name, hosts.places, here[0], document.folder)


def _places(document: Document, wiring: Wiring, hosts: dict[str, Host]) -> dict[str, str]:
    places: dict[str, str] = {}
    for name, host in hosts.items():
        keys = ("hosts", name, "nodes")
        if not host.nodes:
            raise document.error(keys, "is required; list the first of the nodes that run there")
        for node in host.nodes:
            if node not in wiring:
                raise document.error(keys, f"there is no node `{node}`; {suggestion(node, wiring)}")
            if places.setdefault(node, name) != name:
                raise document.error(keys, f"`{node}` already runs on `{places[node]}`")
    for node, references in wiring.items():
        if node not in places:
            upstream = {places[producer] for producer, _ in references}
            if len(upstream) != 1:
                raise document.error(("nodes", node), "has no host; list it under the `nodes:` of one")
            places[node] = upstream.pop()
    return places


def _check_own_key(document: Document, hosts: Hosts, name: str) -> None:
    from subframes.pipeline.remote.keys import public_key_of  # Only now, as it slows the start.

    path, keys = hosts.key_file(name), ("hosts", name, "key")
    if not path.exists():
        raise document.error(
            keys, f"its secret is not at {path}; make one with `subframes init --key {name}`"
        )
    if (public := public_key_of(path)) != hosts.by_name[name].key:
        raise document.error(keys, f"does not belong to {path}, whose public key is {public}")
