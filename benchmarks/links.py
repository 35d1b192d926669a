"""The engine's own costs: a link against pyzmq and dora-rs, a link between hosts, latency, and an idle graph.

Usage: python benchmarks/links.py [pyzmq] [large] [dora] [hosts] [latency] [idle] [--dora-venv FOLDER]

dora-rs needs a venv of its own, with `pip install dora-rs dora-rs-cli numpy` on Python 3.11 or later.
It runs in a network namespace with nothing but loopback, which `unshare` makes.
"""

import argparse
import json
import mmap
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import yaml
from daemon import PATIENCE, Daemon, wait_until, write_config
from link_hosts import between_hosts
from link_work import read_frame, write_frame
from yardsticks import Report

from subframes import make_mask
from subframes.pipeline.status import read_status

HERE = Path(__file__).absolute().parent
MIB = 2**20
ROUNDS = 5
# By the time that such a ring comes round, a slot has left the cache of the core that read it.
DEEP_QUEUE_BYTES = 64 * MIB


def run_graph(folder: Path, nodes: dict, **camera: object) -> dict:
    write_config(folder, nodes, mask="mask.npy", **camera)
    return Daemon(folder).finish()


def result_in(folder: Path, count: int) -> dict:
    result = json.loads((folder / "result.json").read_text())
    (folder / "result.json").unlink()
    assert result["count"] == count, f"{result['count']} of {count} frames arrived"
    return result


def own_link(folder: Path, queue: int | None = None, **job: object) -> dict:
    consumer = {"type": "link_nodes:Consumer", "path": "result.json", "reads": job["how"] == "flat_out"}
    consumer |= {"queue": {"size": queue}} if queue else {}
    run_graph(folder, {"a": {"type": "link_nodes:Producer", **job}, "b": {"input": "a", **consumer}})
    return result_in(folder, job["count"])


