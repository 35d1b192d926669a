"""Seeded random faults against a live graph, with the recording audited after each.

Usage: python benchmarks/faults.py [--faults 200] [--seed 0]
"""

import argparse
import os
import random
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
from daemon import Daemon, wait_until, write_config
from free_running import frame
from yardsticks import Report

from subframes import make_mask
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.index import end_of_run, readable_segments, segment_paths
from subframes.imaging.recordings.raw.verify import verify

FPS, SHAPE = 30, (48, 64)
NODES = ("capture", "raw", "solve", "video")
KINDS = [f"{how} {node}" for how in ("kill", "freeze") for node in NODES]
KINDS += [
    "kill everything",
    "kill the supervisor",
    "cut a file short",
    "fill the disk",
    "reload",
    "reload raw",
    "reload a bad config",
]
MAY_DROP = ("capture", "kill raw", "freeze raw", "disk")


class Harness:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.random = folder, random.Random(seed)
        self.totals, self.violations = Counter(), []
        self._accounted, self._read = Counter(), Counter()  # By run, and by segment.
        np.save(folder / "mask.npy", make_mask((8, *SHAPE)))
        self._nodes = {
            "capture": {"type": "free_running:FreeRunning", "folder": str(folder)},
            "raw": {"type": "record.raw", "input": "capture", "directory": "raw", "segment_length": 2},
            "solve": {"type": "reconstruct", "input": "capture", "method": "net"},
            "video": {"type": "record.video", "input": "solve", "directory": "video", "segment_length": 2},
        }
        for node in self._nodes.values():
            node["hang_seconds"] = 1
        self._save()
        self.daemon = Daemon(folder)

    def inject(self, kind: str) -> None:
        time.sleep(self.random.uniform(0, 0.2))
        how, _, target = kind.partition(" ")
        if target in NODES and how != "reload":
            before = self.daemon.pids()[target]
            os.kill(before, signal.SIGKILL if how == "kill" else signal.SIGSTOP)
            wait_until(lambda: self.daemon.pids()[target] != before, f"the return of {target}")
        elif how == "reload":
            self._reload(target)
        elif how == "fill":
            self._fill_disk()
        else:
            self._kill_everything(kind)
        self.totals[kind] += 1
        run, latest = self.daemon.run, wait_until(lambda: self._taken(self.daemon.run), "capture")[-1]
        wait_until(lambda: (end_of_run(self.folder / "raw", run) or 0) > latest + 2, "the recording")
        if self._audit(kind) and not any(word in kind for word in MAY_DROP):
            self.violations.append(f"{kind}: raw measurements were dropped")

    def finish(self) -> None:
        self.daemon.finish(interrupt=True)
        self._audit("the end")
        # The camera may take one more frame as it is being stopped.
        if self._taken(self.daemon.run)[-1] > self._accounted[self.daemon.run]:
            self.violations.append("the end: measurements were lost")
        findings = verify(segment_paths(self.folder / "raw"))
        if (findings.measurements, findings.missing) != (self.totals["recorded"], self.totals["dropped"]):
            self.violations.append(f"verify disagrees: {findings}")
        self.violations += findings.faults + [f"left open: {path}" for path in self.folder.glob("*/*.open.*")]
        for path in self.folder.glob("video/*.mp4"):
            listed = path.with_suffix(".mp4.jsonl").read_text().count('"first_frame"')
            if sum(1 for _ in read_video(path, colour=False)) < 8 * listed:
                self.violations.append(f"{path.name} lacks frames that its sidecar lists")

    def _save(self) -> None:
        write_config(self.folder, self._nodes, mask="mask.npy", fps=FPS)

    def _taken(self, run: str) -> list[int]:
        path = self.folder / f"{run}.taken"
        return [int(line) for line in path.read_text().split()] if path.exists() else []

    def _reload(self, what: str) -> None:
        event = "not reloaded" if "bad" in what else "reloaded"
        seen, solve, raw = len(self.daemon.events(event)), self._nodes["solve"], self._nodes["raw"]
        if what == "raw":
            raw["compression"] = "none" if raw.get("compression") == "zstd" else "zstd"
        elif not what:
            solve["method"] = "bayes" if solve["method"] == "net" else "net"
        self._save()
        if "bad" in what:
            (self.folder / "graph.yaml").write_text("nodes: {capture: {type: capture.fiel}}")
        self.daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(self.daemon.events(event)) > seen, "the reload")
        self._save()

    def _fill_disk(self) -> None:
        """A limit on file size makes the kernel cut a write short and refuse the next, like a full disk."""
        pid, seen = self.daemon.pids()["raw"], len(self.daemon.events("unhealthy"))
        size = max(path.stat().st_size for path in self.folder.glob("log-*"))  # Its log must still grow.
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (self.random.randrange(min(size, 12_000)), before[1]))
        wait_until(lambda: len(self.daemon.events("unhealthy")) > seen, "a report")
        time.sleep(self.random.uniform(0, 0.7))
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)

    def _kill_everything(self, kind: str) -> None:
        run, workers = self.daemon.run, psutil.Process(self.daemon.process.pid).children()
        if "cut" in kind:  # It must not take what has been audited.
            wait_until(lambda: (end_of_run(self.folder / "raw", run) or 0) > self._accounted[run] + 3, "more")
        for process in [*(workers if kind == "kill everything" else []), self.daemon.process]:
            process.kill()
        self.daemon.process.wait()
        wait_until(lambda: not any(map(_is_running, workers)), "the orphans to go")
        if "cut" in kind:
            for path in self.folder.glob("raw/*.open.mcap"):
                os.truncate(path, max(0, path.stat().st_size - self.random.randrange(1, 9000)))
        self.daemon = Daemon(self.folder)
        self._audit(kind)
        lost = max(0, self._taken(run)[-1] + 1 - self._accounted[run])
        self.totals["most lost at a kill"] = max(self.totals["most lost at a kill"], lost)
        if lost > FPS:
            self.violations.append(f"{kind}: more than a second was lost")

    def _audit(self, kind: str) -> int:
        """Reads what is new. Returns how many it found dropped."""
        dropped = 0
        for segment in readable_segments(segment_paths(self.folder / "raw")):
            run, name = segment.description["run"], segment.description["name"]
            for entry in map(segment.entry, segment.chunks()[self._read[name] :]):
                self._read[name] += 1
                if entry is None or entry.sequence != self._accounted[run]:
                    self.violations.append(f"{kind}: {name} does not go on at {self._accounted[run]}")
                elif isinstance(entry, Missing):
                    dropped += entry.length
                elif np.array_equal(entry.data, frame(entry.sequence, SHAPE)):
                    self.totals["recorded"] += 1
                else:
                    self.violations.append(f"{kind}: number {entry.sequence} is not bit-exact")
                self._accounted[run] = entry.end if entry else self._accounted[run] + 1
        self.totals["dropped"] += dropped
        return dropped


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run_faults(folder: Path, kinds: list[str], seed: int) -> Harness:
    harness = Harness(folder, seed)
    try:
        for kind in kinds:
            harness.inject(kind)
        harness.finish()
    finally:
        harness.daemon.process.kill()
    return harness


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        result = run_faults(
            Path(name), random.Random(arguments.seed).choices(KINDS, k=arguments.faults), arguments.seed
        )
    report = Report(f"{arguments.faults} faults")
    for what, count in sorted(result.totals.items()):
        report.add(what, str(count))
    report.add("violations", "\n".join(result.violations) or "0", "0", not result.violations)
    sys.exit(report.show())
