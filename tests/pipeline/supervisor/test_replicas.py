"""Several processes of one node."""

import json
import os
import signal

import numpy as np
import pytest
from helpers import accounted_for, json_lines, run_nodes, running, wait_for, write_config

from subframes import InputError
from subframes.nodes.loader import load_graph

PROBE = {"type": "probes:Probe", "input": "work", "path": "probe.jsonl"}


def test_replicas_work_at_once_each_on_its_gpu_and_keep_the_order(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,GPU-abc")
    nodes = {
        "source": {"type": "probes:Counter", "count": 40, "skip": [7], "shape": [4]},
        "work": {"type": "probes:Overtaking", "input": "source", "marks": ".", "replicas": 3, "gpus": [2, 0]},
        "more": {"type": "probes:Add", "input": "work", "amount": 0, "replicas": 2},
        "probe": PROBE | {"input": "more.negated"},
    }
    stats = run_nodes(folder, nodes)
    lines = [line for line in json_lines(folder / "probe.jsonl") if "sequence" in line]
    assert accounted_for(folder / "probe.jsonl") == list(range(40)) and stats.processed["work"] == 39
    assert all(
        -line["low"] == line["sequence"] and len(line["notes"]["bulk"]) == 500_000 for line in lines[:3]
    )
    gpus = {line["notes"]["pid"]: line["notes"]["gpu"] for line in lines}
    assert sorted(gpus.values()) == ["4", "GPU-abc", "GPU-abc"]


def test_a_replicated_solver_gives_the_same_frames(folder):
    nodes = {"source": {"type": "capture.simulate", "measurements": 9}}
    for name, replicas in (("one", 1), ("two", 2)):
        nodes[name] = {"type": "reconstruct", "input": "source", "replicas": replicas, "threads": 1}
        nodes[f"{name} out"] = {"type": "record.array", "input": name, "path": f"{name}.npy"}
    run_nodes(folder, nodes)
    assert np.array_equal(np.load(folder / "one.npy"), np.load(folder / "two.npy"))


def test_a_live_graph_outlasts_a_killed_replica_and_a_change_in_their_number(folder):
    work = {"type": "probes:Slow", "input": "source", "delay": 0.03, "queue": {"size": 500}}
    source = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [4]}
    nodes = {"source": source, "work": work | {"replicas": 2}, "probe": PROBE}
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: json_lines(folder / "probe.jsonl"))
        os.kill(run.pid_of("work#2"), signal.SIGKILL)
        run.wait_for_event("node started")
        write_config(folder, nodes | {"work": work | {"replicas": 3, "delay": 0.001}})
        run.process.send_signal(signal.SIGHUP)
        run.wait_for_event("reloaded")
        assert [x["state"] for x in run.snapshot()["nodes"]["work"]["replicas"]] == ["running"] * 3
        stats = run.stop()
    assert stats["restarts"] == {"work": 1} and not stats["dropped"], json.dumps(stats)
    values = [line["low"] for line in json_lines(folder / "probe.jsonl") if "low" in line]
    assert values == list(range(stats["captured"]["source"]))


def test_the_other_replicas_go_on_without_one_that_cannot_come_back(folder):
    (folder / "device").touch()
    work = {"type": "probes:NeedsFile", "input": "source", "path": "device", "replicas": 2, "delay": 0.02}
    source = {"type": "probes:Counter", "live": True, "interval": 0.01, "shape": [4]}
    with running(
        "run", write_config(folder, {"source": source, "work": work, "probe": PROBE}), cwd=folder
    ) as run:
        wait_for(lambda: json_lines(folder / "probe.jsonl"))
        (folder / "device").unlink()
        os.kill(run.pid_of("work"), signal.SIGKILL)
        run.wait_for_event("node failed", 2)
        before = run.snapshot()["nodes"]["probe"]["processed"]
        wait_for(lambda: run.snapshot()["nodes"]["probe"]["processed"] > before + 10)
        stats = run.stop()
    assert accounted_for(folder / "probe.jsonl") == list(range(stats["captured"]["source"]))
    assert stats["processed"]["probe"] + stats["dropped"]["work"] == stats["captured"]["source"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["source.replicas=2"], "is a source"),
        (["array.replicas=2"], "writes one recording"),
        (["work.replicas=0"], "work.replicas: should be greater"),
        (["work.replicas=33"], "work.replicas: should be less"),
        (["work.replicas=1", "work.gpus=[0, 1]"], "lists 2 GPUs"),
        (["work.gpus=[2]"], "CUDA_VISIBLE_DEVICES, which lists 2"),
        (["work.replica=2"], "did you mean `replicas`"),
    ],
)
def test_what_cannot_be_replicated(folder, monkeypatch, settings, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    nodes = {"source": {"type": "probes:Counter"}, "work": {"type": "probes:Add", "input": "source"}}
    nodes["array"] = {"type": "record.array", "input": "work", "path": "a.npy"}
    with pytest.raises(InputError, match=message):
        load_graph(write_config(folder, nodes), settings)
