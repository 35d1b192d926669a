"""A raw recorder under a live systemd, while its camera, disk and clock fail."""

import pytest
import rig
from rig import CAPTURE, RAW, UNIT

HANGING_SOURCE = """
import os, time
from subframes.nodes.capture.v4l2 import CaptureV4l2

class Camera(CaptureV4l2):
    def read(self):
        for capture in super().read():
            while os.path.exists("/srv/rig/hang"):
                time.sleep(1)
            yield capture
"""


def configure(board, directory="raw", **capture):
    rig.configure(
        board, {"capture": CAPTURE | capture, "raw": RAW | {"directory": directory, "max_age": "1d"}}
    )


@pytest.fixture(scope="module")
def service(board):
    configure(board)
    rig.install(board)
    rig.wait_for_more(board, "raw")
    return board


def reboot(board, *kernel_options):
    board.run("sync")
    board.cut_power()
    board.power_on(*kernel_options)


def test_an_unplugged_camera_is_reported_and_taken_up_again(service, tmp_path):
    run = rig.status(service)["run"]
    service.run("v4l2-ctl --set-ctrl disconnect=1 || true")
    rig.wait_for_status(service, lambda status: status["nodes"]["capture"]["problem"], seconds=6)
    service.wait_until("modprobe --remove vivid")
    service.run("modprobe vivid")
    rig.wait_for_more(service, "raw")
    status = rig.wait_for_status(service, lambda status: status["nodes"]["capture"]["state"] == "running")
    assert status["run"] == run and status["nodes"]["capture"]["dropped"] > 0
    assert len(rig.checked_measurements(service, tmp_path)[run]) > 5


def test_a_boot_without_the_camera_waits_for_it(service):
    reboot(service, "modprobe.blacklist=vivid")
    service.wait_until(f"journalctl -b -u {UNIT} | grep -q '/dev/video0: No such file'")
    service.run("modprobe vivid")
    rig.wait_for_more(service, "raw")


def test_a_read_only_remount_in_mid_write_is_reported_and_damages_nothing(service, tmp_path):
    before = rig.wait_for_status(service, lambda status: status["nodes"]["raw"]["processed"] > 10)
    service.run("echo test >/sys/fs/ext4/vdb/trigger_fs_error; ! touch /srv/probe")
    status = rig.wait_for_status(service, lambda status: status["nodes"]["raw"]["dropped"], seconds=20)
    assert not status["healthy"] and status["nodes"]["raw"]["problem"] and status["run"] == before["run"]
    reboot(service)
    rig.wait_for_more(service, "raw")
    kept = len(rig.checked_measurements(service, tmp_path)[before["run"]])
    assert kept >= before["nodes"]["raw"]["processed"] - 2 * rig.FPS


def test_a_boot_in_1970_and_the_clocks_jump_delete_nothing(service, tmp_path):
    now, before = service.run("date +%s"), set(service.run("cd /srv/rig/raw; ls *Z.mcap || true").split())
    reboot(service, "systemd.clock-usec=1000000")
    assert service.run("date +%Y") == "1970"
    for _ in range(2):
        rig.wait_for_more(service, "raw")
    before |= set(service.run("cd /srv/rig/raw; ls *-1970*Z.mcap").split())
    service.run(f"date -s @{int(now) + 300}")
    rig.wait_for_more(service, "raw")
    reboot(service)  # Now only their dates tell the age of the segments from 1970.
    for _ in range(2):
        rig.wait_for_more(service, "raw")
    assert before <= set(service.run("ls /srv/rig/raw").split())
    rig.checked_measurements(service, tmp_path)


def test_overwrite_makes_a_new_folder_writable_and_the_watchdog_ends_a_hang(service):
    service.write("/srv/rig/hanging.py", HANGING_SOURCE)
    service.write(f"/etc/systemd/system/{UNIT}.service.d/sooner.conf", "[Service]\nWatchdogSec=15\n")
    configure(service, "other", type="hanging:Camera")
    rig.install(service, "--overwrite")
    rig.wait_for_more(service, "other")
    service.run("sleep 20")
    assert rig.unit_property(service, "NRestarts") == "0"
    service.run("touch /srv/rig/hang")
    service.wait_until(f"journalctl -b -u {UNIT} | grep -q 'Watchdog timeout'", seconds=60)
    service.run("rm /srv/rig/hang")
    rig.wait_for_more(service, "other")
    assert rig.unit_property(service, "NRestarts") == "1"
