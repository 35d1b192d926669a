import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import raw_entries, running, subframes, wait_for, write_config
from stand_in_v4l2 import Driver, StandardDriver

from subframes import InputError
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices import v4l2, v4l2_ioctls
from subframes.imaging.recordings.raw.format import Missing
from subframes.nodes.capture import grab
from subframes.nodes.capture.v4l2 import CaptureV4l2
from subframes.pipeline.node import Context
from subframes.pipeline.streams import MAIN

STRUCTURES = {
    "capability": v4l2_ioctls.Capability,
    "pix_format": v4l2_ioctls.PixFormat,
    "format": v4l2_ioctls.Format,
    "requestbuffers": v4l2_ioctls.RequestBuffers,
    "buffer": v4l2_ioctls.Buffer,
    "query_ext_ctrl": v4l2_ioctls.QueryControl,
    "ext_control": v4l2_ioctls.Control,
    "ext_controls": v4l2_ioctls.Controls,
    "captureparm": v4l2_ioctls.CaptureParameters,
    "streamparm": v4l2_ioctls.StreamParameters,
    "rect": v4l2_ioctls.Rectangle,
    "selection": v4l2_ioctls.Selection,
}


@pytest.mark.skipif(
    not (shutil.which("cc") and Path("/usr/include/linux/videodev2.h").exists()), reason="no compiler"
)
def test_layouts_and_codes_are_the_kernel_headers(tmp_path):
    facts = {
        f"sizeof(struct v4l2_{name})": ctypes.sizeof(x)
        for name, x in STRUCTURES.items()
        if name not in ("pix_format", "captureparm")
    }
    for name, structure in STRUCTURES.items():
        fields = [
            field for field, _ in structure._fields_ if field != "high_value" and "reserved" not in field
        ]
        facts |= {
            f"offsetof(struct v4l2_{name}, {field})": getattr(structure, field).offset for field in fields
        }
    requests = "QUERYCAP S_FMT REQBUFS QUERYBUF QBUF DQBUF STREAMON S_EXT_CTRLS QUERY_EXT_CTRL"
    requests += " S_PARM G_SELECTION S_SELECTION"
    facts |= {f"VIDIOC_{name}": getattr(v4l2_ioctls, name) for name in requests.split()}
    flags = "CAP_VIDEO_CAPTURE CAP_STREAMING CAP_DEVICE_CAPS BUF_FLAG_ERROR CTRL_FLAG_NEXT_CTRL"
    flags += " MEMORY_MMAP FIELD_NONE SEL_TGT_CROP"
    facts |= {f"V4L2_{name}": getattr(v4l2_ioctls, name) for name in flags.split()}
    macros = {}
    for (order, name), code in v4l2_ioctls.FOURCCS.items():
        macro = (f"S{order}" if order else "Y") + name[4:] + "P" * name.startswith("mipi")
        macros["V4L2_PIX_FMT_" + macro.replace("Y8", "GREY")] = int.from_bytes(code.encode(), "little")
    checks = [f'_Static_assert({fact} == {value}u, "{fact}");' for fact, value in facts.items()]
    checks += [
        f'#ifdef {macro}\n_Static_assert({macro} == {value}u, "{macro}");\n#endif'
        for macro, value in macros.items()
    ]
    (tmp_path / "a.c").write_text("\n".join(["#include <stddef.h>", "#include <linux/videodev2.h>", *checks]))
    result = subprocess.run(["cc", "-fsyntax-only", tmp_path / "a.c"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def device(tmp_path, monkeypatch, driver, pixels, bayer=None, controls=(), is_triggered=False):
    monkeypatch.setattr(v4l2, "ioctl", driver)
    (tmp_path / "video0").touch()
    opened = v4l2.V4l2Device(tmp_path / "video0", (6, 20), pixels, bayer, dict(controls), is_triggered)
    opened.start()
    return opened


@pytest.mark.parametrize("is_triggered", [False, True])
def test_packed_padded_frames_with_damage_and_losses(tmp_path, monkeypatch, is_triggered):
    script = {5: "lost", 6: "lost", 8: "damaged", 9: "short", 11: "reset", 13: "lost"}
    driver = Driver("pRCC", (6, 20), lambda n: np.tile(np.uint8([n, 0x12, 0x3C]), (6, 10)), script)
    camera = device(
        tmp_path, monkeypatch, driver, PixelFormat("mipi12"), "RGGB", {"wide": 2**33}, is_triggered
    )
    frames = [frame for frame in (camera.next_frame(1) for _ in range(13)) if frame.counts is not None]
    camera.close()
    true_numbers = [0, 1, 2, 3, 4, 7, 10, 11, 12, 14, 15]
    assert [frame.counts.tolist() for frame in frames] == [
        [[16 * n + 0xC, 0x123] * 10] * 6 for n in true_numbers
    ]
    assert [frame.number for frame in frames] == (
        [0, 1, 2, 3, 4, 5, 8, 9, 10, 11, 12] if is_triggered else true_numbers
    )
    assert driver.controls["Wide"] == 2**33


@pytest.mark.parametrize("fault", ["timeout", "timeout without a reset"])
@pytest.mark.parametrize("is_triggered", [False, True])
def test_buffers_that_come_back_after_a_timeout_are_no_frames(tmp_path, monkeypatch, fault, is_triggered):
    driver = Driver("GREY", (6, 20), lambda n: np.full((6, 20), n, np.uint8), {0: fault, 4: fault, 5: fault})
    camera = device(tmp_path, monkeypatch, driver, PixelFormat("uint8"), is_triggered=is_triggered)
    frames = [frame for frame in (camera.next_frame(1) for _ in range(17)) if frame.counts is not None]
    assert [(frame.number, frame.counts[0, 0]) for frame in frames] == [(n, n) for n in range(8)]


def start_node(tmp_path, monkeypatch, kind, settings, mask_size=(6, 20), **camera):
    """Returns the driver, and the problems that the node has reported by its first frame."""
    monkeypatch.setattr(v4l2, "ioctl", driver := kind("GREY", (6, 20), lambda n: np.zeros((6, 20), np.uint8)))
    (tmp_path / "video0").touch()
    params = CaptureV4l2.Params(device=tmp_path / "video0", format="uint8", **settings)
    node = CaptureV4l2(
        params, Context("capture", {}, {"camera": {"mask": np.ones((2, *mask_size)), **camera}})
    )
    node.context.outputs = {MAIN: node.describe()}
    with grab.running(node) as frames:
        next(frames)
    return driver, list(node.outputs.problems.values())


@pytest.mark.parametrize(
    ("controls", "camera", "sensor"),
    [
        ({"exposure": 5000, "frame_rate": 30_000_000, "sensor_mode": 4}, {}, (16, 5000, 30e6)),
        ({"gain": 64}, {}, (64, 2495, 60e6)),
        ({}, {"fps": 50}, (16, 20_000, 50e6)),
        ({}, {"fps": 50, "exposure": 0.004}, (16, 4000, 50e6)),
        ({}, {}, (16, 9999, 60e6)),
    ],
)
def test_gain_exposure_and_rate_reach_a_jetsons_sensor(tmp_path, monkeypatch, controls, camera, sensor):
    driver, problems = start_node(tmp_path, monkeypatch, Driver, {"controls": controls}, **camera)
    assert tuple(driver.sensor.values()) == sensor and not problems
    assert driver.mode == controls.get("sensor_mode", 0)


@pytest.mark.parametrize("kind", [Driver, StandardDriver])
def test_a_rate_that_the_device_lacks_is_a_problem(tmp_path, monkeypatch, kind):
    (problem,) = start_node(tmp_path, monkeypatch, kind, {}, fps=100)[1]
    assert "runs at 60 fps, but the camera's `fps` is 100" in problem


def test_a_standard_driver_gets_the_rate_and_the_region(tmp_path, monkeypatch):
    arguments = tmp_path, monkeypatch, StandardDriver, {"cropped": True}, (16, 32)
    driver, problems = start_node(*arguments, fps=60, crop=[4, 10, 6, 20])
    assert (driver.fps, driver.region, problems) == (60, (10, 4, 20, 6), [])
    with pytest.raises(InputError, match=r"offers the region \[4, 10, 6, 20\]"):
        start_node(*arguments, crop=[5, 10, 6, 20])


def test_wrong_settings_name_their_cause(tmp_path, monkeypatch):
    driver = Driver("RG12", (6, 20), lambda n: np.full((6, 40), 255, np.uint8))
    with pytest.raises(InputError, match=r"offers 6x20 `RG12` \(RGGB uint12\)"):
        device(tmp_path, monkeypatch, driver, PixelFormat("uint12"), "BGGR")
    with pytest.raises(InputError, match="did you mean `exposure`"):
        device(tmp_path, monkeypatch, driver, PixelFormat("uint12"), "RGGB", {"exposur": 1})
    with pytest.raises(InputError, match="set `shift: 4`"):
        device(tmp_path, monkeypatch, driver, PixelFormat("uint12"), "RGGB").next_frame(1)


def test_a_file_that_is_no_camera(folder):
    write_config(folder, {"capture": {"type": "capture.v4l2", "device": "mask.npy", "format": "uint8"}})
    assert "is no Video4Linux device" in subframes("run", "graph.yaml", cwd=folder, status=2).stderr


def test_it_reconnects_after_an_unplug_and_records_the_gap(folder):
    np.save(
        folder / "frames.npy", frames := np.random.default_rng(0).integers(0, 4096, (1, 32, 48), np.uint16)
    )
    (folder / "driver.json").write_text(json.dumps({"fourcc": "RG12", "script": {4: "unplugged"}}))
    (folder / "video0").touch()
    nodes = {"capture": {"type": "stand_in_v4l2:Camera", "device": "video0", "format": "uint12", "shift": 4}}
    nodes["raw"] = {"type": "record.raw", "input": "capture", "directory": "raw"}
    with running(
        "run", write_config(folder, nodes, bayer="RGGB", fps=50, crop=[1, 3, 20, 30]), cwd=folder
    ) as run:
        wait_for(lambda: len(raw_entries(folder / "raw")) > 8)
        run.stop()
    entries = raw_entries(folder / "raw")
    assert (
        entries.pop(4) == Missing(4, entries[4].sequence - 4, "capture")
        and "No such device" in run.events("node failed")[0]["cause"]
    )
    assert all(np.array_equal(entry.data, frames[0, 1:21, 3:33]) for entry in entries)
