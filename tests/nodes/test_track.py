import numpy as np
import pytest
from helpers import json_lines, raw_entries, run_nodes, running, scene_frames, wait_for, write_config

from subframes import Camera, InputError, make_mask, reconstruct, simulate
from subframes.nodes.loader import load_graph
from subframes.pipeline.status import fire_trigger

SIZE = (64, 64)
MASK = make_mask((8, *SIZE))
FILE, LIVE = {"type": "capture.file", "path": "y.npy"}, {"type": "capture.simulate", "realtime": True}
RAW = {"type": "record.raw", "input": "capture", "directory": "raw"}
SOLVE = {"type": "reconstruct", "input": "capture", "method": "gap-tv"}


def test_replicas_follow_the_camera_as_one_process_does(folder):
    np.save(folder / "mask.npy", MASK)
    measurements = simulate(scene_frames(48, SIZE), Camera(MASK, black=90), drift=(1, -2), drift_over=4)
    np.save(folder / "y.npy", measurements)
    array = {"type": "record.array", "input": "solve", "path": "x.npy"}
    run_nodes(folder, {"capture": FILE, "solve": SOLVE | {"replicas": 2}, "array": array})
    assert np.array_equal(np.load(folder / "x.npy"), reconstruct(measurements, Camera(MASK), method="gap-tv"))
    state = json_lines(folder / "x.npy.jsonl")[-1]["camera_state"]
    assert state["shift"] == pytest.approx([1, -2], abs=0.03) and state["black"] == pytest.approx([90], abs=5)


@pytest.mark.parametrize(
    ("capture", "solve", "camera", "is_added"),
    [
        (LIVE, {}, {}, False),
        (LIVE, {"replicas": 2}, {}, True),
        (LIVE, {"replicas": 2, "track": False, "check_mask": False}, {}, False),
        (LIVE, {}, {"order": "alternate"}, True),
        (LIVE, {}, {"file": "camera.yaml"}, True),
        (LIVE | {"realtime": False}, {}, {"order": "alternate"}, False),
    ],
)
def test_a_tracker_is_added_where_the_solver_sees_too_little(folder, capture, solve, camera, is_added):
    (folder / "camera.yaml").write_text("order: alternate\n")
    graph = load_graph(write_config(folder, {"capture": capture, "solve": SOLVE | solve}, **camera))
    assert ("solve_track" in graph.nodes) == is_added


@pytest.mark.parametrize("is_triggered", [False, True], ids=["direct", "triggered"])
def test_with_a_wrong_mask_a_live_graph_records_and_is_unhealthy(folder, is_triggered):
    np.save(folder / "mask.npy", MASK[:, ::-1])
    np.save(folder / "y.npy", simulate(scene_frames(24, SIZE), Camera(MASK)))
    nodes = {"capture": FILE | {"realtime": True, "loop": True}, "raw": RAW, "solve": SOLVE}
    if is_triggered:
        nodes["trigger"] = {"type": "trigger", "input": "capture"}
        nodes["solve"] = SOLVE | {"input": "trigger"}
    with running("run", write_config(folder, nodes, fps=10), cwd=folder) as run:
        if is_triggered:
            fire_trigger(run.wait_for_event("running")["run"])
        wait_for(lambda: run.snapshot()["nodes"]["solve"]["figures"].get("mask") == "wrong")
        assert "mirrored top to bottom" in run.wait_for_event("unhealthy")["problem"]
        assert run.stop()["restarts"] == {}
    assert raw_entries(folder / "raw")


def test_a_missing_gpu_is_no_config_error_while_raw_data_is_recorded(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    solve = {"type": "reconstruct", "input": "capture", "provider": "cuda"}
    with pytest.raises(InputError, match="provider"):
        load_graph(write_config(folder, {"capture": {"type": "capture.simulate"}, "solve": solve}))
    nodes = {"capture": LIVE | {"loop": True}, "raw": RAW, "solve": solve}
    with running("run", write_config(folder, nodes, fps=10), cwd=folder) as run:
        assert "provider cuda" in run.wait_for_event("node failed", 2)["cause"]
        run.stop()
    assert raw_entries(folder / "raw")
