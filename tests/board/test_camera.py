"""`capture.v4l2` on vivid, the kernel's own test camera."""

import numpy as np
import pytest

PRELUDE = """
import json, subprocess
from contextlib import contextmanager
from itertools import islice
import numpy as np
from subframes.nodes.capture.grab import LocalOutputs
from subframes.nodes.capture.v4l2 import CaptureV4l2
from subframes.pipeline.node import Context

PLAIN = {"osd_text_mode": 2, "horizontal_movement": 3, "brightness": 128, "percentage_of_dropped_buffers": 0}

@contextmanager
def opened(format="uint8", size=(180, 320), settings={}, controls={}, **camera):
    params = CaptureV4l2.Params(format=format, controls=PLAIN | controls, **settings)
    camera |= {"mask": np.ones((2, *size), bool)}
    node = CaptureV4l2(params, Context("capture", {}, {"camera": camera}))
    node.context.outputs = {"main": node.describe()}
    node.outputs = LocalOutputs(node.context.outputs)
    try:
        node.start()
        yield node, node.read()
    finally:
        node.close()

def press(control):
    subprocess.run(["v4l2-ctl", "--set-ctrl", control + "=1"], check=True)

def show(value):
    print(json.dumps(value))
"""


def test_each_grey_and_bayer_format(board):
    found = board.python(
        PRELUDE
        + """
found = []
for order in (None, "RGGB", "BGGR", "GRBG", "GBRG"):
    for bits in (8, 10, 12, 16):
        for colour, pattern in (("R", 7), ("B", 9)) if order else (("W", 6),):
            with opened(f"uint{bits}", bayer=order, controls={"test_pattern": pattern}) as (_, frames):
                frame = next(frames).data
            is_even = bool((frame == np.tile(frame[:2, :2], (90, 160))).all())
            found.append([order or "WWWW", colour, is_even, (frame[:2, :2].ravel() / 2**bits).tolist()])
show(found)
"""
    )
    assert len(found) == 36
    for order, colour, is_even, cell in found:
        full = 254 / 256 if colour == "W" else 1  # The luma of vivid's white is 254.
        assert is_even and np.allclose(cell, [full * (x == colour) for x in order], atol=1 / 256), order


def test_controls_and_frame_rate(board):
    levels, rates, problem = board.python(
        PRELUDE
        + """
levels, rates = [], []
for fps, brightness in ((10, 128), (25, 168)):
    with opened(fps=fps, controls={"test_pattern": 5, "brightness": brightness}) as (node, frames):
        first, *_, last = islice(frames, 6)
    levels.append(float(last.data.mean()))
    rates.append((last.sequence - first.sequence) / (last.sensor_seconds - first.sensor_seconds))
    assert not node.outputs.problems
with opened(fps=7) as (node, frames):
    next(frames)
show([levels, rates, node.outputs.problems["device"]])
"""
    )
    assert levels == [0, 40]
    assert rates == pytest.approx([10, 25], rel=0.02)  # vivid's frames come on the kernel's 4 ms ticks.
    assert "but the camera's `fps` is 7" in problem


def test_a_region_is_read_out_where_the_crop_says(board):
    board.run("v4l2-ctl --device 1 --set-dv-bt-timings index=0")  # 640x480
    is_same, is_uniform = board.python(
        PRELUDE
        + """
images, crop = [], [100, 300, 128, 256]
for cropped in (False, True):
    settings = {"device": "/dev/video1", "cropped": cropped}
    with opened("uint8", (480, 640), settings, {"test_pattern": 4}, crop=crop) as (_, frames):
        images.append(next(frames).data)
show([bool(np.array_equal(*images)), bool(np.ptp(images[0]) == 0)])
"""
    )
    assert is_same and not is_uniform


def test_damaged_and_dropped_frames_leave_gaps_of_their_true_length(board):
    damaged, dropped = board.python(
        PRELUDE
        + """
with opened(fps=10) as (_, frames):
    damaged = list(islice(frames, 5))
    press("inject_v4l2_buf_flag_error")
    damaged += islice(frames, 12)
with opened(fps=10, controls={"percentage_of_dropped_buffers": 30}) as (_, frames):
    dropped = list(islice(frames, 40))
show([[[x.sequence, x.sensor_seconds] for x in each] for each in (damaged, dropped)])
"""
    )
    for numbers, seconds in (np.transpose(damaged), np.transpose(dropped)):
        assert np.array_equal(np.diff(numbers), np.round(10 * np.diff(seconds)))
    assert damaged[-1][0] - damaged[0][0] == len(damaged) and dropped[-1][0] > len(dropped)


def test_a_fatal_error_ends_the_stream_and_the_camera_opens_again(board):
    cause, shape = board.python(
        PRELUDE
        + """
try:
    with opened(fps=10) as (_, frames):
        next(frames)
        press("inject_fatal_streaming_error")
        list(islice(frames, 20))
except OSError as error:
    with opened() as (_, frames):
        show([error.strerror, next(frames).data.shape])
"""
    )
    assert cause == "Input/output error" and shape == [180, 320]
