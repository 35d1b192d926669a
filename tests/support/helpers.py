"""Shared by the tests: scenes, configs, and the command line as a real process."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import yaml

from subframes.imaging.recordings.raw.index import readable_segments, segment_paths
from subframes.imaging.simulation.scene import Scene
from subframes.nodes.loader import load_graph
from subframes.pipeline.status import read_status
from subframes.pipeline.supervisor.loop import Supervisor

COMMAND = [sys.executable, "-m", "subframes"]
_SEARCHED = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(_SEARCHED)}
PATIENCE = 90


def scene_frames(count, size=(32, 48), colour=False, per_exposure=8):
    scene = Scene(size, colour)
    return np.stack([scene.at(n / per_exposure) for n in range(count)]).astype(np.float32)


def write_config(folder, nodes, name="graph.yaml", **camera):
    path = folder / name
    path.write_text(
        yaml.safe_dump({"camera": {"mask": "mask.npy", **camera}, "nodes": nodes}, sort_keys=False)
    )
    return path


def run_nodes(folder, nodes, **camera):
    return Supervisor(load_graph(write_config(folder, nodes, **camera))).run()


def subframes(*arguments, cwd=None, status=0):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == status, result.stderr
    assert status != 2 or "Traceback" not in result.stderr
    return result


def json_lines(path):
    lines = Path(path).read_text().splitlines(keepends=True) if Path(path).exists() else []
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


def raw_entries(folder):
    segments = readable_segments(segment_paths(folder) if folder.exists() else [])
    return [segment.entry(chunk) for segment in segments for chunk in segment.chunks()]


def accounted_for(*paths):
    """The sequence numbers that sidecars or probes list, as measurements or within gaps."""
    lines = [line for path in paths for line in json_lines(path) if "sequence" in line or "gap" in line]
    return [
        n for x in lines for n in (range(x["gap"], x["gap"] + x["length"]) if "gap" in x else [x["sequence"]])
    ]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Running:
    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path

    def events(self, name):
        return [line for line in json_lines(self.log_path) if line["event"] == name]

    def wait_for_event(self, name, count=1):
        wait_for(lambda: len(self.events(name)) >= count or self.process.poll() is not None)
        assert len(self.events(name)) >= count, self.log_path.read_text()
        return self.events(name)[count - 1]

    def snapshot(self):
        return read_status(self.wait_for_event("running")["run"])

    def pid_of(self, node):
        restarts = [event["pid"] for event in self.events("node started") if event["node"] == node]
        return [self.wait_for_event("running")["pids"][node], *restarts][-1]

    def stop(self):
        self.process.terminate()
        assert self.status() == 0, self.log_path.read_text()
        return self.events("finished")[0]

    def status(self):
        return self.process.wait(PATIENCE)


@contextmanager
def running(*arguments, cwd, environment=None, packages=None, prefix=()):
    """The command in a process group of its own, as a shell would start it."""
    log_path = cwd / f"log-{time.monotonic_ns()}.txt"
    searched = {"PYTHONPATH": os.pathsep.join([*_SEARCHED, str(packages)])} if packages else {}
    with log_path.open("w") as log:
        process = subprocess.Popen(
            [*prefix, *COMMAND, *map(str, arguments)],
            cwd=cwd,
            env=ENVIRONMENT | searched | (environment or {}),
            stderr=log,
            stdout=log,
            start_new_session=True,
        )
    try:
        yield Running(process, log_path)
    finally:
        process.kill()
        process.wait()
