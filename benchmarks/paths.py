"""Times every path, and checks three speed targets. Usage: python benchmarks/paths.py [PART ...]

`demosaic`, `graph` and `start` have targets. `nodes`, `methods`, `formats` and `interfaces` give the
milliseconds for one measurement at each size.
"""

import argparse
import inspect
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from daemon import Daemon, write_config
from main_job import COLOUR, MONO, command
from rich.console import Console
from rich.table import Table
from workloads import SIZES, Workload
from yardsticks import Report, median_seconds

from subframes import Reconstructor, psnr
from subframes.imaging.camera.bayer import mosaic_of, split_planes
from subframes.imaging.camera.pixel_formats import FormatName, PixelFormat
from subframes.imaging.decoding.decoder import Decoder, numbered
from subframes.imaging.evaluation.compare import contenders
from subframes.imaging.files.array_writer import save_arrays
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.files.inputs import InputSettings, open_input
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.isp.demosaic import demosaic
from subframes.imaging.isp.srgb import linear_to_srgb, srgb_to_linear
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.jit import Threads
from subframes.imaging.solvers.settings import SolverSettings
from subframes.process import available_cores

Timings = Iterator[tuple[str, float]]
FILE = {"capture": {"type": "capture.file", "path": "y.npy"}}


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_main_graph(folder: Path, load: Workload) -> None:
    write_config(folder, FILE | (COLOUR if load.bayer else MONO), mask="mask.npy", bayer=load.bayer)


def reconstruct_command(load: Workload) -> list[str]:
    output = ["--bayer", load.bayer, "-o", "x.mp4"] if load.bayer else ["-o", "x.npy"]
    return ["reconstruct", "y.npy", "--mask", "mask.npy", "--overwrite", *output]


