"""A graph on two hosts: a folder and a key for each, and if need be a network namespace."""

import os
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from subframes.pipeline.remote.keys import public_key_of, write_secret_key

HOSTS = ("jetson", "server")


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return f"127.0.0.1:{taken.getsockname()[1]}"


def write_hosts(folder, nodes, on_jetson, on_server, address=None, **camera):
    """Returns each host's folder. Both hold the config, and only the Jetson's the mask."""
    hosts = {
        "jetson": {"nodes": on_jetson, "address": free_address()},
        "server": {"nodes": on_server, "address": address or free_address()},
    }
    for name in HOSTS:
        (folder / name).mkdir()
        write_secret_key(key := folder / name / f"{name}.key")
        hosts[name]["key"] = public_key_of(key)
    config = {"camera": {"mask": "mask.npy", **camera}, "hosts": hosts, "nodes": nodes}
    for name in HOSTS:
        (folder / name / "graph.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    shutil.copy(folder / "mask.npy", folder / "jetson")
    return [folder / name for name in HOSTS]


class Cable:
    """Joins two network namespaces, which reach nothing else."""

    SERVER = "10.0.0.2"

    def __init__(self, namespaces):
        self._namespaces = dict(zip(HOSTS, namespaces, strict=True))
        self._ip("jetson", f"link add cable type veth peer name cable netns {namespaces[1]}")
        for number, host in enumerate(HOSTS, 1):
            self._ip(host, f"address add 10.0.0.{number}/24 dev cable")
            self._ip(host, "link set cable up")

    def on(self, host):
        return ["ip", "netns", "exec", self._namespaces[host]]

    def cut(self):
        self._ip("server", "link set cable down")

    def mend(self):
        self._ip("server", "link set cable up")

    def _ip(self, host, command):
        subprocess.run(["ip", "-n", self._namespaces[host], *command.split()], check=True)


@contextmanager
def cable():
    names = [f"subframes-test-{os.getpid()}-{secrets.token_hex(2)}-{host}" for host in HOSTS]
    with ExitStack() as cleanup:
        for name in names:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
                pytest.skip("network namespaces cannot be made here")
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", name])
        yield Cable(names)