def pyzmq_link(folder: Path, size: int, count: int) -> dict:
    command = [sys.executable, HERE / "link_pyzmq.py", str(size), str(count), folder / "result.json"]
    subprocess.run(command, check=True, timeout=PATIENCE, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    return result_in(folder, count)


def bare_link(size: int, count: int, slots: int) -> dict:
    """The machine's own limit: the same work on a ring of shared memory, with both ends spinning."""
    memory = mmap.mmap(-1, mmap.PAGESIZE + slots * size)
    counts, frames = memoryview(memory).cast("q"), np.frombuffer(memory, np.uint64, offset=mmap.PAGESIZE)
    frames, (written, read) = frames.reshape(slots, -1), (0, 16)  # Each count has a cache line of its own.
    if not (producer := os.fork()):
        for number in range(count):
            while counts[read] + slots <= number:
                pass
            write_frame(frames[number % slots], number)
            counts[written] = number + 1
        os._exit(0)
    began = time.monotonic()
    for number in range(count):
        while counts[written] <= number:
            pass
        read_frame(frames[number % slots], number)
        counts[read] = number + 1
    os.waitpid(producer, 0)
    return {"rate": count / (time.monotonic() - began)}


def dora_link(folder: Path, venv: Path, **job: object) -> dict:
    program = {"path": str(venv / "bin/python"), "args": str(HERE / "link_dora.py")}
    nodes = [
        {"id": "a", **program, "env": {"ROLE": "producer"}, "outputs": ["frame"]},
        {"id": "b", **program, "env": {"ROLE": "consumer"}, "inputs": {"frame": "a/frame"}},
    ]
    (folder / "flow.yaml").write_text(yaml.safe_dump({"nodes": nodes}))
    (folder / "job.json").write_text(json.dumps(job))
    as_root = ["--map-root-user"] if os.geteuid() else []
    confined = ["unshare", *as_root, "--net", "--mount", "--pid", "--kill-child"]
    script = 'ip link set lo up && mount -t tmpfs none /dev/shm && "$0" run flow.yaml'
    finished = subprocess.run(
        [*confined, "sh", "-c", script, venv / "bin/dora"],
        cwd=folder,
        env={
            "PATH": f"{venv}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": folder,
            "OPENBLAS_NUM_THREADS": "1",
        },
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return result_in(folder, job["count"])


def medians_in_turn(*contenders: Callable[[], dict]) -> list[dict]:
    """They take turns, so that a drift in the machine's speed falls on each alike."""
    rounds = [[contender() for contender in contenders] for _ in range(ROUNDS)]
    return [
        {key: np.median([x[key] for x in results]) for key in results[0]}
        for results in zip(*rounds, strict=True)
    ]


def against_pyzmq(folder: Path, report: Report, size: int = 2 * MIB, count: int = 2000) -> None:
    depth = -(-DEEP_QUEUE_BYTES // size)
    own, plain, deep, bare = medians_in_turn(
        lambda: own_link(folder, size=size, count=2 * count, how="flat_out"),
        lambda: pyzmq_link(folder, size, count),
        lambda: own_link(folder, depth, size=size, count=2 * count, how="flat_out"),
        lambda: bare_link(size, count, 4),
    )
    speeds = " and ".join(f"{result['rate'] * size / 1e9:.1f}" for result in (own, plain))
    what = f"one link at {size // MIB} MiB against pyzmq, median of {ROUNDS}: {speeds} GB/s"
    report.at_least(what, own["rate"] / plain["rate"], 4, "x")
    report.at_least(f"  with a queue of {depth}", deep["rate"] / plain["rate"], None, "x")
    report.at_least("  four slots and no engine at all", bare["rate"] / plain["rate"], None, "x")


def against_dora(folder: Path, report: Report, venv: Path) -> None:
    spans = {
        "copied": {"since_began": "sending an array"},
        "in_place": {"since_began": "writing in place and sending", "since_stamped": "the hand-over alone"},
    }
    for how, names in spans.items():
        job = {"size": 2 * MIB, "count": 120, "how": how, "pause": 0.01}
        own, dora = medians_in_turn(
            lambda job=job: own_link(folder, **job), lambda job=job: dora_link(folder, venv, **job)
        )
        for key, name in names.items():
            what = f"latency at 2 MiB, {name}: {own[key] * 1e6:.0f} us, dora-rs {dora[key] * 1e6:.0f} us"
            report.add(what, f"{own[key] / dora[key]:.2f} x", "1 or less", own[key] <= dora[key])


def latency(folder: Path, report: Report) -> None:
    nodes = {
        "capture": {"type": "capture.simulate", "realtime": True, "measurements": 500},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw"},
        "reconstruct": {"type": "link_nodes:TimedReconstruct", "input": "capture"},
        "watch": {"type": "link_nodes:Stopwatch", "input": "reconstruct", "path": "times.json"},
    }
    assert not run_graph(folder, nodes, fps=15)["dropped"], "the graph was overloaded"
    total, solver = 1e3 * np.array(json.loads((folder / "times.json").read_text())).T
    usual, worst, beyond = np.median(solver), np.percentile(total, 99), np.percentile(total - solver, 99)
    what = "capture to frames, 256x256x8 at 15 fps beside raw recording, 99th percentile"
    report.add(what, f"{worst:.1f} ms", f"the solver's median {usual:.1f} + 10", worst <= usual + 10)
    report.add("the part of it spent outside the solver, 99th percentile", f"{beyond:.1f} ms")


def idle(folder: Path, report: Report, seconds: float = 15) -> None:
    nodes = {
        "capture": {"type": "link_nodes:Silent"},
        "raw": {"type": "record.raw", "input": "capture", "directory": "idle-raw"},
        "split": {"type": "bayer_split", "input": "capture"},
        "reconstruct": {"type": "reconstruct", "input": "split"},
        "demosaic": {"type": "demosaic", "input": "reconstruct"},
        "video": {"type": "record.video", "input": "demosaic", "directory": "video"},
    }
    write_config(folder, nodes, mask="mask.npy", bayer="RGGB")
    daemon = Daemon(folder)
    wait_until(lambda: read_status(daemon.run)["healthy"], "every node to start")
    family = [supervisor := psutil.Process(daemon.process.pid), *supervisor.children()]

    def used() -> float:
        """By every thread, in the scheduler's own nanoseconds: clock ticks would miss short wakings."""
        threads = [path for x in family for path in Path(f"/proc/{x.pid}/task").glob("*/schedstat")]
        return sum(int(path.read_text().split()[0]) for path in threads) / 1e9

    time.sleep(3)
    before = used()
    time.sleep(seconds)
    percent = 100 * (used() - before) / seconds
    daemon.finish(interrupt=True)
    report.add("an idle colour graph of six nodes", f"{percent:.2f}% of a core", "under 2%", percent < 2)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--dora-venv", type=Path)
    arguments = parser.parse_args()
    parts = {"pyzmq": against_pyzmq, "hosts": between_hosts, "latency": latency, "idle": idle}
    parts["large"] = lambda folder, report: against_pyzmq(folder, report, 32 * MIB, 100)
    if arguments.dora_venv:
        parts["dora"] = lambda folder, report: against_dora(folder, report, arguments.dora_venv.absolute())
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"cannot run {', '.join(unknown)}; choose from {', '.join(parts)}, or pass --dora-venv")
    report = Report("Links")
    with tempfile.TemporaryDirectory() as name:
        np.save(Path(name) / "mask.npy", make_mask((8, 256, 256)))
        for part in arguments.parts or parts:
            parts[part](Path(name), report)
    return report.show()


if __name__ == "__main__":
    sys.exit(main())
