"""The emulated board, and the pytest plugin that gives it to the tests in tests/board."""

from __future__ import annotations

import io
import json
import os
import shlex
import socket
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from image import BUILD

# This only ends a run whose board has died. The tests' own limits are on the board's clock.
_HOST_PATIENCE_SECONDS = 3600
_KERNEL_OPTIONS = (
    "console=ttyAMA0 quiet norandmaps mitigations=off cryptomgr.notests audit=0 apparmor=0 lsm=capability"
)


class Board:
    """A Cortex-A76, which has the instructions of Orin's cores, with 3 GB and no network.

    While it works, its clock counts one nanosecond for each instruction. So timeouts on the board mean the
    same on a fast host and on a busy one.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        self._is_idle = True
        _run("qemu-img", "create", "-qf", "qcow2", "-F", "raw", "-b", BUILD / "system.img", folder / "system")
        _make_disk(folder / "srv")
        if (BUILD / "cache.img").exists():
            _run("cp", "--sparse=always", BUILD / "cache.img", folder / "cache")
        else:
            _make_disk(folder / "cache")

    def __enter__(self) -> Board:
        self.power_on()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._process and self._is_idle:
                self._keep_caches()
        finally:
            self.cut_power()
            for disk in ("system", "srv", "cache"):
                (self.folder / disk).unlink()

    def power_on(self, *kernel_options: str) -> None:
        """Returns once the board takes commands. Its services may still be starting."""
        ours, theirs = socket.socketpair()
        command = ["qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a76", "-m", "3G", "-nodefaults"]
        command += [
            "-accel",
            "tcg",
            "-icount",
            "shift=0",
            "-rtc",
            "clock=vm",
            "-nic",
            "none",
            "-display",
            "none",
        ]
        command += [
            "-kernel",
            f"{BUILD}/kernel",
            "-initrd",
            f"{BUILD}/initramfs",
            "-serial",
            "file:console.log",
        ]
        command += ["-append", " ".join([_KERNEL_OPTIONS, *kernel_options])]
        command += ["-chardev", f"socket,id=shell,fd={theirs.fileno()}", "-device", "virtio-serial-device"]
        command += ["-device", "virtserialport,chardev=shell", "-device", "virtio-rng-device"]
        for name, kind in (("cache", "raw"), ("srv", "raw"), ("system", "qcow2")):  # The last becomes vda.
            command += ["-drive", f"if=none,id={name},file={name},format={kind},cache=unsafe"]
            command += ["-device", f"virtio-blk-device,drive={name}"]
        with theirs:
            self._process = subprocess.Popen(command, cwd=self.folder, pass_fds=[theirs.fileno()])
        with ours:
            ours.settimeout(_HOST_PATIENCE_SECONDS)
            self._port = ours.makefile("rwb")
        assert self._port.readline() == b"ready\n", (self.folder / "console.log").read_text()

    def cut_power(self) -> None:
        """Loses all that the board's kernel has not yet written to its disks."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._port.close()
            self._process = None

    def _keep_caches(self) -> None:
        """Saves the compiled kernels for later boards. This board cannot add to them afterwards."""
        self.run("fsfreeze --freeze /var/cache")
        _run("cp", "--sparse=always", self.folder / "cache", copy := BUILD / f"cache.{os.getpid()}")
        copy.replace(BUILD / "cache.img")

    def run_for_bytes(self, script: str, status: int = 0) -> bytes:
        self._is_idle = False
        self._port.write(b"%d\n%s" % (len(script.encode()), script.encode()))
        self._port.flush()
        returned, *lengths = map(int, self._port.readline().split())
        output, errors = map(self._port.read, lengths)
        self._is_idle = True
        assert returned == status, f"{script}\n{(output + errors).decode(errors='replace')[-6000:]}"
        return output

    def run(self, script: str, status: int = 0) -> str:
        """Runs a shell script as root, checks its exit status, and returns its standard output."""
        return self.run_for_bytes(script, status).decode().strip()

    def wait_until(self, condition: str, seconds: int = 240) -> None:
        """Waits for a shell command to succeed, for at most that many of the board's seconds."""
        self.run(
            f"for _ in $(seq {seconds // 2}); do if {condition}; then exit; fi; sleep 2; done\n"
            "journalctl --boot --lines 40 --output cat --unit 'subframes@*'; exit 1"
        )

    def python(self, source: str) -> Any:
        """Runs a program in the product's environment, and returns the JSON that it prints last."""
        self.write("/run/program.py", source)
        return json.loads(self.run("python /run/program.py").splitlines()[-1])

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {Path(path).parent}; printf %s {shlex.quote(text)} >{path}")

    def fetch(self, folder: str, target: Path) -> Path:
        """Copies a folder to the host, where checking it costs far less. Its files may be growing."""
        archive = self.run_for_bytes(f"tar -c -C {folder} . || test $? = 1")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(target, filter="data")
        return target


def _make_disk(path: Path) -> None:
    _run("/sbin/mke2fs", "-q", "-t", "ext4", "-e", "remount-ro", "-E", "lazy_itable_init=0", path, "600M")


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--power-cuts", type=int, default=30, help="how often the power is cut while recording")


@pytest.fixture(scope="module")
def board(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Board]:
    """A board with fresh disks, which the tests of one module share."""
    with Board(tmp_path_factory.mktemp("board")) as board:
        yield board
