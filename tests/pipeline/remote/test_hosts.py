"""One graph on two hosts."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import accounted_for, json_lines, raw_entries, run_nodes, running, subframes, wait_for
from two_hosts import Cable, cable, write_hosts

from subframes import InputError
from subframes.nodes.loader import load_graph
from subframes.pipeline.remote.keys import public_key_of, write_secret_key

SOURCE = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [32, 48], "kind": "measurements"}


def test_a_cut_link_loses_no_raw_data_and_heals(folder):
    nodes = {
        "source": SOURCE,
        "raw": {"type": "record.raw", "input": "source", "directory": "raw"},
        "copy": {"type": "record.raw", "input": "source", "directory": "raw"},
        "add": {"type": "probes:Add", "input": "source"},
        "probe": {"type": "probes:Probe", "input": "add", "path": "probe.jsonl"},
    }
    near, far = write_hosts(folder, nodes, ["source"], ["copy", "probe"], Cable.SERVER)
    shutil.copy(near / "mask.npy", far)  # This source brings no camera.

    def seen():
        return [line for line in json_lines(far / "probe.jsonl") if "sequence" in line]

    def last_word(node):
        events = [x["event"] for x in json_lines(jetson.log_path) if x.get("node") == node]
        return [event for event in events if event in ("unhealthy", "healthy again")][-1]

    with (
        cable() as link,
        running("run", "graph.yaml", cwd=near, prefix=link.on("jetson")) as jetson,
        running("run", "graph.yaml", cwd=far, prefix=link.on("server")) as server,
    ):
        wait_for(lambda: seen() and raw_entries(far / "raw"))
        earlier = len(jetson.events("unhealthy"))
        link.cut()
        wait_for(lambda: len({event["node"] for event in jetson.events("unhealthy")[earlier:]}) == 2)
        during = raw_entries(near / "raw")[-1].sequence
        link.mend()
        wait_for(lambda: min(seen()[-1]["sequence"], raw_entries(far / "raw")[-1].sequence) > during)
        wait_for(lambda: all(last_word(x) == "healthy again" for x in ("source>server", "add>server")))
        stats = jetson.stop()
        # The server closes its files, and waits for the next run.
        wait_for(lambda: sum(not x["started"][1:] for x in server.events("stream changed")) == 2)
        assert not list(far.glob("raw/*.open.*")) and server.process.poll() is None
        server.stop()
    everything = list(range(stats["captured"]["source"]))
    for host in (near, far):
        entries = raw_entries(host / "raw")
        assert [entry.sequence for entry in entries] == [entry.data[5, 5] for entry in entries] == everything
    assert accounted_for(far / "probe.jsonl") == everything
    assert all(line["low"] == line["high"] == line["sequence"] + 1 for line in seen())
    assert set(stats["dropped"]) <= {"add>server", "add"} and stats["dropped"]["add>server"] > 0


def test_a_file_goes_to_the_server_and_back_and_gives_the_same_frames(folder):
    nodes = {
        "capture": {"type": "capture.simulate", "measurements": 12, "bits": 12},
        "solve": {"type": "reconstruct", "input": "capture", "method": "gap-tv", "steps": 3},
        "array": {"type": "record.array", "input": "solve", "path": "frames.npy"},
    }
    near, far = write_hosts(folder, nodes, ["capture", "array"], ["solve"])
    with running("run", "graph.yaml", cwd=near) as jetson, running("run", "graph.yaml", cwd=far) as server:
        run_nodes(folder, nodes)
        assert (jetson.status(), server.status()) == (0, 0), jetson.log_path.read_text()
    assert np.array_equal(np.load(near / "frames.npy"), np.load(folder / "frames.npy"))
    # So that `fill` can match a video on one host to the raw recording on another.
    assert json_lines(near / "frames.npy.jsonl")[0]["run"] == jetson.events("running")[0]["run"]


def test_a_server_that_starts_again_goes_on_from_what_it_had(folder):
    nodes = {"source": SOURCE, "probe": {"type": "probes:Probe", "input": "source", "path": "probe.jsonl"}}
    near, far = write_hosts(folder, nodes, ["source"], ["probe"])
    lives = []
    with running("run", "graph.yaml", cwd=near):
        for _ in range(2):
            with running("run", "graph.yaml", cwd=far) as server:
                wait_for(lambda: any("low" in line for line in json_lines(far / "probe.jsonl")))
                server.stop()
            lives.append(accounted_for(far / "probe.jsonl"))
            (far / "probe.jsonl").unlink()
    # The last answers may have been lost, and then the sender cannot know that those messages came.
    assert lives[0][0] == 0 and -25 <= lives[1][0] - lives[0][-1] <= 1
    assert all(life == list(range(life[0], life[-1] + 1)) for life in lives)


def test_the_sender_learns_why_the_server_cannot_take_its_stream(folder):
    nodes = {"source": {"type": "probes:Counter", "count": 3}, "rgb": {"type": "demosaic", "input": "source"}}
    near, far = write_hosts(folder, nodes, ["source"], ["rgb"])
    with running("run", "graph.yaml", cwd=far) as server:
        assert (
            "nodes.rgb.input: takes subframe planes" in subframes("run", near / "graph.yaml", status=1).stderr
        )
        assert "takes subframe planes" in server.snapshot()["nodes"]["source@jetson"]["problem"]
        server.stop()


def test_the_manual_s_config_with_keys_from_init(folder):
    page = (Path(__file__).parents[3] / "docs/hosts.md").read_text()
    config = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    for host in config["hosts"]:
        config["hosts"][host] |= yaml.safe_load(
            subframes("init", "--key", host, cwd=folder).stdout.splitlines()[1]
        )
    config["nodes"]["capture"] = {"type": "capture.simulate", "realtime": True}
    (path := folder / "graph.yaml").write_text(yaml.safe_dump(config))
    assert (folder / "server.key").stat().st_mode & 0o777 == 0o600
    assert set(load_graph(path, host="jetson").nodes) == {"capture", "raw", "capture>server"}
    assert set(load_graph(path).nodes) == set(config["nodes"])
    assert set(load_graph(path, ["hosts="], to_run=True).nodes) == set(config["nodes"])
    with pytest.raises(InputError, match="pass --host with one of jetson, server"):
        load_graph(path, to_run=True)
    subframes("service", path, "--host", "server", "--root", folder)
    unit = (folder / "etc/systemd/system/subframes@graph.service.d/graph.conf").read_text()
    assert 'graph.yaml" --host server\n' in unit and 'ReadWritePaths="/srv/video"' in unit


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("hosts.server.address=", "address: is required, since `probe` takes"),
        ("hosts.server.address=a;b:1", "should be a name or IP address"),
        ("hosts.server.address=a:70000", "should be a name or IP address"),
        ("hosts.server.key=secret", "should be the public key"),
        (f"hosts.jetson.key={'a' * 64}", "does not belong to"),
        ("hosts.server.nodes=[prob]", "did you mean `probe`"),
        ("hosts.server.nodes=[source]", "already runs on `jetson`"),
        ("nodes.other={type: probes:Counter}", "nodes.other: has no host"),
        ("probe.input=trigger", "read back from a recording"),
        ("nodes.pair={type: 'probes:PairProbe', path: p, input: {left: probe, right: add}}", None),
    ],
)
def test_bad_configs(folder, setting, message):
    nodes = {
        "source": SOURCE,
        "raw": {"type": "record.raw", "input": "source", "directory": "raw"},
        "trigger": {"type": "trigger", "input": "source"},
        "probe": {"type": "probes:Add", "input": "source"},
        "add": {"type": "probes:Add", "input": "trigger" if message else "source"},
    }
    near, far = write_hosts(folder, nodes, ["source"], ["probe"])
    settings = [setting] if message else [setting, "hosts.server.nodes=[probe, pair]"]
    with pytest.raises(InputError, match=message or "reach its host separately"):
        load_graph((near if message else far) / "graph.yaml", settings)


def test_a_secret_that_others_can_read_or_that_is_damaged_is_refused(tmp_path):
    write_secret_key(path := tmp_path / "a.key")
    path.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        public_key_of(path)
    path.write_text("secret 12")
    with pytest.raises(InputError, match="is not a key"):
        public_key_of(path)
