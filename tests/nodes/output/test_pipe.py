"""`output.pipe`, with the manual's own commands for ffmpeg and GStreamer."""

import shutil

import numpy as np
import pytest
import yaml
from helpers import run_nodes, running, wait_for, write_config
from manual import blocks_in

from subframes import InputError, make_mask
from subframes.nodes.loader import load_graph

EXAMPLES = {
    name: node["command"]
    for block in blocks_in("live-output.md", "yaml")
    for name, node in yaml.safe_load(block).items()
    if "command" in node
}


def pipe(command, source="source"):
    return {"type": "output.pipe", "input": source, "command": command}


@pytest.mark.skipif(
    not (shutil.which("ffmpeg") and shutil.which("gst-launch-1.0")), reason="needs both programs"
)
@pytest.mark.parametrize("bayer", [None, "RGGB"])
def test_ffmpeg_and_gstreamer_see_the_same_frames(folder, bayer):
    np.save(folder / "mask.npy", make_mask((4, 30, 46)))
    nodes = {"source": {"type": "capture.simulate", "measurements": 3}}
    nodes |= {"split": {"type": "bayer_split", "input": "source"}} if bayer else {}
    nodes["solve"] = {"type": "reconstruct", "input": list(nodes)[-1], "method": "gap-tv", "steps": 2}
    nodes |= {"rgb": {"type": "demosaic", "input": "solve"}} if bayer else {}
    last, channels = list(nodes)[-1], 3 if bayer else 1
    to_file = f" ! video/x-raw,format={'RGBx' if bayer else 'GRAY8'} ! filesink location=gst.raw"
    nodes |= {
        "cat": pipe(["sh", "-c", 'echo "$1" > rate; cat > plain.raw', "sh", "{fps} {other}"], last),
        "ffmpeg": pipe(EXAMPLES["stream"].partition("-c:v")[0] + "-f rawvideo ffmpeg.raw", last),
        "gst": pipe(EXAMPLES["encoder"].partition("! nvvidconv")[0] + to_file, last),
    }
    assert not run_nodes(folder, nodes, bayer=bayer, fps=12.5).dropped
    plain = np.fromfile(folder / "plain.raw", np.uint8).reshape(12, 30, 46, channels)
    assert plain.std() > 20
    assert (folder / "rate").read_text() == "50/1 {other}\n"
    assert (folder / "ffmpeg.raw").read_bytes() == plain.tobytes()
    # GStreamer pads the rows that it writes to a multiple of four bytes.
    padded = np.fromfile(folder / "gst.raw", np.uint8).reshape(12, 30, -1, 4 if bayer else 1)
    assert np.array_equal(padded[:, :, :46, :channels], plain)


def test_a_stuck_or_failing_command_is_reported_and_holds_nothing_up(folder):
    nodes = {
        "source": {"type": "probes:Counter", "live": True, "interval": 0.02, "kind": "measurements"},
        "stuck": pipe("sleep 1000"),
        "failing": pipe(["sh", "-c", "echo once >> starts; echo no server >&2; exit 3"]),
        "missing": pipe("no-such-program"),
    }
    expected = {
        "stuck": "`sleep` has stopped reading",
        "failing": "`sh` exited with status 3: no server",
        "missing": "`no-such-program` cannot start: No such file or directory",
    }
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        for name, problem in expected.items():
            wait_for(
                lambda name=name, problem=problem: problem in (run.snapshot()["nodes"][name]["problem"] or "")
            )
            wait_for(lambda name=name: run.snapshot()["nodes"][name]["dropped"])
        wait_for(lambda: (folder / "starts").read_text().count("once") > 1)
        assert not run.stop()["restarts"]


def test_from_a_file_a_missing_program_is_refused_at_once(folder):
    nodes = {"source": {"type": "capture.simulate"}, "out": pipe("no-such-program -x")}
    with pytest.raises(InputError, match="command: there is no program `no-such-program`"):
        load_graph(write_config(folder, nodes))
