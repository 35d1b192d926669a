"""Cuts the power at random moments while raw segments, events and their video are being written."""

import json
import random

import pytest
import rig
from emulator import Board
from image import BUILD
from rig import CAPTURE, RAW, RECONSTRUCT

from subframes.imaging.files.video.reader import read_video

SYNC_SECONDS = 1
NODES = {
    "capture": CAPTURE,
    "raw": RAW | {"sync_seconds": SYNC_SECONDS},
    "trigger": {"type": "trigger", "input": "capture", "post_roll": "3s"},
    "reconstruct": RECONSTRUCT | {"input": "trigger", "method": "gap-tv", "steps": 1},
    "video": {"type": "record.video", "input": "reconstruct", "directory": "video"},
}


def wait_until_recording(board):
    """Returns the run, once it has written raw data and begun the video of an event."""
    board.wait_until(f"systemctl is-active --quiet {rig.UNIT}")
    rig.wait_for_status(board, lambda status: status["nodes"]["trigger"]["processed"])
    board.run(f"systemctl kill --kill-who=main -s USR1 {rig.UNIT}")
    status = rig.wait_for_status(board, lambda status: status["nodes"]["video"]["processed"])
    assert status["nodes"]["raw"]["processed"]
    assert not any(node["restarts"] for node in status["nodes"].values()), status
    return status["run"]


def check_videos(board, scratch, seen):
    """Each closed video has all the frames that its sidecar lists. Only the newest may be open."""
    paths = sorted(board.fetch("/srv/rig/video", scratch).glob("[0-9]*.mp4"))
    assert not [path for path in paths[:-1] if ".open." in path.name] + list(scratch.glob("*.damaged.*"))
    for path in (path for path in paths[:-1] if path.name not in seen):
        lines = map(json.loads, path.with_name(f"{path.name}.jsonl").read_text().splitlines())
        assert sum(1 for _ in read_video(path, colour=False)) >= 8 * sum(
            "sequence" in line for line in lines
        ), path.name
        seen.add(path.name)


class TestFirstBoard:
    def test_each_boot_records_again_and_little_is_lost(self, pytestconfig, tmp_path):
        cut_repeatedly(0, pytestconfig, tmp_path)


class TestSecondBoard:
    """Two boards share the cuts. pytest hands out whole classes, so these can run at once."""

    def test_each_boot_records_again_and_little_is_lost(self, pytestconfig, tmp_path):
        cut_repeatedly(1, pytestconfig, tmp_path)


def cut_repeatedly(share, pytestconfig, tmp_path):
    if not (count := (pytestconfig.getoption("--power-cuts") + 1 - share) // 2):
        pytest.skip("the other board makes the only cut")
    chance, seen = random.Random(share), set()
    with Board(tmp_path) as board, (BUILD / f"power-cuts-{share + 1}.log").open("w", buffering=1) as progress:
        rig.configure(board, NODES)
        rig.install(board)
        run = wait_until_recording(board)
        board.run("sync")
        for number in range(1, count + 1):
            board.run(f"systemctl kill --kill-who=main -s USR1 {rig.UNIT}")
            moment = int(board.run(f"sleep {chance.uniform(0, 4):.3f}; date +%s%N"))
            board.cut_power()
            if number % 5 == 2:  # A further cut comes during the start, and perhaps during the recovery.
                board.power_on()
                board.run(f"sleep {chance.uniform(0, 8):.3f}")
                board.cut_power()
            board.power_on()
            cut_run, run = run, wait_until_recording(board)
            last = rig.checked_measurements(board, tmp_path / f"raw-{number}")[cut_run][-1]
            check_videos(board, tmp_path / f"video-{number}", seen)
            lost = (moment - last.host_ns) / 1e9
            assert lost <= SYNC_SECONDS + 1
            print(f"cut {number} of {count} lost {lost:.2f} s; {len(seen)} videos are whole", file=progress)
        assert "Traceback" not in board.run(f"journalctl -u {rig.UNIT}")
