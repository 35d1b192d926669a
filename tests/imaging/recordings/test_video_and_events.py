import os
import signal

import numpy as np
import pytest
from helpers import (
    accounted_for,
    json_lines,
    raw_entries,
    run_nodes,
    running,
    scene_frames,
    subframes,
    wait_for,
    write_config,
)

from subframes import Camera, make_mask, psnr, reconstruct, simulate
from subframes.imaging.analysis.motion import MotionDetector
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.recordings.events import pending_events

SIZE = (96, 128)
CAMERA = Camera(make_mask((8, *SIZE)))
SCENE = scene_frames(1, SIZE)[0]
RAW = {"raw": {"type": "record.raw", "input": "capture", "directory": "raw", "segment_length": 0.5}}


def film(count, moving=(), light=lambda time: 1.0, noise=0.02):
    """A still scene, which a small square crosses during the measurements that are `moving`."""
    frames = np.stack([SCENE * light(n / 240) for n in range(8 * count)])
    for sequence in moving:
        for t in range(8):
            left = 10 + (8 * sequence + t) * 2 % 100
            frames[8 * sequence + t, 20:28, left : left + 8] = 0
    return simulate(frames, CAMERA, white=255, noise=noise)


def chain(folder, measurements, middle, realtime=True, **video):
    np.save(folder / "mask.npy", CAMERA.mask)
    np.save(folder / "y.npy", measurements)
    nodes = {"capture": {"type": "capture.file", "path": "y.npy", "realtime": realtime}}
    steps = [*middle, {"type": "reconstruct"}, {"type": "record.video", "directory": "video", **video}]
    for number, step in enumerate(steps):
        nodes["video" if step is steps[-1] else f"n{number}"] = step | {"input": list(nodes)[-1]}
    return nodes | (RAW if realtime else {})


def videos(folder):
    return sorted(path for path in folder.glob("video/0*") if path.suffix != ".jsonl")


def listed(video):
    return [line["sequence"] for line in json_lines(f"{video}.jsonl") if "sequence" in line]


def test_an_overloaded_solver_harms_no_raw_data_and_fill_completes_the_video(folder):
    measurements = simulate(scene_frames(8 * 45, SIZE), CAMERA)
    nodes = chain(
        folder,
        measurements,
        [{"type": "probes:Slow", "delay": 0.15}],
        codec="ffv1",
        scale=255,
        segment_length=0.4,
    )
    with running("run", write_config(folder, nodes, transfer="srgb"), cwd=folder) as run:
        assert run.status() == 0
    assert np.array_equal([entry.data for entry in raw_entries(folder / "raw")], measurements)
    assert run.events("dropping")[0]["slowest"] == "n0" and len(before := videos(folder)) > 1
    assert (
        accounted_for(*(f"{path}.jsonl" for path in before))
        == list(range(45))
        != [n for x in before for n in listed(x)]
    )

    (folder / "video/000001.filled.partial-1.mkv").write_text("left by a kill")
    subframes("fill", "raw", "video", cwd=folder)
    assert [n for path in videos(folder) for n in listed(path)] == list(range(45))
    frames = np.stack([frame for path in videos(folder) for frame in read_video(path, colour=False)])
    assert psnr(frames, reconstruct(measurements, CAMERA).clip(0, 255)).min() > 55
    assert "Added 0" in subframes("fill", "raw", "video", cwd=folder).stdout


@pytest.mark.parametrize("codec", ["h264", "ffv1"])
def test_what_a_killed_writer_leaves_plays_and_is_accounted_for(folder, codec):
    nodes = chain(folder, film(4), [], codec=codec)
    nodes["capture"]["loop"] = True
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: videos(folder) and len(listed(videos(folder)[0])) > 15)
        os.kill(run.pid_of("video"), signal.SIGKILL)
        wait_for(lambda: len(videos(folder)) > 1)
        captured = run.stop()["captured"]["capture"]
    assert sorted(set(accounted_for(*folder.glob("video/*.jsonl")))) == list(range(captured))
    for path in videos(folder):
        assert ".open." not in path.name and len(list(read_video(path, False))) // 8 == len(listed(path))
    assert len(listed(videos(folder)[0])) >= 8


ROWS, COLUMNS = np.indices(SIZE)
LIGHTS = {
    "steady": lambda time: 1.0,
    "mains": lambda time: 1 + 0.8 * np.sin(2 * np.pi * 100 * time),
    "slow beat": lambda time: 1 + 0.5 * np.sin(2 * np.pi * 31 * time),
    "one lamp": lambda time: (
        1 + 0.6 * np.sin(2 * np.pi * 100 * time) * (np.hypot(ROWS - 60, COLUMNS - 90) < 30)
    ),
    "bands": lambda time: 1 + 0.4 * np.sin(2 * np.pi * 100 * time + ROWS / 9),
    "switched": lambda time: 0.3 + (time > 0.52),
}


@pytest.mark.parametrize("light", LIGHTS)
def test_motion_sets_it_off_and_light_does_not(light):
    detector = MotionDetector(CAMERA, 0.04)
    fired = {n for n, y in enumerate(film(60, [50, 51], LIGHTS[light])) if detector(y)}
    assert fired & {50, 51} and fired <= {50, 51, 52}


def test_lasting_motion_does_not_wear_off():
    assert all(list(map(MotionDetector(CAMERA, 0.04), film(300, range(10, 300))))[10:])


def test_darkness_does_not_set_it_off():
    assert not any(map(MotionDetector(CAMERA, 0.04), film(100, light=lambda time: 0.0)))


@pytest.mark.parametrize("realtime", [False, True])
def test_each_event_is_a_whole_clip_even_with_a_slow_solver(folder, realtime):
    middle = [
        {"type": "trigger", "pre_roll": 0.1, "post_roll": "200ms"},
        {"type": "probes:Slow", "delay": 0.1 * realtime},
    ]
    nodes = chain(folder, film(60, [15, 16, 40]), middle, realtime)
    if realtime:
        nodes["raw"] = nodes["raw"] | {"max_size": "1MB"}
    run_nodes(folder, nodes)
    assert [listed(path) for path in videos(folder)] == [list(range(12, 24)), list(range(37, 48))]
    assert not pending_events(folder / "raw")


def test_an_event_that_lasts_to_the_end_of_a_live_stream_is_whole(folder):
    middle = [{"type": "trigger", "pre_roll": 0}, {"type": "probes:Slow", "delay": 0.04}]
    run_nodes(folder, chain(folder, film(40, range(10, 40)), middle))
    assert [listed(path) for path in videos(folder)] == [list(range(10, 40))]


def test_a_manual_event_that_a_stop_cuts_short_is_decoded_at_the_next_start(folder):
    middle = [
        {"type": "trigger", "motion": False, "pre_roll": 0.3, "post_roll": 0.3},
        {"type": "probes:Slow", "delay": 0.2, "queue": {"size": 1}},
    ]
    nodes = chain(folder, film(4), middle)
    nodes["capture"]["loop"] = True
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: len(raw_entries(folder / "raw")) > 10)
        run.process.send_signal(signal.SIGUSR1)
        moment = run.wait_for_event("triggered")["sequence"]
        wait_for(lambda: len(raw_entries(folder / "raw")) > moment + 12)
        run.stop()
    assert len(pending_events(folder / "raw")) == 1
    with running("run", "graph.yaml", "--set", "n1.delay=0", cwd=folder) as run:
        wait_for(lambda: not pending_events(folder / "raw"))
        run.stop()
    assert listed(videos(folder)[-1]) == list(range(moment - 9, moment + 10))
