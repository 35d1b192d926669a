"""The main job through the graph, the command line and the API. Usage: python benchmarks/main_job.py DATA"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from timeit import timeit

import numpy as np
from daemon import Daemon, write_config
from yardsticks import SCENES, Report, baseline_seconds, load_scene

from subframes import Camera, Reconstructor, make_mask, psnr, simulate
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.simulation.scene import Scene

COLOUR = {
    "split": {"type": "bayer_split", "input": "capture"},
    "solve": {"type": "reconstruct", "input": "split"},
    "demosaic": {"type": "demosaic", "input": "solve"},
    "out": {"type": "record.video", "input": "demosaic", "directory": "video"},
}
MONO = {
    "solve": {"type": "reconstruct", "input": "capture"},
    "out": {"type": "record.array", "input": "solve", "path": "graph.npy", "overwrite": True},
}


def command(folder: Path, *arguments: object) -> float:
    """Returns the seconds that it took, with its start."""
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "subframes", *map(str, arguments)], cwd=folder, check=True, capture_output=True
    )
    return time.perf_counter() - start


def report_same_frames(report: Report, data: Path, folder: Path, video: Path | None) -> None:
    traffic = data / "benchmark" / SCENES["traffic"][0]
    write_config(folder, {"capture": {"type": "capture.file", "path": str(traffic)}} | MONO)
    Daemon(folder).finish()
    command(folder, "reconstruct", traffic, "-o", "command.npy", "--overwrite")
    frames = np.load(folder / "graph.npy")
    is_same = len(frames) == 48 and np.array_equal(frames, np.load(folder / "command.npy"))
    report.add("traffic: `run` against `reconstruct`", f"{len(frames)} frames", "48, the same", is_same)

    clip, size = next(data.glob("train/clips/*hummingbird*")), (512, 512)
    np.save(folder / "mask.npy", make_mask((8, *size)))
    capture = {"type": "capture.simulate", "path": str(clip), "measurements": 6, "bits": 12}
    write_config(folder, {"capture": capture} | COLOUR, mask="mask.npy", bayer="RGGB")
    Daemon(folder).finish()
    pairs = zip(
        read_video(made := folder / "video/000001.mp4", True), read_video(clip, True, size), strict=False
    )
    report.add(
        "a held-out colour clip, as H.264", f"{np.mean([psnr(a[None], b[None]) for a, b in pairs]):.2f} dB"
    )
    if video:
        video.write_bytes(made.read_bytes())


def bare_and_graph(folder: Path, camera: Camera, measurement: np.ndarray, count: int) -> list[float]:
    """Measurements a second from each, and the graph's megabytes."""
    solve = Reconstructor(camera)
    solve(measurement)
    bare = (count // 2) / timeit(lambda: solve(measurement), number=count // 2)
    daemon = Daemon(folder)
    time.sleep(count / bare / 2)
    memory = daemon.usage()[0]
    return [bare, count / daemon.finish()["seconds"], memory]


def report_interfaces(report: Report, data: Path, folder: Path) -> None:
    for size, bayer, count in (
        ((256, 256), None, 240),
        ((64, 64), None, 2000),
        ((512, 512), "RGGB", 60),
        ((1080, 1920), "RGGB", 8),
    ):
        camera, scene = Camera(make_mask((8, *size)), bayer=bayer), Scene(size, bool(bayer))
        pair = simulate(np.stack([scene.at(n / 8) for n in range(16)]), camera)
        np.save(folder / "mask.npy", camera.mask.astype(np.uint8))
        np.save(folder / "y.npy", np.concatenate([pair] * (count // 2)))
        np.save(folder / "one.npy", pair[0])
        nodes = {"capture": {"type": "capture.file", "path": "y.npy"}} | (COLOUR if bayer else MONO)
        write_config(folder, nodes, mask="mask.npy", bayer=bayer)
        # A shared machine's speed drifts, so the two take turns, and the medians count.
        rounds = [
            bare_and_graph(folder, camera, pair[0], count) for _ in range(5 if size == (256, 256) else 1)
        ]
        bare, graph, memory = np.median(rounds, axis=0)
        options = [
            "--mask",
            "mask.npy",
            "--overwrite",
            *(["--bayer", bayer, "-o", "x.mp4"] if bayer else ["-o", "x.npy"]),
        ]
        one, many = (command(folder, "reconstruct", name, *options) for name in ("one.npy", "y.npy"))
        name = f"{size[0]}x{size[1]}x8, {'colour to H.264' if bayer else 'mono to .npy'}"
        rates = f"API {bare:.1f}, graph {graph:.1f}, command {(count - 1) / (many - one):.1f} a second"
        report.add(name, f"{rates}; {memory:.0f} MB; one alone {one:.1f} s")
        if size == (1080, 1920):
            report.add("  its memory", f"{memory:.0f} MB", "under 1500", memory < 1500)
        if size == (256, 256):
            baseline = baseline_seconds(data)
            report.at_least(
                f"  graph against the baseline's {1e3 * baseline:.0f} ms", graph * baseline, 16, "x"
            )
            report.at_least("  graph against the bare solver", 100 * graph / bare, 85, "%")


def report_memory(report: Report, data: Path, folder: Path, count: int) -> None:
    camera, measurements, _ = load_scene(data, "traffic")
    np.save(folder / "mask.npy", camera.mask)
    np.save(folder / "y.npy", measurements.astype(np.uint16)[np.arange(count) % 6])
    write_config(folder, {"capture": {"type": "capture.file", "path": "y.npy"}} | MONO, mask="mask.npy")
    daemon, samples = Daemon(folder), []
    while daemon.process.poll() is None:
        samples.append(daemon.usage()[0])
        time.sleep(1)
    quarter = len(samples) // 4
    early, late = np.median(samples[:quarter]), np.median(samples[-quarter:])
    done = daemon.finish()["processed"]["out"]
    is_met = max(samples) < 1000 and late < 1.03 * early and done == count
    report.add(
        f"memory over {done} measurements",
        f"{early:.0f} early, {late:.0f} MB late",
        "under 1000, flat",
        is_met,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=lambda text: Path(text).absolute(), help="holds benchmark/, real/ and train/"
    )
    parser.add_argument(
        "--long-run", type=int, default=10_000, help="measurements; each takes 2.2 MB of disk"
    )
    parser.add_argument("--video", type=Path, help="where to keep the colour clip, to look at")
    arguments, report = parser.parse_args(), Report("The main job")
    with tempfile.TemporaryDirectory() as temporary:
        report_same_frames(report, arguments.data, Path(temporary), arguments.video)
        report_interfaces(report, arguments.data, Path(temporary))
        report_memory(report, arguments.data, Path(temporary), arguments.long_run)
    sys.exit(report.show())
