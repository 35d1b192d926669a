"""The live recorder in real time, and under overload.

Usage: python benchmarks/recording.py real-time|overload
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from daemon import Daemon, write_config
from yardsticks import Report

from subframes import Camera, make_mask, simulate
from subframes.imaging.recordings.raw.verify import verify_recording
from subframes.imaging.simulation.scene import Scene


def start(folder: Path, size: tuple[int, int]) -> Daemon:
    camera, scene = Camera(make_mask((8, *size))), Scene(size, colour=False)
    np.save(folder / "mask.npy", camera.mask.astype(np.uint8))
    np.save(
        folder / "y.npy",
        simulate(2.0 * np.stack([scene.at(n / 8) for n in range(32)]), camera, noise=0.01, bits=12),
    )
    nodes = {
        "capture": {"type": "capture.file", "path": "y.npy", "realtime": True, "loop": True},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw"},
        "solve": {"type": "reconstruct", "input": "capture"},
        "video": {"type": "record.video", "input": "solve", "directory": "video"},
    }
    write_config(folder, nodes, mask="mask.npy", fps=30, white=4095)
    return Daemon(folder)


def report_drops(report: Report, daemon: Daemon, folder: Path) -> None:
    stats, findings = daemon.finish(interrupt=True), verify_recording(folder / "raw")
    captured, dropped = stats["captured"]["capture"], stats["dropped"]
    report.add("captured", f"{captured} in {stats['seconds']:.0f} s")
    lost = captured - stats["processed"]["raw"] + findings.missing + findings.damaged
    report.add("raw measurements dropped or damaged", str(lost), "0", lost == 0)
    report.add("dropped before reconstruction", str(dropped.get("solve", 0)))
    report.add("restarts", str(sum(stats["restarts"].values())), "0", not stats["restarts"])


def real_time(report: Report, folder: Path) -> None:
    daemon = start(folder, (256, 256))
    time.sleep(30)
    report_drops(report, daemon, folder)


def overload(report: Report, folder: Path) -> None:
    daemon = start(folder, (1080, 1920))
    time.sleep(30)
    report.add("memory", f"{daemon.usage()[0]:.0f} MB")
    report.add("slowest node, by the log", daemon.events("dropping")[-1]["slowest"])
    report_drops(report, daemon, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["real-time", "overload"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.test == "real-time":
            real_time(report := Report("256x256x8 at 30 fps, to raw and H.264"), Path(name))
        else:
            overload(report := Report("1920x1080x8 at 12 bits and 30 fps"), Path(name))
    sys.exit(report.show())
