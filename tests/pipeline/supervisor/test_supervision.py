"""Live graphs, which go on whatever happens to a node."""

import os
import select
import shutil
import signal
import socket
import subprocess

import pytest
from helpers import (
    accounted_for,
    json_lines,
    raw_entries,
    run_nodes,
    running,
    subframes,
    wait_for,
    write_config,
)

from subframes import RunError

SOURCE = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [32, 48], "kind": "measurements"}
PROBE = {"type": "probes:Probe", "path": "probe.jsonl"}
RAW = {"type": "record.raw", "input": "source", "directory": "raw"}


def seen(folder):
    return [line for line in json_lines(folder / "probe.jsonl") if "sequence" in line]


@pytest.mark.parametrize("how", ["crash", "raise", "hang"])
def test_a_message_that_keeps_killing_a_node_is_skipped_and_counted(folder, how):
    faulty = {
        "type": "probes:Faulty",
        "input": "source",
        "how": how,
        "hang_seconds": 0.7,
        "queue": {"size": 20},
    }
    stats = run_nodes(
        folder, {"source": SOURCE | {"count": 12}, "faulty": faulty, "probe": PROBE | {"input": "faulty"}}
    )
    assert accounted_for(folder / "probe.jsonl") == list(range(12))
    assert [line["low"] for line in seen(folder)] == [n for n in range(12) if n != 3]
    assert stats.dropped == {"faulty": 1} and stats.restarts == {"faulty": 3}


def test_a_hang_fails_a_run_from_a_file(folder):
    faulty = {"type": "probes:Faulty", "input": "source", "how": "hang", "hang_seconds": 0.5}
    with pytest.raises(RunError, match="`faulty` hung"):
        run_nodes(folder, {"source": {"type": "probes:Counter", "count": 9}, "faulty": faulty})


def test_a_restarted_camera_leaves_a_gap_as_long_as_it_was_away(folder):
    nodes = {"source": {"type": "capture.simulate", "realtime": True, "loop": True}, "raw": RAW}
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: raw_entries(folder / "raw"))
        os.kill(run.pid_of("source"), signal.SIGKILL)
        wait_for(lambda: any("length" in entry._fields for entry in raw_entries(folder / "raw")[:-1]))
        stats = run.stop()
    entries = raw_entries(folder / "raw")
    assert [entry.sequence for entry in entries[1:]] == [entry.end for entry in entries[:-1]]
    assert (
        entries[-1].end
        == stats["captured"]["source"]
        == stats["processed"]["raw"] + stats["dropped"]["source"]
    )
    assert (entries[-1].monotonic_ns - entries[0].monotonic_ns) / 1e9 == pytest.approx(
        entries[-1].sequence / 30, abs=0.3
    )


def test_a_reload_replaces_only_what_changed_and_a_bad_config_changes_nothing(folder):
    add = {"type": "probes:Add", "input": "source", "amount": 0.25, "queue": {"size": 500}}
    nodes = {"source": SOURCE, "raw": RAW, "add": add, "probe": PROBE | {"input": "add"}}
    with running("run", write_config(folder, nodes), cwd=folder) as run:

        def reload(changes, event, count):
            write_config(folder, nodes | changes)
            run.process.send_signal(signal.SIGHUP)
            outcome, before = run.wait_for_event(event, count), len(seen(folder))
            wait_for(lambda: len(seen(folder)) > before + 3)
            return outcome

        wait_for(lambda: seen(folder))
        nodes["add"] = add | {"amount": 0.5}
        extra = {"extra": PROBE | {"input": "source", "path": "extra.jsonl", "queue": {"size": 200}}}
        outcome = reload(extra, "reloaded", 1)
        assert (outcome["stopped"], outcome["started"]) == (["add"], ["add", "extra"])
        assert "did you mean `amount`" in reload({"add": add | {"amuont": 1}}, "not reloaded", 1)["cause"]
        reload(
            {"add": {"type": "probes:Faulty", "input": "source", "how": "start", "queue": {"size": 500}}},
            "not reloaded",
            2,
        )
        assert reload({}, "reloaded", 2)["stopped"] == ["extra"]
        stats = run.stop()
    captured = stats["captured"]["source"]
    assert not stats["dropped"] and [entry.sequence for entry in raw_entries(folder / "raw")] == list(
        range(captured)
    )
    assert [line["sequence"] for line in seen(folder)] == list(range(captured))
    amounts = [line["low"] - line["sequence"] for line in seen(folder)]
    assert (
        amounts == sorted(amounts)
        and set(amounts) == {0.25, 0.5}
        and len({x["pid"] for x in seen(folder)}) == 1
    )