def report_demosaic(report: Report, folder: Path) -> None:
    import cv2
    from skimage import data

    display = ToneMapper(DisplaySettings(scale=1), "linear")

    def planes_of(light: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(split_planes(light, "RGGB").swapaxes(0, 1), np.float32)

    def opencv(mosaics: np.ndarray, out: np.ndarray) -> np.ndarray:
        for mosaic, frame in zip(mosaics, out, strict=True):
            cv2.cvtColor(mosaic, cv2.COLOR_BayerRGGB2RGB_EA, frame)
        return out

    for size in (SIZES["512"], SIZES["1080"]):
        light = srgb_to_linear(mosaic_of(Workload(size, 8).frames(0), "RGGB") / 255)
        theirs = partial(opencv, np.rint(65535 * light).astype("u2"), np.empty((8, *size, 3), "u2"))
        ours = partial(demosaic, planes_of(light), "RGGB", size, np.empty((8, *size, 3), "u1"), display)
        for threads in sorted({1, available_cores()}):
            cv2.setNumThreads(threads)
            works = (partial(ours, Threads(threads)), theirs)
            own, other = np.median([[median_seconds(x, 5) for x in works] for _ in range(7)], axis=0) / 8e-3
            name = f"demosaic and curve, a {size[1]}x{size[0]} frame, {threads} thread(s)"
            report.add(name, f"{own:.3f} ms", f"OpenCV's {other:.3f} at most", own <= other)

    scores = []
    for photograph in (data.astronaut(), data.chelsea(), data.coffee(), data.rocket()):
        truth = photograph[None]
        encoded, out = mosaic_of(truth, "RGGB") / 255, np.empty(truth.shape, "u2")
        light = srgb_to_linear(encoded)
        results = (
            demosaic(planes_of(light), "RGGB", truth.shape[1:3], display=display),
            255 * linear_to_srgb(opencv(np.rint(65535 * light).astype("u2"), out) / 65535),
            opencv(np.rint(65535 * encoded).astype("u2"), out) / 257,
        )
        scores.append([psnr(x[:, 2:-2, 2:-2], truth[:, 2:-2, 2:-2])[0] for x in results])
    own, *others = np.mean(scores, axis=0)  # OpenCV may have the curve after or before it.
    report.add("  PSNR on four photographs", f"{own:.2f} dB", f"over {max(others):.2f}", own > max(others))


def bare_rates(load: Workload, count: int) -> list[float]:
    """Measurements a second of the solver alone: with all threads on each, and as the graph runs it."""

    def rate(parallel: int | None) -> float:
        with closing(Decoder(load.camera, SolverSettings(), parallel=parallel)) as decoder:
            decoder.warm_up()
            results = decoder.decode(numbered(load.measurements(count), load.camera))
            return count / seconds_of(lambda: sum(1 for _ in results))

    return [rate(1), rate(None)]


def report_graph(report: Report, folder: Path) -> None:
    load, count, rounds = Workload(SIZES["512"], 8), 64, []
    load.save(folder, count)
    write_main_graph(folder, load)
    for _ in range(3):  # A shared machine's speed drifts, so the two take turns.
        rounds.append([*bare_rates(load, count // 2), count / Daemon(folder).finish()["seconds"]])
    single, in_pairs, graph = np.median(rounds, axis=0)
    report.add(f"the bare solver at {load}", f"{single:.1f} a second, or {in_pairs:.1f} two at a time")
    share = 100 * graph / max(single, in_pairs)
    report.at_least(f"  the graph into H.264, at {graph:.1f}, against the faster", share, 75, "%")


def report_start(report: Report, folder: Path) -> None:
    def add(name: str, arguments: list[str], most: float) -> None:
        seconds = median_seconds(lambda: command(folder, *arguments), 3)
        report.add(name, f"{seconds:.2f} s", f"{most} at most", seconds <= most)

    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Compiled modules are among the warm caches.
    add("subframes --help", ["--help"], 0.3)
    for load in (Workload(SIZES["256"], 8), Workload(SIZES["512"], 8)):
        load.save(folder, 1)
        write_main_graph(folder, load)
        add(f"first frame and exit: reconstruct, {load}", reconstruct_command(load), 3)
        add(f"first frame and exit: run, {load}", ["run", "graph.yaml"], 3)


def time_nodes(load: Workload, folder: Path) -> Timings:
    """CPU time, in one graph that holds them all."""
    count = load.count(2**25)
    load.save(folder, count)
    load.measurements(count).tofile(folder / "y.raw")
    nodes = {
        "capture_file": {"path": "y.npy"},
        "capture_pipe": {"path": "y.raw", "format": "uint12"},
        "capture_simulate": {"measurements": count},
        "record_raw": {"input": "capture_pipe", "directory": "raw"},
        "trigger": {"input": "capture_simulate"},
        "bayer_split": {"input": "capture_file"},
        "reconstruct": {"input": "bayer_split" if load.bayer else "capture_file"},
        "demosaic": {"input": "reconstruct"},
        "record_video": {"input": "demosaic" if load.bayer else "reconstruct", "directory": "video"},
        "record_array": {"input": "reconstruct", "path": "x.npy"},
    }
    if not load.bayer:
        del nodes["bayer_split"], nodes["demosaic"]
    timed = {name: {"type": f"timed_nodes:{name}", **keys} for name, keys in nodes.items()}
    write_config(folder, timed, mask="mask.npy", bayer=load.bayer)
    Daemon(folder).finish()
    for name, keys in nodes.items():
        seconds = float((folder / f"{name}.seconds").read_text())
        yield re.sub("^(capture|record)_", r"\1.", name), seconds / (count - ("input" not in keys))


def time_methods(load: Workload, folder: Path) -> Timings:
    """On all cores. Their kernels are loaded on a small frame, and a large one is solved only once."""
    for settings in contenders(["all"], []):
        Reconstructor(Workload(SIZES["64"], load.subframes).camera, **settings).warm_up()
        solve = partial(Reconstructor(load.camera, **settings), load.measurements(1)[0])
        first = seconds_of(solve)
        yield (
            " ".join(settings.values()),
            first if first > 1 else median_seconds(solve, 1 if first > 0.2 else 5),
        )
        del solve  # Before the next one takes its memory.


def time_formats(load: Workload, folder: Path) -> Timings:
    """Through the page cache."""
    import h5py
    import tifffile
    from PIL import Image

    count = int(np.clip(2**23 // np.prod(load.size), 4, 100))
    measurements = load.measurements(count)

    def reading(name: str, **settings: object) -> float:
        def read() -> None:
            opened = open_input(folder / name, load.camera, InputSettings(**settings))
            assert sum(1 for _ in opened.read()) == count

        return median_seconds(read, 1) / count

    for suffix in ("npy", "npz", "mat"):
        save_arrays(folder / f"y.{suffix}", {"meas": measurements})
    with h5py.File(folder / "y.h5", "w") as file:
        file["meas"] = measurements
    tifffile.imwrite(folder / "y.tif", measurements, photometric="minisblack")
    for suffix in ("npy", "npz", "mat", "h5", "tif"):
        yield f"read .{suffix}", reading(f"y.{suffix}")
    (folder / "images").mkdir()
    for number, measurement in enumerate(measurements):
        Image.fromarray(measurement).save(folder / f"images/{number}.png", compress_level=1)
    yield "read .png", reading("images")
    load.save(folder, count)
    codecs = ("none", "zstd")
    raw = {x: {"type": "record.raw", "input": "capture", "directory": x, "compression": x} for x in codecs}
    write_config(folder, FILE | raw, mask="mask.npy", bayer=load.bayer)
    Daemon(folder).finish()
    for codec in codecs:
        yield f"read .mcap, compression {codec}", reading(codec)
    for name in get_args(FormatName):
        (folder / "y.raw").write_bytes(b"\1" * count * PixelFormat(name).frame_bytes(load.size))
        yield f"read headerless {name}", reading("y.raw", format=name)

    frames, repeats = load.frames(0), load.count(2**24)
    for label, name, video in (
        ("write .npy", "x.npy", None),
        ("write H.264", "x.mp4", VideoSettings()),
        ("write FFV1", "x.mkv", VideoSettings(codec="ffv1")),
    ):
        values = frames if video else frames.astype(np.float32)
        runs = [values[::-1].copy() if n % 2 else values for n in range(2)]  # The pan goes to and fro.
        start = time.perf_counter()
        with closing(FrameFile(folder / name, frames.shape[1:], {}, video=video)) as file:
            for sequence in range(repeats):
                file.append(runs[sequence % 2], sequence, {})
        yield label, (time.perf_counter() - start) / repeats


def time_interfaces(load: Workload, folder: Path) -> Timings:
    """With `auto`. Colour goes to H.264, and grey to `.npy`; the API writes nothing.

    Starting is left out, except that `subframes reconstruct` loads its kernels on the first measurement.
    """
    count = load.count(2**25)
    load.save(folder, count)
    solve, measurements = Reconstructor(load.camera), load.measurements(count)
    solve.warm_up()
    yield "API", seconds_of(lambda: [len(solve(y)) for y in measurements]) / count
    solve = None
    write_main_graph(folder, load)
    yield "subframes run", Daemon(folder).finish()["seconds"] / count
    words = [sys.executable, "-m", "subframes", *reconstruct_command(load)]
    said = subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stdout
    yield "subframes reconstruct", load.subframes / float(re.search(r"([\d.]+) frames/s", said)[1])


def show_timings(name: str, part: Callable[[Workload, Path], Timings], shapes: list[tuple]) -> None:
    table, columns = Table("", title=f"{name}: ms for one measurement", caption=inspect.getdoc(part)), []
    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(dict(part(load := Workload(*shape), Path(folder))))
        table.add_column(str(load).replace(" ", "\n"), justify="right")
    for row in max(columns, key=len):
        table.add_row(
            row, *(f"{1e3 * x[row]:.{2 if x[row] < 0.01 else 0}f}" if row in x else "" for x in columns)
        )
    Console(width=150, markup=False).print(table)


TARGETS = {"demosaic": report_demosaic, "graph": report_graph, "start": report_start}
TIMINGS = {
    "nodes": time_nodes,
    "methods": time_methods,
    "formats": time_formats,
    "interfaces": time_interfaces,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="all if left out")
    parser.add_argument("--size", action="append", choices=SIZES, help="the height; may be repeated")
    parser.add_argument("-T", action="append", type=int, help="8 and 32 if left out")
    arguments, report = parser.parse_args(), Report("Speed targets")
    if unknown := set(arguments.parts) - {*TARGETS, *TIMINGS}:
        parser.error(f"there is no part {', '.join(unknown)}")
    shapes = [
        (SIZES[size], subframes) for size in arguments.size or SIZES for subframes in arguments.T or (8, 32)
    ]
    parts = arguments.parts or [*TARGETS, *TIMINGS]
    for name in parts:
        if name in TIMINGS:
            show_timings(name, TIMINGS[name], shapes)
        else:
            with tempfile.TemporaryDirectory() as folder:
                TARGETS[name](report, Path(folder))
    sys.exit(report.show() if set(parts) & set(TARGETS) else 0)
