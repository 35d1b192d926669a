import json
import re
import select
import shlex
import socket
import subprocess

import numpy as np
import pytest
from helpers import COMMAND, ENVIRONMENT, PATIENCE, running, scene_frames, subframes, write_config
from two_hosts import write_hosts

from subframes.cli.doctor import providers
from subframes.cli.doctor.camera import check_source
from subframes.cli.doctor.disk import check_disks
from subframes.cli.doctor.throughput import judge
from subframes.cli.doctor.trial import run_trial
from subframes.imaging.solvers.net import gpu
from subframes.nodes.loader import load_graph

LIVE = {"type": "capture.simulate", "realtime": True, "loop": True, "bits": 12}
RAW = {"type": "record.raw", "input": "capture", "directory": "out/raw"}


def node_status(node_type, producer, rate, work_seconds, processed, dropped=0):
    counts = {"rate": rate, "work_seconds": work_seconds, "processed": processed, "dropped": dropped}
    place = {"type": node_type, "producers": [producer] if producer else [], "live": not producer}
    return counts | place | {"replicas": [{}], "restarts": 0, "problem": None, "figures": {}}


CAPTURED = node_status("capture.simulate", None, 30, None, 150)


def findings(*arguments):
    """On a busy machine any graph may fall behind, so the verdict is only checked against the exit status."""
    command = [*COMMAND, "doctor", "--json", *map(str, arguments)]
    result = subprocess.run(command, env=ENVIRONMENT, capture_output=True, timeout=PATIENCE)
    report = json.loads(result.stdout)
    has_failed = any(finding["level"] == "fail" for finding in report["findings"])
    assert result.returncode == has_failed != report["ok"]
    return report["findings"]


def test_the_machine_alone_and_its_package_clashes(tmp_path, monkeypatch):
    (info := tmp_path / "onnxruntime_other-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: onnxruntime_other\nVersion: 1.0\n")
    (info / "RECORD").write_text("onnxruntime/__init__.py,,")
    monkeypatch.setitem(ENVIRONMENT, "PYTHONPATH", f"{ENVIRONMENT['PYTHONPATH']}:{tmp_path}")
    report = subframes("doctor", cwd=tmp_path, status=1).stdout
    assert re.search(
        r"fail +packages .*onnxruntime_other overwrite each other.*\n +- run `pip uninstall", report
    )
    assert all(
        re.search(line, report) for line in ("ok +providers +cpu", "camera", "ok +memory", "ok +disk .*B/s")
    )


def test_a_trial_leaves_nothing_behind_and_feeds_no_program(folder):
    feed = {"type": "output.pipe", "input": "capture", "command": ["touch", "fed"]}
    config = write_config(folder, {"capture": LIVE, "raw": RAW, "feed": feed}, fps=10)
    files = set(folder.rglob("*"))
    found = findings(config, "--seconds", 0.5, "--set", "feed.command=[touch, other]")
    assert {"camera", "exposure", "mask", "memory", "disk"} <= {
        x["topic"] for x in found if x["level"] == "ok"
    }
    assert any("measurements/s" in x["text"] for x in found)
    assert set(folder.rglob("*")) == files


def test_a_slow_node_is_named_with_settings_to_try(folder):
    slow = {"type": "probes:Probe", "input": "capture", "path": "probe.jsonl", "delay": 0.2}
    config = write_config(folder, {"capture": LIVE, "slow one": slow}, fps=50)
    (failure,) = [
        x for x in findings(config, "--seconds", 0.5) if (x["level"], x["topic"]) == ("fail", "speed")
    ]
    assert "does not keep up" in failure["text"] and "`slow one` is the slowest" in failure["text"]
    assert 0 < float(failure["cures"][0].partition("--set camera.fps=")[2]) < 5


def test_every_suggested_setting_is_valid_and_lightens_the_work(folder):
    np.save(folder / "mask.npy", np.random.default_rng(0).random((8, 96, 128)) > 0.5)
    solve = {"type": "reconstruct", "input": "capture", "method": "gap-tv", "steps": 400, "threads": 1}
    config = write_config(folder, {"capture": LIVE, "raw": RAW, "solve": solve})
    raw, slow = (
        node_status("record.raw", "capture", 30, 0.001, 150),
        node_status("reconstruct", "capture", 15, 1 / 15, 75, 71),
    )
    (failure,) = judge(load_graph(config), {"capture": CAPTURED, "raw": raw, "solve": slow})
    assert "15.0 of 30.0 measurements/s get through, with 71 dropped at `solve`" in failure.text
    commands = [shlex.split(hint[hint.index("--set") :]) for hint in failure.hints if "--set" in hint]
    solver, *_, slower, cropped = (load_graph(config, words[1::2]).nodes["solve"] for words in commands)
    assert solver.settings["method"] != "gap-tv" and slower.context.inputs["main"].rate < 15
    assert np.prod(cropped.context.inputs["main"].shape) < 96 * 128 / 2


