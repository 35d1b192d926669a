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
    """The router between a source, replicas that send `parts` runs for each message, and a sink."""

    def __init__(self, replicas, parts, size, policy, live):
        spec = {"main": Spec("numbers", (1,), "uint8")}
        nodes = {
            "source": NodePlan("", "", {}, Context("source", {}, outputs=spec), live),
            "work": NodePlan("", "", {}, Context("work", spec, outputs=spec), False, replicas=replicas),
            "sink": NodePlan("", "", {}, Context("sink", spec), False),
        }
        links = [Link("source", "main", "work", "main", size, policy)]
        links.append(Link("work", "main", "sink", "main", size, "block"))
        self.parts, self.seats, self.captured, self.down = parts, nodes["work"].seats, 0, set()
        self.credits, self.inbox, self.sent = defaultdict(deque), defaultdict(deque), Counter()
        self.memory, self.seen, self.dropped = {}, [], Counter()
        self.router = Router(Graph(nodes, links, Path()), self.receive, self.dropped)
        for seat in ("source", *self.seats, "sink"):
            self.router.open(seat)

    def receive(self, seat, verb, *arguments):
        if verb == protocol.CREDIT:
            self.credits[seat].append(arguments[1])
        elif verb != protocol.END:
            self.inbox[seat].append(arguments[1:])

    def publish(self, seat, sequence, part):
        slot = self.credits[seat].popleft()
        self.memory[seat.partition("#")[0], slot] = sequence, part
        self.router.publish(seat, "main", slot, Header(sequence, part, 0, 0, None, {}))

    def step(self, seat):
        if seat == "source":
            if self.credits[seat]:
                self.publish(seat, self.captured, 0)
                self.captured += 1
            return False
        if not self.inbox[seat]:
            return False
        *slot, item = self.inbox[seat][0]
        assert not slot or self.memory["work" if seat == "sink" else "source", slot[0]] == item[:2]
        if seat == "sink":
            self.seen += [item[:2]] if slot else [(item.first + n, "gap") for n in range(item.length)]
        elif slot and self.sent[seat] < self.parts:
            if not self.credits[seat]:
                return False
            self.publish(seat, item.sequence, self.sent[seat])
            self.sent[seat] += 1
            return True
        self.inbox[seat].popleft()
        self.sent[seat] = 0
        self.router.done(seat)
        return True

    def kill(self, seat):
        """If it is down already, this is a start that failed."""
        self.credits[seat].clear(), self.inbox[seat].clear(), self.down.add(seat)
        self.sent[seat] = 0
        self.router.close(seat, has_failed=False)

    def revive(self, seat):
        if seat in self.down:
            self.down.remove(seat)
            self.router.open(seat)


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
        seat = chain.seats[number % len(chain.seats)]
        if move in ("kill", "revive"):
            getattr(chain, move)(seat)
        else:
            chain.step(seat if move == "work" else move)
    for seat in chain.seats:
        chain.revive(seat)
    while sum(chain.step(seat) for seat in (*chain.seats, "sink")):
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
    tally = run_nodes(folder, nodes)
    lines = [line for line in json_lines(folder / "probe.jsonl") if "sequence" in line]
    assert accounted_for(folder / "probe.jsonl") == list(range(40)) and tally.processed["work"] == 39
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
        tally = run.stop()
    assert tally["restarts"] == {"work": 1} and not tally["dropped"], json.dumps(tally)
    values = [line["low"] for line in json_lines(folder / "probe.jsonl") if "low" in line]
    assert values == list(range(tally["captured"]["source"]))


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
