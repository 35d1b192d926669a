"""Raw recording depends on the camera and its own disk, and on nothing else."""

import fcntl
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest
from helpers import (
    COMMAND,
    ENVIRONMENT,
    PATIENCE,
    is_gone,
    json_lines,
    raw_entries,
    run_nodes,
    running,
    wait_for,
    write_config,
)

from subframes import InputError, RunError, make_mask
from subframes.imaging.recordings.raw.index import readable_segments, segment_paths
from subframes.pipeline.status import find_graphs, reload_graph
from subframes.pipeline.supervisor import policy

SOURCE = {"type": "probes:Counter", "live": True, "interval": 0.01, "shape": [32, 48], "kind": "measurements"}
RAW = {"type": "record.raw", "input": "source", "directory": "raw"}
PROBE = {"type": "probes:Probe", "input": "source", "path": "probe.jsonl"}
OWN_NODE = """
from subframes import Node
import helper

class Own(Node):
    def process(self, message, outputs):
        outputs.send(message.data * 0 + helper.VALUE)
"""


def recorded(folder):
    """Fails on a gap."""
    entries = raw_entries(folder / "raw")
    assert all(hasattr(entry, "data") for entry in entries)
    return [entry.sequence for entry in entries]


def record_more(folder, count):
    before = len(recorded(folder))
    wait_for(lambda: len(recorded(folder)) > before + count)


def test_nothing_is_lost_while_the_log_is_full_and_every_other_process_is_frozen(folder):
    nodes = {"source": SOURCE | {"type": "probes:Talkative"}, "raw": RAW, "probe": PROBE}
    config, (reader, writer) = write_config(folder, nodes), os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))
    with subprocess.Popen([*COMMAND, "run", config], env=ENVIRONMENT, stderr=writer) as process:
        try:
            wait_for(lambda: recorded(folder))
            (status,) = wait_for(lambda: find_graphs(config)[0])
            frozen = [psutil.Process(pid) for pid in (process.pid, status["nodes"]["probe"]["pid"])]
            for other in frozen:
                other.suspend()
            record_more(folder, 320)  # This is more than a control socket or ZeroMQ would hold.
            for other in frozen:
                other.resume()
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            os.close(reader), os.close(writer)
    assert (numbers := recorded(folder)) == list(range(len(numbers)))


def test_it_starts_beside_a_node_that_cannot_and_takes_that_up_later(folder):
    late = {"type": "probes:NeedsFile", "input": "source", "path": "device"}
    nodes = {"source": SOURCE, "raw": RAW, "late": late, "probe": PROBE | {"input": "late"}}
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        record_more(folder, 3)
        status = run.snapshot()
        assert not status["healthy"] and "No such file" in status["nodes"]["late"]["problem"]
        (folder / "device").touch()
        wait_for(lambda: run.events("healthy again") and json_lines(folder / "probe.jsonl"))
        stats = run.stop()
    assert recorded(folder) == list(range(stats["captured"]["source"]))


def test_it_waits_only_so_long_for_a_start_and_a_run_that_lacked_a_node_fails_at_its_end(folder, monkeypatch):
    monkeypatch.setattr(policy, "START_SECONDS", 0.2)
    stuck = {"type": "probes:Faulty", "input": "source", "how": "hang at the start", "hang_seconds": 0.5}
    with pytest.raises(RunError, match="`stuck` hung"):
        run_nodes(folder, {"source": SOURCE | {"count": 20}, "raw": RAW, "stuck": stuck})
    assert recorded(folder) == list(range(20))


@pytest.mark.parametrize(
    "source",
    [SOURCE | {"type": "probes:Sensor"}, {"type": "capture.simulate", "realtime": True, "loop": True}],
)
def test_a_new_camera_loses_nothing_and_waits_for_no_solver(folder, source):
    nodes = {"source": source, "raw": RAW, "solver": PROBE | {"hold": "go", "hang_seconds": 600}}

    def cameras():
        segments = readable_segments(segment_paths(folder / "raw"))
        return [(x.description["camera"]["black"], x.description["mask"]) for x in segments]

    with running("run", write_config(folder, nodes), cwd=folder) as run:
        record_more(folder, 3)
        np.save(folder / "mask.npy", make_mask((8, 32, 48), seed=5))
        write_config(folder, nodes, black=1)
        run.process.send_signal(signal.SIGHUP)
        wait_for(lambda: len(cameras()) == 2)
        record_more(folder, 3)
        assert not run.events("reloaded")
        (folder / "go").touch()
        assert ("source" in run.wait_for_event("reloaded")["stopped"]) == ("simulate" in source["type"])
        stats = run.stop()
    assert recorded(folder) == list(range(stats["captured"]["source"]))
    assert all(old != new for old, new in zip(*cameras(), strict=True))


def test_a_reload_takes_changed_code_and_outlasts_code_that_crashes_or_hangs(folder):
    (folder / "own.py").write_text(OWN_NODE)
    (helper := folder / "helper.py").write_text("VALUE = 1")
    nodes = {"source": SOURCE, "raw": RAW, "own": {"type": "own:Own", "input": "source"}}
    with running("run", write_config(folder, nodes | {"probe": PROBE | {"input": "own"}}), cwd=folder) as run:
        name = run.wait_for_event("running")["run"]
        helper.write_text("import os; os.kill(os.getpid(), 11)")
        with pytest.raises(InputError, match="killed by signal 11"):
            reload_graph(name)
        status = run.snapshot()
        assert not status["healthy"] and "reload was refused" in status["problems"][0]

        helper.write_text("VALUE = 22")
        reload_graph(name)
        assert run.events("reloaded")[0]["started"] == ["own"] and not run.snapshot()["problems"]
        wait_for(lambda: json_lines(folder / "probe.jsonl")[-1].get("low") == 22)

        helper.write_text("import os, time; print(os.getpid(), file=open('pid', 'w', 1)); time.sleep(999)")
        run.process.send_signal(signal.SIGHUP)
        planner = int(wait_for(lambda: (folder / "pid").exists() and (folder / "pid").read_text()))
        record_more(folder, 3)
        stats = run.stop()
    assert is_gone(planner) and recorded(folder) == list(range(stats["captured"]["source"]))
