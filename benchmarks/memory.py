"""Measures the memory of all processes of the 512x512x8 colour graph, against 700 MB.

A page that several of them share counts once, and in full even if other programs share it too.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import yaml
from workloads import Workload

from subframes.pipeline.status import find_graphs

TARGET_MB = 700
NODES = {
    "capture": {"type": "capture.file", "path": "y.npy", "loop": True},
    "split": {"type": "bayer_split", "input": "capture"},
    "reconstruct": {"type": "reconstruct", "input": "split"},
    "demosaic": {"type": "demosaic", "input": "reconstruct"},
    "video": {"type": "record.video", "input": "demosaic", "directory": "video"},
}
RAW = {"raw": {"type": "record.raw", "input": "capture", "directory": "raw"}}
MAPPING = re.compile(r"^\w+-\w+ \S+ \S+ \S+ (\d+) *(.*)\n((?:[A-Z]\w+:.*\n)+)", re.MULTILINE)


def usage(processes: dict[str, int]) -> tuple[Counter, Counter]:
    """Returns the megabytes that each process has to itself, and those of each file or shared memory."""
    own, shared = Counter(), Counter()
    for name, pid in processes.items():
        mapped = Counter()
        for inode, path, fields in MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
            size = {key: 1024e-6 * int(value) for key, value in re.findall(r"(\w+): +(\d+) kB", fields)}
            own[name] += size["Anonymous"]
            mapped[path, inode] += size["Rss"] - size["Anonymous"]
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():  # Shared memory is in use before it is touched.
            if descriptor.exists() and (path := str(descriptor.readlink())).startswith("/memfd:"):
                mapped[path, str(descriptor.stat().st_ino)] = 512e-6 * descriptor.stat().st_blocks
        shared |= mapped
    return own, shared


def measure(folder: Path, count: int) -> tuple[Counter, Counter]:
    """Returns the largest of the samples taken until that many measurements have become video."""
    with (folder / "log").open("w") as log:
        process = psutil.Popen([sys.executable, "-m", "subframes", "run", folder / "graph.yaml"], stderr=log)
    samples, done = [], 0
    try:
        while done < count:
            if process.poll() is not None:
                sys.exit((folder / "log").read_text())
            time.sleep(0.5)
            for status in find_graphs(folder / "graph.yaml")[0]:
                if done := status["nodes"]["video"]["processed"]:
                    names = {node["pid"]: name for name, node in status["nodes"].items()}
                    family = [child.pid for child in process.children(recursive=True)]
                    pids = {"supervisor": process.pid} | {
                        names.get(pid, f"process {pid}"): pid for pid in family
                    }
                    samples.append(usage(pids))
    finally:
        process.kill()
        process.wait()
    return max(samples, key=lambda sample: sample[0].total() + sample[1].total())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live", action="store_true", help="a live source at 30 fps, and a raw recorder too")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--measurements", type=int, default=24)
    options, load = parser.parse_args(), Workload((512, 512), 8)
    nodes = NODES | RAW | {"capture": NODES["capture"] | {"realtime": True}} if options.live else NODES
    nodes = nodes | {"reconstruct": NODES["reconstruct"] | {"precision": options.precision}}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "mask.npy", load.camera.mask.astype(np.uint8))
        np.save(folder / "y.npy", load.measurements(8))
        config = {"camera": {"mask": "mask.npy", "bayer": load.bayer}, "nodes": nodes}
        (folder / "graph.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        measure(folder, 1)  # A kernel that is compiled, rather than loaded, leaves its compiler's memory.
        own, shared = measure(folder, options.measurements)
    queues = sum(size for (path, _), size in shared.items() if path.startswith("/memfd:"))
    for process, size in own.items():
        print(f"{size:6.0f} MB  {process}")
    print(f"{queues:6.0f} MB  queues and other shared memory")
    print(f"{shared.total() - queues:6.0f} MB  libraries and other files, of which:")
    for (path, _), size in [x for x in shared.most_common() if not x[0][0].startswith("/memfd:")][:4]:
        print(f"{size:12.0f} MB  {Path(path).name}")
    total = own.total() + shared.total()
    verdict = "met" if total < TARGET_MB else "MISSED"
    print(f"{total:6.0f} MB  in all; the target of under {TARGET_MB} is {verdict}")


if __name__ == "__main__":
    main()
