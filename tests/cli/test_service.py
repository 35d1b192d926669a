"""The unit's text, and the commands that install it. tests/board runs it under a live systemd."""

import os
import shutil
import subprocess

import pytest
from helpers import write_config

from subframes.cli import service

NODES = {
    "capture": {"type": "capture.genicam", "format": "Mono8"},
    "raw": {"type": "record.raw", "input": "capture", "directory": "raw"},
    "solve": {"type": "reconstruct", "input": "capture", "method": "gap-tv"},
    "video": {"type": "record.video", "input": "solve", "directory": "video"},
}


def test_only_the_raw_folder_is_required_and_the_gpu_and_usb_are_prepared(folder):
    service.service(write_config(folder, NODES), root=folder)
    units = folder / "etc/systemd/system"
    lines = (units / "subframes@graph.service.d/graph.conf").read_text().splitlines()
    assert [line for line in lines if line.startswith(("Requires", "ReadWrite"))] == [
        f'RequiresMountsFor="{folder}/raw"',
        f'ReadWritePaths="{folder}/raw"',
        f'ReadWritePaths="-{folder}/video"',
    ]
    assert any(line.startswith("ExecStartPre=-+") and "usbfs_memory_mb" in line for line in lines)
    if not (shutil.which("systemd-analyze") and shutil.which("systemd-sysusers")):
        pytest.skip("systemd is not installed")
    environment = os.environ | {"SYSTEMD_UNIT_PATH": f"{units}:"}
    command = ["systemd-analyze", "verify", "subframes@graph.service"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "subframes" not in result.stderr, result.stderr
    subprocess.run(["systemd-sysusers", f"--root={folder}"], check=os.geteuid() == 0, capture_output=True)
    if os.geteuid() == 0:
        groups = (folder / "etc/group").read_text().splitlines()
        assert {line.split(":")[0] for line in groups if line.endswith(":subframes")} == {"video", "render"}
