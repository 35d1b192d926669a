"""What a running graph tells of itself, and the observers that watch it."""

import os
import signal

import pytest
from helpers import json_lines, run_nodes, running, wait_for, write_config

from subframes import InputError, RunError
from subframes.imaging.recordings.disk_forecast import DiskForecast
from subframes.imaging.recordings.retention import RetentionSettings
from subframes.nodes.loader import load_graph
from subframes.pipeline.status import read_status, running_graphs

SOURCE = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [32, 48], "kind": "measurements"}
WATCHER = {"type": "probes:Watcher", "path": "watcher.jsonl", "wish": "wish"}


def test_the_status_of_a_live_graph(folder):
    nodes = {
        "source": SOURCE,
        "raw": {"type": "record.raw", "input": "source", "directory": "raw"},
        "stuck": {"type": "probes:Probe", "input": "source", "path": "probe.jsonl", "hold": "go"},
        "watcher": WATCHER | {"input": {"right": "source"}},
    }
    with running("run", config := write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: run.snapshot()["nodes"]["stuck"]["dropped"])
        wait_for(lambda: run.snapshot()["nodes"]["raw"]["processed"] > 2)
        status = run.snapshot()
        source, raw, stuck, watcher = (status["nodes"][name] for name in nodes)
        assert status["run"] in running_graphs()
        assert (status["state"], status["problems"], status["config"]) == ("running", [], str(config))
        assert stuck["busy_for"] > 0 and source["busy_for"] is watcher["busy_for"] is None
        assert {(link["producer"], link["consumer"]) for link in status["links"]} == {
            ("source", name) for name in ("raw", "stuck", "watcher")
        }
        assert source["rate"] > 0 and source["queue"] is None and source["pid"] == run.pid_of("source")
        assert 0 < raw["latency"]["median"] <= raw["latency"]["p99"] and raw["work_seconds"] > 0
        assert raw["folders"] == [str(folder / "raw")] and raw["figures"]["disk_free_bytes"] > 0
        assert (stuck["queue"], stuck["rate"], stuck["latency"]) == ({"waiting": 4, "size": 4}, 0, None)
        assert (watcher["processed"], watcher["dropped"]) == (0, 0)

        (folder / "wish").touch()
        (line,) = wait_for(lambda: json_lines(folder / "watcher.jsonl"))
        assert line["input"] == "right" and line["low"] == line["sequence"] >= source["processed"] - 1
        assert run.snapshot()["nodes"]["watcher"]["figures"] == {"nodes": 4}

        os.kill(raw["pid"], signal.SIGKILL)
        wait_for(lambda: run.snapshot()["nodes"]["raw"]["restarts"] == 1)
        (folder / "go").touch()
        run.stop()
    assert status["run"] not in running_graphs()
    with pytest.raises(RunError, match="has ended"):
        read_status(status["run"])


def test_a_run_from_a_file_outlasts_an_observer_that_hangs(folder):
    (folder / "wish").touch()
    nodes = {
        "source": {"type": "probes:Counter", "count": 50},
        "probe": {"type": "probes:Probe", "input": "source", "path": "probe.jsonl", "delay": 0.005},
        "watcher": WATCHER | {"input": "source", "hold": "never", "hang_seconds": 0.5},
    }
    stats = run_nodes(folder, nodes)
    assert stats.processed["probe"] == 50 and not stats.dropped and stats.restarts == {"watcher": 1}


def test_an_observer_has_no_say_in_the_graph(folder):
    nodes = {
        "source": SOURCE,
        "split": {"type": "bayer_split", "input": "source"},
        "solve": {"type": "reconstruct", "input": "split"},
        "rgb": {"type": "demosaic", "input": "solve"},
        "video": {"type": "record.video", "input": "rgb", "directory": "video"},
        "watcher": WATCHER | {"input": {"left": "source", "right": "rgb"}},
    }
    config = write_config(folder, nodes, bayer="RGGB")
    assert load_graph(config).nodes["rgb"].context.outputs["main"].dtype == "uint8"
    with pytest.raises(InputError, match="has no policy"):
        load_graph(config, ["watcher.queue.policy=block"])
    with pytest.raises(InputError, match="any of: left, right"):
        load_graph(config, ["watcher.input.middle=split"])


def test_the_disk_forecast(tmp_path):
    plain, kept = (DiskForecast(tmp_path / "new", x) for x in (None, RetentionSettings(min_free="1MB")))
    before = plain.figures(0)
    assert before["disk_seconds_left"] is kept.figures(0)["disk_seconds_left"] is None
    with (tmp_path / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, 2**28)
    assert plain.figures(0.5) == before
    after = plain.figures(10)
    used = before["disk_free_bytes"] - after["disk_free_bytes"]
    assert after["disk_seconds_left"] == round(10 * after["disk_free_bytes"] / used)
    assert kept.figures(10)["disk_seconds_left"] is None
    (tmp_path / "filler").unlink()
