"""A recorder left running, with rotation, retention, events and reloads. Does anything grow?

Usage: python benchmarks/recording_soak.py [--minutes 120]

The frames are tiny, so that it can run beside other work. SIGINT ends it early, with its report.
"""

import argparse
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from threading import Event

import numpy as np
import psutil
from daemon import Daemon, write_config
from yardsticks import Report

from subframes import Camera, RunError, make_mask, simulate
from subframes.imaging.recordings.events import event_ids
from subframes.imaging.recordings.raw.verify import verify_recording
from subframes.imaging.simulation.scene import Scene
from subframes.pipeline.status import read_status

TRIGGER_SECONDS, RELOAD_SECONDS, SAMPLE_SECONDS = 20, 300, 10
# By then the camera has been changed once, and retention is deleting in every folder.
WARM_UP_SECONDS = 300


def configure(folder: Path, steps: int, black: int) -> None:
    rotation = {"segment_length": "10s"}
    raw = {"max_size": "5MB", "max_age": "1h", "min_free": "100MB", "keep_events": {"max_size": "500kB"}}
    nodes = {
        "capture": {"type": "capture.file", "path": "y.npy", "realtime": True, "loop": True},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw", **rotation, **raw},
        "coded": {"type": "record.video", "input": "capture", "directory": "coded", "max_age": "1min"}
        | rotation,
        "trigger": {"type": "trigger", "input": "capture", "motion": False},
        "solve": {"type": "reconstruct", "input": "trigger", "method": "gap-tv", "steps": steps},
        "clips": {"type": "record.video", "input": "solve", "directory": "clips", "max_age": "2min"},
    }
    write_config(folder, nodes, mask="mask.npy", fps=15, white=4095, black=black)


def usage(daemon: Daemon) -> tuple[float, int, int]:
    """Private megabytes, file descriptors and threads. Shared pages would vary with other programs."""
    supervisor, totals = psutil.Process(daemon.process.pid), np.zeros(3)
    for process in (supervisor, *supervisor.children(recursive=True)):
        with suppress(psutil.Error):  # A reload has just ended it.
            memory = process.memory_info()
            totals += (memory.rss - memory.shared) / 1e6, process.num_fds(), process.num_threads()
    return tuple(totals)


def soak(folder: Path, minutes: float, stop: Event) -> Report:
    camera, scene = Camera(make_mask((8, 32, 32))), Scene((32, 32), colour=False)
    np.save(folder / "mask.npy", camera.mask.astype(np.uint8))
    frames = np.stack([scene.at(n / 8) for n in range(64)])
    np.save(folder / "y.npy", simulate(frames, camera, noise=0.01, bits=12))
    configure(folder, steps=2, black=0)
    daemon, began = Daemon(folder), time.monotonic()
    supervisor, samples, problems, step = psutil.Process(daemon.process.pid), [], Counter(), 0
    while not stop.wait(SAMPLE_SECONDS) and time.monotonic() < began + 60 * minutes:
        step += 1
        seconds = step * SAMPLE_SECONDS
        samples += [usage(daemon)] if seconds > min(WARM_UP_SECONDS, 20 * minutes) else []
        with suppress(RunError):
            problems.update(
                filter(None, (x["problem"] for x in read_status(daemon.run, 10)["nodes"].values()))
            )
        if seconds % TRIGGER_SECONDS == 0:
            daemon.process.send_signal(signal.SIGUSR1)
        # The first reload changes the camera. Later ones replace only the solver, and so hide no leak.
        if seconds % RELOAD_SECONDS == 30:
            configure(folder, steps=3 + seconds // RELOAD_SECONDS % 2, black=1)
            daemon.process.send_signal(signal.SIGHUP)
    elapsed = time.monotonic() - began
    cpu = sum(sum(x.cpu_times()[:4]) for x in (supervisor, *supervisor.children(recursive=True)))
    samples = samples or [usage(daemon)]
    report = Report(f"{elapsed / 60:.0f} minutes at 32x32x8 and 15 fps")
    report.add("CPU use, with start and reloads", f"{100 * cpu / elapsed:.1f}% of a core")
    report_growth(report, samples)
    report.add(
        "problems seen in the status",
        "; ".join(f"{n} x {text}" for text, n in problems.items()) or "none",
        "none",
        not problems,
    )
    report_losses(report, daemon, folder)
    return report


def report_growth(report: Report, samples: list[tuple[float, int, int]]) -> None:
    fifth = max(1, len(samples) // 5)
    early, late = np.median(samples[:fifth], axis=0), np.median(samples[-fifth:], axis=0)
    allowed = 0.02 * early[0], 2, 1
    for name, *values, margin in zip(
        ("memory in MB", "descriptors", "threads"), early, late, allowed, strict=True
    ):
        figures = "{:.0f} and {:.0f}".format(*values)
        report.add(f"{name}, first and last fifth", figures, "flat", values[1] <= values[0] + margin)


def report_losses(report: Report, daemon: Daemon, folder: Path) -> None:
    stats, findings = daemon.finish(interrupt=True), verify_recording(folder / "raw")
    captured, triggered = stats["captured"]["capture"], len(daemon.events("triggered"))
    lost = captured - stats["processed"]["raw"] + findings.missing_by_place["capture"] + findings.damaged
    report.add("raw measurements lost or damaged", f"{lost} of {captured}", "0", lost == 0)
    done, pending = (len(event_ids(folder / "raw", state)) for state in ("done", "pending"))
    is_whole = done + pending == triggered and pending <= 1
    report.add("events made into clips", f"{done} of {triggered}; {pending} pending", "all", is_whole)
    report.add("reloads", str(len(daemon.events("reloaded"))))
    report.add("segments deleted by retention", str(len(daemon.events("deleted"))))
    report.add("restarts", str(sum(stats["restarts"].values())), "0", not stats["restarts"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=120)
    interrupted = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: interrupted.set())
    with tempfile.TemporaryDirectory() as name:
        found = soak(Path(name), parser.parse_args().minutes, interrupted)
    sys.exit(found.show())
