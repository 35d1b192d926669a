"""Graphs from Python, and the manual's examples of that."""

import asyncio
import signal
import subprocess
import sys
from itertools import islice
from subprocess import PIPE

import numpy as np
import pytest
from helpers import ENVIRONMENT, is_gone, scene_frames, wait_for, write_config
from manual import names_in

import subframes
from subframes import Camera, InputError, Pipeline, RunError

LIVE = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [4, 4]}


@pytest.fixture(scope="module")
def manual():
    return names_in("python.md")


def test_a_mapping_runs_in_an_event_loop_and_gives_every_frame(folder, monkeypatch):
    monkeypatch.chdir(folder)
    camera = Camera(np.load("mask.npy"))
    np.save("y.npy", measurements := subframes.simulate(scene_frames(8 * 12), camera))
    config = {
        "camera": {"mask": folder / "mask.npy", "fps": np.float32(25)},
        "nodes": {
            "capture": {"type": "capture.file", "path": "y.npy"},
            "reconstruct": {"type": "reconstruct", "input": "capture"},
            "array": {"type": "record.array", "input": "reconstruct", "path": "1e3 größe.npy"},
        },
    }

    async def cell():
        with Pipeline(config, {"reconstruct.method": "gap-tv"}, frames_from=["reconstruct"]) as pipeline:
            results = list(pipeline.frames("reconstruct"))
            summary = pipeline.wait()
            with pytest.raises(RunError, match="has ended"):
                pipeline.frames("capture")
        return results, summary

    results, summary = asyncio.run(cell())
    assert summary["processed"]["array"] == 12 and not summary["dropped"]
    assert [x.sequence for x in results] == list(range(12))
    assert (results[5].sensor_seconds, results[5].subframe_seconds) == pytest.approx((0.2, 0.005))
    assert np.array_equal(np.concatenate(results), np.load("1e3 größe.npy"))
    assert np.allclose(np.concatenate(results), subframes.reconstruct(measurements, camera, method="gap-tv"))


def test_a_live_graph_is_read_reloaded_and_stopped(folder):
    config = write_config(folder, {"source": LIVE, "add": {"type": "probes:Add", "input": "source"}})
    with Pipeline(config) as pipeline:
        status = pipeline.status()
        assert status["config"] == str(config)
        stream = pipeline.frames("add", timeout=60)
        assert all((x.data == x.sequence + 1).all() for x in islice(stream, 3))

        with pytest.raises(InputError, match=r"add\.amount"):
            pipeline.reload(overrides={"add.amount": "much"})
        with pytest.raises(InputError, match="nowhere"):
            pipeline.frames("nowhere")
        with pytest.raises(RunError, match="trigger"):
            pipeline.trigger()
        pipeline.reload(overrides={"add.amount": 7})
        assert any((x.data == x.sequence + 7).all() for x in islice(stream, 2000))
        assert pipeline.status()["healthy"]
        with pytest.raises(RunError, match="still running"):
            pipeline.wait(0.01)
    assert is_gone(status["pid"]) and pipeline.stop()["captured"]["source"] > 3
    with pytest.raises(RunError, match="not running"):
        pipeline.status()


def test_failures_are_the_products_own_errors(folder):
    with pytest.raises(InputError, match=r"^-absent\.yaml: No such file"):
        subframes.run("-absent.yaml")
    with pytest.raises(InputError, match="save it, and give its path"):
        subframes.run({"camera": {"mask": np.ones((8, 4, 4))}})
    with pytest.raises(InputError, match="a path or a mapping"):
        subframes.run(None)
    nodes = {"source": {"type": "probes:Counter", "count": 5}}
    nodes["bad"] = {"type": "probes:Faulty", "input": "source", "how": "raise", "at": 2}
    with pytest.raises(RunError, match=r"^node `bad`"):
        subframes.run(write_config(folder, nodes))


def test_the_graph_logs_nothing_and_ends_with_the_program(folder):
    config = write_config(folder, {"source": LIVE})
    program = "import subframes, sys; print(subframes.Pipeline(sys.argv[1]).start().status()['pid']); input()"
    with subprocess.Popen(
        [sys.executable, "-uc", program, config], stdin=PIPE, stdout=PIPE, stderr=PIPE, env=ENVIRONMENT
    ) as user:
        pid = int(user.stdout.readline())
        user.send_signal(signal.SIGKILL)
        assert user.stderr.read() == b""
    wait_for(lambda: is_gone(pid))


def test_the_example_finds_an_event_and_measures_a_speed(tmp_path, manual):
    np.save(tmp_path / "mask.npy", mask := subframes.make_mask((8, 64, 128)))
    # A ball crosses a dim scene at 1.5 and 0.25 pixels a subframe: at 240 fps, 360 and 60 a second.
    rows, columns = np.indices((64, 128))
    steps = np.arange(8 * 40)[:, None, None] - 8 * 20
    ball = np.clip(5 - np.hypot(columns + 10 - 1.5 * steps, rows - 20 - 0.25 * steps), 0, 1)
    scene = 0.2 * scene_frames(1, (64, 128)) * (1 - ball) + 400 * ball
    np.save(tmp_path / "y.npy", subframes.simulate(scene, Camera(mask)).round().astype(np.uint16))
    nodes = {
        "capture": {"type": "capture.file", "path": "y.npy"},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw"},
        "trigger": {"type": "trigger", "input": "capture", "pre_roll": 0.1, "post_roll": 0.1},
        "reconstruct": {"type": "reconstruct", "input": "trigger"},
    }
    processed, dropped = manual["decode_with_bayes"](write_config(tmp_path, nodes))
    assert processed["raw"] == 40 and not dropped
    assert manual["speed_of_first_event"](tmp_path / "raw") == pytest.approx([360, 60], abs=5)


def test_the_example_fires_the_trigger(folder, manual):
    nodes = {
        "capture": {"type": "capture.simulate", "realtime": True, "loop": True, "bits": 12},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw"},
        "trigger": {"type": "trigger", "input": "capture", "motion": False},
    }
    assert manual["catch_an_event"](write_config(folder, nodes)) > 0
    assert [event.cause for event in subframes.open_recording(folder / "raw").events] == ["manual"]
