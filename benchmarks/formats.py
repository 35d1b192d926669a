"""Times writing each output format against `.npy`, from the first frame to the finished file on the disk.

    python benchmarks/formats.py [FOLDER]

TIFF and HDF5 should cost at most 1.5 times as much as `.npy`. Each figure is the median of five rounds.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from subframes.imaging.files.frame_writer import FrameFile, claim_partial
from subframes.imaging.files.outputs import output_format

NAMES = ("a.npy", "a.tif", "a.h5", "a.mat", "images/")
# The shape of one measurement's subframes, and the number of measurements.
SIZES = (((8, 64, 64), 300), ((8, 256, 256), 64), ((8, 256, 256, 3), 24), ((8, 1080, 1920), 3))
ROUNDS = 5


def write(folder: Path, name: str, frames: np.ndarray, count: int) -> tuple[float, float]:
    """Returns the seconds that it took on the clock, and on the CPU."""
    began = time.perf_counter(), time.process_time()
    partial = claim_partial(folder / name, output_format(name) == "images")
    file = FrameFile(partial, frames.shape[1:], {"subframes": len(frames), "subframe_seconds": 1 / 240})
    for sequence in range(count):
        file.append(frames, sequence, {"sensor_seconds": sequence / 30, "host_ns": time.time_ns()})
    file.move_to(folder / name, overwrite=False)
    spent = time.perf_counter() - began[0], time.process_time() - began[1]
    shutil.rmtree(folder)
    return spent


def main() -> None:
    print(f"{'subframes':<14}{'.npy frames/s':>14}", *(f"{name:>12}" for name in NAMES[1:]), " (clock, CPU)")
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        for shape, count in SIZES:
            # Some values lie below black, as a solver's do.
            frames = np.random.default_rng(0).random(shape, np.float32) * 1000 - 10
            rounds = [[write(Path(scratch, "out"), x, frames, count) for x in NAMES] for _ in range(ROUNDS)]
            npy, *others = np.median(rounds, axis=0)
            ratios = (f"{clock:6.2f},{cpu:5.2f}" for clock, cpu in others / npy)
            print(f"{'x'.join(map(str, shape)):<14}{count * shape[0] / npy[0]:14.0f}", *ratios, flush=True)


if __name__ == "__main__":
    main()
