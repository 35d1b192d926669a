"""Several processes of one node."""

import json
import os
import signal
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
from helpers import accounted_for, json_lines, run_nodes, running, wait_for, write_config
from hypothesis import given, settings
from hypothesis import strategies as st

from subframes import InputError
from subframes.nodes.loader import load_graph
from subframes.pipeline.graph.model import Graph, Link, NodePlan
from subframes.pipeline.node import Context
from subframes.pipeline.routing.router import Router
from subframes.pipeline.streams import Header, Spec
from subframes.pipeline.transport import protocol

PROBE = {"type": "probes:Probe", "input": "work", "path": "probe.jsonl"}


class Chain:
    """The router between a source, replicas that send `parts` parts for each message, and a sink."""

    def __init__(self, replicas, parts, size, policy, live):
        spec = {"main": Spec("numbers", (1,), "uint8")}
        nodes = {
            "source": NodePlan("", "", {}, Context("source", {}, outputs=spec), live),
            "work": NodePlan("", "", {}, Context("work", spec, outputs=spec), False, replicas=replicas),
            "sink": NodePlan("", "", {}, Context("sink", spec), False),
        }
        links = [Link("source", "main", "work", "main", size, policy)]
        links.append(Link("work", "main", "sink", "main", size, "block"))
        self.parts, self.replica_ids, self.captured, self.down = parts, nodes["work"].replica_ids, 0, set()
        self.credits, self.inbox, self.sent = defaultdict(deque), defaultdict(deque), Counter()
        self.memory, self.seen, self.dropped = {}, [], Counter()
        self.router = Router(Graph(nodes, links, Path()), self.receive, self.dropped)
        for replica_id in ("source", *self.replica_ids, "sink"):
            self.router.open(replica_id)

    def receive(self, replica_id, verb, *arguments):
        if verb == protocol.CREDIT:
            self.credits[replica_id].append(arguments[1])
        elif verb != protocol.END:
            self.inbox[replica_id].append(arguments[1:])

    def publish(self, replica_id, sequence, part):
        slot = self.credits[replica_id].popleft()
        self.memory[replica_id.partition("#")[0], slot] = sequence, part
        self.router.publish(replica_id, "main", slot, Header(sequence, part, 0, 0, None, {}))

    def step(self, replica_id):
        if replica_id == "source":
            if self.credits[replica_id]:
                self.publish(replica_id, self.captured, 0)
                self.captured += 1
            return False
        if not self.inbox[replica_id]:
            return False
        *slot, item = self.inbox[replica_id][0]
        assert not slot or self.memory["work" if replica_id == "sink" else "source", slot[0]] == item[:2]
        if replica_id == "sink":
            self.seen += [item[:2]] if slot else [(item.first + n, "gap") for n in range(item.length)]
        elif slot and self.sent[replica_id] < self.parts:
            if not self.credits[replica_id]:
                return False
            self.publish(replica_id, item.sequence, self.sent[replica_id])
            self.sent[replica_id] += 1
            return True
        self.inbox[replica_id].popleft()
        self.sent[replica_id] = 0
        self.router.done(replica_id)
        return True

    def kill(self, replica_id):
        """If it is down already, this is a start that failed."""
        self.credits[replica_id].clear(), self.inbox[replica_id].clear(), self.down.add(replica_id)
        self.sent[replica_id] = 0
        self.router.close(replica_id, has_failed=False)

    def revive(self, replica_id):
        if replica_id in self.down:
            self.down.remove(replica_id)
            self.router.open(replica_id)


moves = st.tuples(
    st.sampled_from(["source"] * 4 + ["work"] * 9 + ["sink"] * 4 + ["kill", "revive"]), st.integers(0, 3)
)


@settings(max_examples=150)
@given(
    st.tuples(
        st.integers(2, 4),
        st.integers(1, 3),
        st.integers(1, 3),
        st.sampled_from(["block", "drop_oldest"]),
        st.booleans(),
    ),
    st.lists(moves, min_size=40, max_size=120),
)
def test_order_is_kept_whichever_replica_is_first_or_dies(shape, moves):
    chain = Chain(*shape)
    for move, number in moves:
        replica_id = chain.replica_ids[number % len(chain.replica_ids)]
        if move in ("kill", "revive"):
            getattr(chain, move)(replica_id)
        else:
            chain.step(replica_id if move == "work" else move)
    for replica_id in chain.replica_ids:
        chain.revive(replica_id)
    while sum(chain.step(replica_id) for replica_id in (*chain.replica_ids, "sink")):
        pass
    gaps = {sequence for sequence, part in chain.seen if part == "gap"}
    whole = [
        (n, part) for n in range(chain.captured) for part in (["gap"] if n in gaps else range(chain.parts))
    ]
    assert [x for x in chain.seen if x[0] not in gaps or x[1] == "gap"] == whole
    assert chain.dropped == Counter({"work": len(gaps)})


@given(st.lists(st.lists(st.text() | st.integers() | st.none())), st.integers(1, 50))
def test_events_are_read_however_their_bytes_are_cut(events, size):
    stream, decoder = b"".join(protocol.encode(*event) for event in events), protocol.Decoder()
    assert [x for at in range(0, len(stream), size) for x in decoder.feed(stream[at : at + size])] == events


def test_replicas_work_at_once_each_on_its_gpu_and_keep_the_order(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,GPU-abc")
    nodes = {
        "source": {"type": "probes:Counter", "count": 40, "skip": [7], "shape": [4]},
        "work": {"type": "probes:Overtaking", "input": "source", "marks": ".", "replicas": 3, "gpus": [2, 0]},
        "probe": PROBE,
    }
    stats = run_nodes(folder, nodes)
    lines = [line for line in json_lines(folder / "probe.jsonl") if "sequence" in line]
    assert accounted_for(folder / "probe.jsonl") == list(range(40)) and stats.processed["work"] == 39
    assert all(
        line["low"] == line["sequence"] and len(line["notes"]["bulk"]) == 500_000 for line in lines[:3]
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
