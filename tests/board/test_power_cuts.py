"""Cuts the power at random moments while raw segments, events and their video are being written."""

import json
import random

import pytest
import rig
from emulator import Board
from rig import CAPTURE, RAW, RECONSTRUCT

from subframes.imaging.files.video.reader import read_video

SYNC_SECONDS = 1
NODES = {
    "capture": CAPTURE,
    "raw": RAW | {"sync_seconds": SYNC_SECONDS},
    "trigger": {"type": "trigger", "input": "capture", "longest": "2s", "threshold": 0.001},
    "reconstruct": RECONSTRUCT | {"input": "trigger", "method": "gap-tv", "steps": 1},
    "video": {"type": "record.video", "input": "reconstruct", "directory": "video"},
}


def fire_trigger(board):
    board.run(f"systemctl kill --kill-who=main -s USR1 {rig.UNIT}")


def cut_while_recording(board, chance):
    """Returns the run, and the board's time just before the cut."""
    board.wait_until(f"systemctl is-active --quiet {rig.UNIT}")
    fire_trigger(board)
    rig.wait_for_more(board, "video", "*.mp4.jsonl")
    status = rig.status(board)
    assert not any(status["nodes"][name]["problem"] for name in ("capture", "raw", "video")), status
    fire_trigger(board)
    moment = int(board.run(f"sleep {chance.uniform(0, 4):.3f}; date +%s%N"))
    board.cut_power()
    return status["run"], moment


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
    chance, cuts = random.Random(share), {}
    with Board(tmp_path) as board:
        rig.configure(board, NODES)
        rig.install(board)
        board.run("sync")
        for number in range(count):
            cuts.update([cut_while_recording(board, chance)])
            print(f"cut {number + 1} of {count}", flush=True)
            if number % 5 == 1:  # A further cut comes during the start, and perhaps during the recovery.
                board.power_on()
                board.run(f"sleep {chance.uniform(0, 12):.3f}")
                board.cut_power()
            board.power_on()
        board.wait_until(f"systemctl is-active --quiet {rig.UNIT}")
        rig.wait_for_more(board, "raw")
        board.run(f"systemctl stop {rig.UNIT}")
        assert "Traceback" not in board.run(f"journalctl -u {rig.UNIT}")
        runs = rig.checked_measurements(board, tmp_path / "raw")
        videos = board.fetch("/srv/rig/video", tmp_path / "video")
    lost = [(moment - runs[run][-1].host_ns) / 1e9 for run, moment in cuts.items()]
    print("seconds lost:", *(f"{seconds:.2f}" for seconds in lost))
    assert len(lost) == count and max(lost) <= SYNC_SECONDS + 1
    assert not [path for path in videos.iterdir() if ".open." in path.name or ".damaged." in path.name]
    for video in videos.glob("*.mp4"):
        lines = map(json.loads, video.with_name(f"{video.name}.jsonl").read_text().splitlines())
        assert sum(1 for _ in read_video(video)) == 8 * sum("sequence" in line for line in lines), video.name
