"""The live recorder over a long time, in real time, and under overload.

Usage: python benchmarks/recording.py soak|real-time|overload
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
from subframes.imaging.recordings.raw.index import segment_paths
from subframes.imaging.recordings.raw.verify import verify
from subframes.imaging.simulation.scene import Scene


def start(folder: Path, size: tuple[int, int], raw: dict, video: dict) -> Daemon:
    camera, scene = Camera(make_mask((8, *size))), Scene(size, colour=False)
    np.save(folder / "mask.npy", camera.mask.astype(np.uint8))
    np.save(
        folder / "y.npy",
        simulate(2.0 * np.stack([scene.at(n / 8) for n in range(32)]), camera, noise=0.01, bits=12),
    )
    nodes = {
        "capture": {"type": "capture.file", "path": "y.npy", "realtime": True, "loop": True},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw", **raw},
        "solve": {"type": "reconstruct", "input": "capture"},
        "video": {"type": "record.video", "input": "solve", "directory": "video", **video},
    }
    write_config(folder, nodes, mask="mask.npy", fps=30, white=4095)
    return Daemon(folder)


def report_drops(report: Report, daemon: Daemon, folder: Path) -> None:
    stats, findings = daemon.finish(interrupt=True), verify(segment_paths(folder / "raw"))
    captured, dropped = stats["captured"]["capture"], stats["dropped"]
    report.add("captured", f"{captured} in {stats['seconds']:.0f} s")
    lost = captured - stats["processed"]["raw"] + findings.missing + findings.damaged
    report.add("raw measurements dropped or damaged", str(lost), "0", lost == 0)
    report.add("dropped before reconstruction", str(dropped.get("solve", 0)))
    report.add("restarts", str(sum(stats["restarts"].values())), "0", not stats["restarts"])


def soak(report: Report, folder: Path, minutes: float) -> None:
    raw, video = {"segment_length": 10, "max_size": "100MB"}, {"segment_length": 10, "max_age": "1min"}
    daemon, samples = start(folder, (128, 128), raw, video), []
    for _ in range(60):
        time.sleep(minutes)
        samples.append(daemon.usage())
    (early, early_files), (late, late_files) = (
        np.median(samples[6:16], axis=0),
        np.median(samples[-10:], axis=0),
    )
    report.add("memory, early and late", f"{early:.0f} and {late:.0f} MB", "flat", late < 1.03 * early)
    report.add(
        "file descriptors", f"{early_files:.0f} and {late_files:.0f}", "flat", late_files <= early_files + 1
    )
    report.add("segments deleted by retention", str(len(daemon.events("deleted"))))
    report_drops(report, daemon, folder)


def real_time(report: Report, folder: Path) -> None:
    daemon = start(folder, (256, 256), {}, {})
    time.sleep(30)
    report_drops(report, daemon, folder)


def overload(report: Report, folder: Path) -> None:
    daemon = start(folder, (1080, 1920), {}, {})
    time.sleep(30)
    report.add("memory", f"{daemon.usage()[0]:.0f} MB")
    report.add("slowest node, by the log", daemon.events("dropping")[-1]["slowest"])
    report_drops(report, daemon, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("test", choices=["soak", "real-time", "overload"])
    parser.add_argument("--minutes", type=float, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.test == "soak":
            soak(
                report := Report("128x128x8 at 30 fps, with rotation and retention"),
                Path(name),
                arguments.minutes,
            )
        elif arguments.test == "real-time":
            real_time(report := Report("256x256x8 at 30 fps, to raw and H.264"), Path(name))
        else:
            overload(report := Report("1920x1080x8 at 12 bits and 30 fps"), Path(name))
    sys.exit(report.show())