def test_a_reload_may_change_the_shape_of_the_stream(folder):
    nodes = {
        "source": SOURCE,
        "add": {"type": "probes:Add", "input": "source"},
        "probe": PROBE | {"input": "add"},
    }
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: seen(folder))
        write_config(folder, nodes | {"source": SOURCE | {"shape": [300, 300]}})
        run.process.send_signal(signal.SIGHUP)
        wait_for(lambda: seen(folder)[-1]["shape"] == [300, 300])
        captured = run.stop()["captured"]["source"]
    assert accounted_for(folder / "probe.jsonl") == list(range(captured))


def test_systemd_hears_of_the_start_progress_a_stall_a_reload_and_the_stop(folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0subframes-test-{os.getpid()}")
        systemd.settimeout(60)

        def hear(wanted, unwanted=None):
            while wanted not in (text := systemd.recv(4096).decode()) or (unwanted and unwanted in text):
                pass
            return text

        environment = {"NOTIFY_SOCKET": f"@subframes-test-{os.getpid()}", "WATCHDOG_USEC": "400000"}
        with running(
            "run", write_config(folder, {"source": SOURCE, "raw": RAW}), cwd=folder, environment=environment
        ) as run:
            assert (
                hear("EXTEND_TIMEOUT_USEC=") and hear("READY=1") and "STATUS=captured" in hear("WATCHDOG=1")
            )
            os.kill(run.pid_of("raw"), signal.SIGSTOP)
            hear("STATUS=captured", unwanted="WATCHDOG")
            os.kill(run.pid_of("raw"), signal.SIGCONT)
            hear("WATCHDOG=1")
            run.process.send_signal(signal.SIGHUP)
            assert hear("RELOADING=1") and hear("READY=1")
            run.process.terminate()
            assert hear("STOPPING=1") and run.status() == 0


def test_a_source_that_hangs_after_every_start_stops_pinging_the_watchdog(folder):
    (folder / "stuck.py").write_text(
        "import time, probes\nclass Stuck(probes.Counter):\n    def read(self):\n"
        "        self.wait(0.3)\n        yield time.sleep(1000)\n"
    )
    nodes = {"source": SOURCE | {"type": "stuck:Stuck", "hang_seconds": 0.5}}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(address := f"\0subframes-hang-{os.getpid()}")
        environment = {"NOTIFY_SOCKET": f"@{address[1:]}", "WATCHDOG_USEC": "200000"}
        heard = []

        def has_failed(times):
            while select.select([systemd], [], [], 0)[0]:
                heard.append(systemd.recv(4096).decode())
            return len(run.events("node failed")) >= times

        with running("run", write_config(folder, nodes), cwd=folder, environment=environment) as run:
            wait_for(lambda: has_failed(1))
            heard.clear()
            wait_for(lambda: has_failed(3))
    assert heard and not any("WATCHDOG" in text for text in heard)


def test_the_installed_unit_names_its_paths_as_text_and_systemd_accepts_it(folder):
    (home := folder / "my 100% $rig").mkdir()
    shutil.copy(folder / "mask.npy", home)
    subframes(
        "service", write_config(home, {"source": SOURCE, "raw": RAW}), "--name", "cam-1", "--root", folder
    )
    units = folder / "etc/systemd/system"
    drop_in = (units / "subframes@cam-1.service.d/graph.conf").read_text()
    assert f'run "{folder}/my 100%% $$rig/graph.yaml"' in drop_in
    assert f'ReadWritePaths="{folder}/my 100%% $rig/raw"' in drop_in
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    environment = os.environ | {"SYSTEMD_UNIT_PATH": f"{units}:"}
    result = subprocess.run(
        ["systemd-analyze", "verify", "subframes@cam-1.service"],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0 and "subframes" not in result.stderr, result.stderr
