"""Runs `subframes run` as a user would, for the benchmarks to watch and disturb."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

PATIENCE = 240


def write_config(folder: Path, nodes: dict, **camera: object) -> None:
    (folder / "graph.new").write_text(yaml.safe_dump({"camera": camera, "nodes": nodes}, sort_keys=False))
    (folder / "graph.new").rename(folder / "graph.yaml")


def wait_until(condition, what: str):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.05)
    return result


class Daemon:
    def __init__(self, folder: Path, search_first: Path | None = None) -> None:
        self.log_path = log_path = folder / f"log-{time.monotonic_ns()}.jsonl"
        searched = filter(None, [search_first, Path(__file__).parent, *sys.path])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, searched))}
        with log_path.open("w") as log:
            command = [sys.executable, "-m", "subframes", "run", "graph.yaml"]
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stderr=self.route(log))
        started = wait_until(lambda: self.events("running"), "the start")[0]
        self.run, self._first_pids = started["run"], started["pids"]

    def route(self, log):
        """Returns what the graph is to write its log to."""
        return log

    def events(self, name: str) -> list[dict]:
        text = self.log_path.read_text()
        if self.process.poll():
            raise RuntimeError(f"it ended with status {self.process.returncode}:\n{text[-2000:]}")
        lines = [json.loads(x) for x in text.splitlines(keepends=True) if x[0] == "{" and x[-1] == "\n"]
        return [line for line in lines if line["event"] == name]

    def pids(self) -> dict[str, int]:
        return self._first_pids | {event["node"]: event["pid"] for event in self.events("node started")}

    def usage(self) -> tuple[float, int]:
        """Megabytes of all processes, with shared pages counted once, and their file descriptors."""
        family = [supervisor := psutil.Process(self.process.pid), *supervisor.children()]
        megabytes = descriptors = 0
        for process in family:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # It has just ended.
                megabytes += process.memory_full_info().pss / 1e6
                descriptors += process.num_fds()
        return megabytes, descriptors

    def finish(self, interrupt: bool = False) -> dict:
        if interrupt:
            self.process.terminate()
        self.process.wait()
        return self.events("finished")[0]
