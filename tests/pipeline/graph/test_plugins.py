"""Node types from other packages."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import running, write_config

from subframes import InputError
from subframes.nodes.loader import load_graph

GUIDE = dict(
    re.findall(r"```(\w+)\n(.*?)```", (Path(__file__).parents[3] / "docs/plugins.md").read_text(), re.DOTALL)
)


def test_the_guide(folder):
    assert len((GUIDE["toml"] + GUIDE["python"]).splitlines()) < 20
    (package := folder / "subframes-flip").mkdir()
    (package / "pyproject.toml").write_text(GUIDE["toml"])
    (package / "subframes_flip.py").write_text(GUIDE["python"])
    install, init, run = map(shlex.split, GUIDE["sh"].replace("\\\n", "").splitlines())
    offline = ["--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", *install, *offline], cwd=folder, check=True, capture_output=True)
    plain = ["--set", "nodes.plain={type: record.array, input: reconstruct, path: plain.npy}"]
    for command in (init, [*run, *plain, "--set", "capture.measurements=2"]):
        with running(*command[1:], cwd=folder, packages=folder / "site") as process:
            assert process.status() == 0, process.log_path.read_text()
    frames = np.load(folder / "plain.npy")
    assert frames.std() > 0 and np.array_equal(np.load(folder / "flipped.npy"), frames[:, ::-1, ::-1])


def test_names_that_clash_or_lead_nowhere(folder, monkeypatch):
    registered = {
        "one": ["twice = probes:Counter", "broken = absent:Thing", "capture.simulate = absent:Thing"],
        "two": ["twice = probes:Add", "counter = probes:Counter", "bare = probes"],
    }
    for package, lines in registered.items():
        (info := folder / f"{package}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text("\n".join(["[subframes.nodes]", *lines]))
    monkeypatch.syspath_prepend(folder)

    def plan(type_name):
        return load_graph(write_config(folder, {"a": {"type": type_name}})).nodes["a"]

    assert plan("counter").import_path == "probes:Counter"
    assert plan("capture.simulate").import_path.startswith("subframes.")
    for type_name, message in {
        "twice": "probes:Add or probes:Counter",
        "broken": "no module `absent`",
        "bare": "should be module:Class",
        "countr": "did you mean `counter`",
    }.items():
        with pytest.raises(InputError, match=message):
            plan(type_name)
