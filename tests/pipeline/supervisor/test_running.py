"""Real processes, sockets and shared memory."""

import os
import signal

import numpy as np
import psutil
import pytest
from helpers import accounted_for, is_gone, json_lines, run_nodes, running, subframes, wait_for, write_config

from subframes import RunError


def probe(source, name="probe", **settings):
    return {name: {"type": "probes:Probe", "input": source, "path": f"{name}.jsonl", **settings}}


def counter(**settings):
    return {"source": {"type": "probes:Counter", **settings}}


def messages(path):
    return [line for line in json_lines(path) if "sequence" in line]


def test_a_file_source_waits_for_its_slowest_consumer(folder):
    nodes = counter(count=60) | {"add": {"type": "probes:Add", "input": "source", "amount": 100}}
    nodes |= probe("source", "slow", delay=0.01, queue={"size": 1})
    nodes |= probe({"left": "add", "right": "add.negated"}, "pair", type="probes:PairProbe")
    stats = run_nodes(folder, nodes)
    assert not stats.dropped and stats.captured == {"source": 60}
    assert [(x["low"], x["high"]) for x in messages(folder / "slow.jsonl")] == [(n, n) for n in range(60)]
    pair = messages(folder / "pair.jsonl")
    assert [x["low"] for x in pair if x["input"] == "left"] == list(range(100, 160))
    assert [-x["high"] for x in pair if x["input"] == "right"] == list(range(60))
    assert json_lines(folder / "pair.jsonl")[-2:] == [{"finished": True}, {"closed": True}]
    assert not psutil.Process().children()


def test_a_stuck_consumer_of_a_live_source_drops_counts_and_harms_nobody(folder):
    nodes = counter(count=100, live=True, interval=0.005) | probe("source", "stuck", hold="go")
    nodes |= probe("source", "keeps up", queue={"size": 100})
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: len(accounted_for(folder / "keeps up.jsonl")) == 100)
        (folder / "go").touch()
        assert run.status() == 0
    dropped, stuck = run.events("finished")[0]["dropped"], messages(folder / "stuck.jsonl")
    assert "keeps up" not in dropped and run.events("dropping")
    assert accounted_for(folder / "stuck.jsonl") == list(range(100))
    assert len(stuck) == 5 == 100 - sum(dropped.values())
    assert all(x["low"] == x["high"] == x["sequence"] for x in stuck)


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("start", "`faulty`: ZeroDivisionError: at the start"),
        ("raise", "`faulty`: ZeroDivisionError: on purpose"),
        ("crash", "`faulty` was killed by signal 9"),
        ("wrong_shape", "but `describe` promised numbers 256x256"),
    ],
)
def test_a_failure_in_a_run_from_a_file_ends_it_and_leaves_nothing(folder, how, message):
    nodes = counter(count=20) | {"faulty": {"type": "probes:Faulty", "input": "source", "how": how}}
    nodes |= {"array": {"type": "record.array", "input": "faulty", "path": "out/a.npy"}}
    with pytest.raises(RunError, match=message):
        run_nodes(folder, nodes)
    assert not psutil.Process().children() and not list(folder.glob("out/*"))


@pytest.mark.parametrize(
    ("number", "count", "status"),
    [(signal.SIGTERM, None, 0), (signal.SIGINT, 10**6, 130)],
)
def test_a_signal_drains_the_graph_in_order(folder, number, count, status):
    nodes = counter(count=count, shape=[4]) | probe("source", delay=0.02)
    nodes |= {"array": {"type": "record.array", "input": "source", "path": "a.npy"}}
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: messages(folder / "probe.jsonl"))
        run.process.send_signal(number)  # As `timeout` does, it signals the process and then its group.
        os.killpg(run.process.pid, number)
        assert run.status() == status
    captured = run.events("finished")[0]["captured"]["source"]
    assert (
        accounted_for(folder / "probe.jsonl")
        == np.load(folder / "a.npy")[:, 0].tolist()
        == list(range(captured))
    )


def test_a_second_interrupt_gives_up_on_a_stuck_node(folder):
    with running("run", write_config(folder, counter() | probe("source", hold="never")), cwd=folder) as run:
        pids = run.wait_for_event("running")["pids"]
        run.process.send_signal(signal.SIGINT)
        wait_for(lambda: "interrupt again" in run.log_path.read_text())
        run.process.send_signal(signal.SIGINT)
        assert run.status() == 1
    assert "gave up waiting for: probe" in run.log_path.read_text() and all(map(is_gone, pids.values()))


def test_workers_die_with_their_supervisor_even_when_frozen(folder):
    with running("run", write_config(folder, counter() | probe("source", delay=0.01)), cwd=folder) as run:
        pids = run.wait_for_event("running")["pids"]
        os.kill(pids["probe"], signal.SIGSTOP)
        run.process.kill()
        assert wait_for(lambda: all(map(is_gone, pids.values())))


def test_a_users_module_is_found_beside_the_config(folder, tmp_path_factory):
    (folder / "my_module.py").write_text(
        "from subframes import Node\n"
        "class Double(Node):\n"
        "    def process(self, message, outputs):\n"
        "        outputs.send(2 * message.data)\n"
    )
    nodes = counter(count=3, shape=[1]) | {"double": {"type": "my_module:Double", "input": "source"}}
    nodes |= {"array": {"type": "record.array", "input": "double", "path": "a.npy"}}
    subframes("run", write_config(folder, nodes), cwd=tmp_path_factory.mktemp("elsewhere"))
    assert np.load(folder / "a.npy").ravel().tolist() == [0, 2, 4]