@pytest.mark.parametrize(("rate", "processed", "level"), [(27, 149, "ok"), (20, 100, "fail")])
def test_a_backlog_fails_before_anything_drops_but_jitter_does_not(folder, rate, processed, level):
    graph = load_graph(write_config(folder, {"capture": LIVE, "raw": RAW}))
    raw = node_status("record.raw", "capture", rate, 0.01, processed)
    assert [x.level for x in judge(graph, {"capture": CAPTURED, "raw": raw})] == [level]


def test_a_trial_calls_no_other_host_and_a_server_is_judged_by_its_status(folder):
    nodes = {"capture": LIVE, "raw": RAW, "solve": {"type": "reconstruct", "input": "capture"}}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        jetson, server = write_hosts(folder, nodes, ["capture"], ["solve"], address)
        assert list(run_trial(load_graph(jetson / "graph.yaml"), [], 0)) == ["capture", "raw"]
        assert not select.select([listener], [], [], 0)[0]
    source, slow = (
        CAPTURED | {"type": "receive"},
        node_status("reconstruct", "capture@jetson", 15, 1 / 15, 75, 71),
    )
    (failure,) = judge(load_graph(server / "graph.yaml"), {"capture@jetson": source, "solve": slow})
    assert "`solve` is the slowest" in failure.text and any("camera.fps=10" in x for x in failure.hints)


def test_a_missing_camera_and_disk(folder):
    camera = {"type": "capture.v4l2", "device": "unplugged", "format": "uint12"}
    graph = load_graph(write_config(folder, {"capture": camera, "raw": RAW | {"mount": "out"}}))
    (no_camera,), (no_disk,) = check_source(graph, "capture"), check_disks(graph)
    assert no_camera.level == "fail" and "unplugged: No such file" in no_camera.text
    assert "plug the camera in" in no_camera.hints[0]
    assert no_disk.level == "fail" and "nothing is mounted" in no_disk.text


def test_a_wrong_mask_and_too_much_light(folder):
    np.save(folder / "mask.npy", mask := np.random.default_rng(0).random((8, 128, 128)) < 0.5)
    light = (mask[:, :, ::-1] * scene_frames(8, (128, 128))).sum(axis=0, keepdims=True)
    np.save(folder / "y.npy", (light / 4).clip(0, 255).astype(np.uint8))
    graph = load_graph(write_config(folder, {"capture": {"type": "capture.file", "path": "y.npy"}}))
    levels = {x.topic: x.level for x in check_source(graph, "capture")}
    assert levels == {"camera": "ok", "exposure": "warn", "mask": "fail"}


def test_a_running_graph_is_only_watched(folder):
    config = write_config(folder, {"capture": LIVE, "raw": RAW}, fps=10)
    with running("run", config, cwd=folder) as run:
        run.wait_for_event("running")
        topics = {x["topic"] for x in findings(config, "--seconds", 0.5)}
    assert "speed" in topics and "camera" not in topics


@pytest.mark.parametrize(
    ("answer", "text"), [("CUDA gives error 801", "error 801"), (None, "Orin goes unused")]
)
def test_a_gpu_that_cannot_be_used_is_explained_and_nothing_is_printed(
    monkeypatch, tmp_path, capfd, answer, text
):
    def find_gpu():
        if answer:
            raise gpu.NoGpuError(answer)
        return gpu.Gpu("Orin", 12060)

    if gpu.first_gpu_name():
        pytest.skip("this machine has a GPU")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(providers, "has_driver", lambda: True)
    for module in (gpu, gpu.driver):
        monkeypatch.setattr(module, "find_gpu", find_gpu)
    (warning,) = [x for x in providers.check_providers() if x.level == "warn"]
    assert text in warning.text and (answer or "`gpu` extra" in warning.hints[0])
    assert not capfd.readouterr().out
