"""The whole colour graph under a live systemd, by the commands of docs/service.md."""

import json

import pytest
import rig
from rig import CAPTURE, RAW, RECONSTRUCT, UNIT

from subframes.imaging.files.video.reader import read_video

NODES = {
    "capture": CAPTURE,
    "raw": RAW,
    "split": {"type": "bayer_split", "input": "capture"},
    "reconstruct": RECONSTRUCT | {"input": "split"},
    "demosaic": {"type": "demosaic", "input": "reconstruct"},
    "video": {"type": "record.video", "input": "demosaic", "directory": "video"},
}


def configure(board, **changes):
    capture = CAPTURE | {"controls": {"test_pattern": 7, "osd_text_mode": 2}}  # It is red all over.
    rig.configure(board, NODES | {"capture": capture} | changes, bayer="GRBG", fps=1)


@pytest.fixture(scope="module")
def service(board):
    configure(board)
    rig.install(board)
    return board


def test_the_colour_graph_runs_as_the_services_user(service):
    rig.wait_for_status(service, lambda status: status["healthy"] and status["nodes"]["video"]["processed"])
    status = json.loads(service.run("subframes status --json"))
    for pid in [status["pid"], *(node["pid"] for node in status["nodes"].values())]:
        user, groups = service.run(f"ps -o user:32=,supgrp:99= -p {pid}").split()
        assert user == "subframes" and {"video", "render"} <= set(groups.split(","))
    assert "active (running)" in service.run(f"systemctl status {UNIT}")
    assert "Traceback" not in service.run(f"journalctl -u {UNIT}")


def test_a_reload_takes_a_good_config_and_refuses_a_bad_one(service):
    before = rig.status(service)["nodes"]
    configure(service, video=NODES["video"] | {"quality": "superb"})
    service.run(f"systemctl reload {UNIT}", status=1)
    rig.wait_for_status(service, lambda status: not status["healthy"])
    configure(service, video=NODES["video"] | {"max_size": "1GB"})
    service.run(f"systemctl reload {UNIT}")
    after = rig.wait_for_status(
        service, lambda x: x["healthy"] and x["nodes"]["video"]["pid"] not in (None, before["video"]["pid"])
    )["nodes"]
    assert [after[name]["pid"] for name in ("capture", "raw")] == [
        before[x]["pid"] for x in ("capture", "raw")
    ]
    assert after["raw"]["dropped"] == 0


def test_a_stop_is_clean_and_the_video_has_the_scenes_colour(service, tmp_path):
    rig.wait_for_status(service, lambda status: status["nodes"]["video"]["processed"])
    service.run(f"systemctl stop {UNIT}")
    assert [rig.unit_property(service, name) for name in ("Result", "ExecMainStatus")] == ["success", "0"]
    assert not service.run("pgrep -u subframes || true; find /srv/rig -name '*.open.*'")
    assert all(rig.checked_measurements(service, tmp_path / "raw").values())
    video = min(service.fetch("/srv/rig/video", tmp_path / "video").glob("*.mp4"))
    red, green, blue = next(iter(read_video(video, colour=True))).mean(axis=(0, 1))
    assert red > 3 * max(green, blue)
    assert '"method": "net' in video.with_name(video.name + ".jsonl").read_text()
