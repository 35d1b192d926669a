"""A live stream between two hosts on this machine, through a relay that delays it."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import yaml
from daemon import Daemon, wait_until
from yardsticks import Report

from subframes.pipeline.remote.keys import public_key_of, write_secret_key
from subframes.pipeline.status import read_status

ROUND_TRIP_SECONDS, FPS, COUNT = 0.1, 30, 450


def relay(listener: socket.socket, port: int) -> None:
    """Joins each caller to that port, and delays both directions by half of the round trip."""

    def read(source: socket.socket, delayed: SimpleQueue) -> None:
        with suppress(OSError):
            while data := source.recv(2**20):
                delayed.put((time.monotonic() + ROUND_TRIP_SECONDS / 2, data))
        delayed.put(None)

    def write(target: socket.socket, delayed: SimpleQueue) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for due, data in iter(delayed.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    while True:
        caller, _ = listener.accept()
        try:
            callee = socket.create_connection(("127.0.0.1", port))
        except ConnectionError:
            caller.close()
            continue
        for source, target in ((caller, callee), (callee, caller)):
            delayed = SimpleQueue()
            for work, end in ((read, source), (write, target)):
                threading.Thread(target=work, args=(end, delayed), daemon=True).start()


def between_hosts(folder: Path, report: Report) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=relay, args=(listener, port), daemon=True).start()
    hosts = {"near": {"nodes": ["capture"]}, "far": {"nodes": ["sink"]}}
    for name, host in hosts.items():
        (folder / name).mkdir()
        write_secret_key(key := folder / name / f"{name}.key")
        host["key"] = public_key_of(key)
    nodes = {
        "capture": {"type": "free_running:FreeRunning", "folder": "."},
        "sink": {"type": "free_running:Tally", "input": "capture", "folder": "."},
    }
    for name, address in (("near", listener.getsockname()[1]), ("far", port)):
        hosts["far"]["address"] = f"127.0.0.1:{address}"
        config = {"camera": {"mask": "../mask.npy", "fps": FPS}, "hosts": hosts, "nodes": nodes}
        (folder / name / "graph.yaml").write_text(yaml.safe_dump(config))
    with ThreadPoolExecutor() as threads:
        far, near = threads.map(Daemon, (folder / "far", folder / "near"))
    try:
        wait_until(lambda: far.events("stream changed"), "the stream")
        time.sleep(2)
        before = read_status(near.run)["nodes"]["capture>far"]
        time.sleep(COUNT / FPS)
        after = read_status(near.run)["nodes"]["capture>far"]
    finally:
        near.finish(interrupt=True)
        far.finish(interrupt=True)
    sent, dropped = (after[key] - before[key] for key in ("processed", "dropped"))
    what = f"256x256 at {FPS} fps over a round trip of {1e3 * ROUND_TRIP_SECONDS:.0f} ms"
    report.add(what, f"{sent} delivered, {dropped} dropped", "none dropped", sent > 0 and not dropped)
