"""What the benchmarks share: the six-scene score, the baseline's time, and a table of results."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from baseline import gap_tv_baseline
from rich.console import Console
from rich.table import Table

from subframes import Camera, open_measurements, reconstruct
from subframes.imaging.evaluation.metrics import psnr
from subframes.imaging.files.arrays import open_frames, read_mask

# As in the literature, runner and drop count only their first measurement, and the others all of theirs.
SCENES = {
    "kobe": ("kobe32_cacti.mat", 4),
    "traffic": ("traffic48_cacti.mat", 6),
    "runner": ("runner40_cacti.mat", 1),
    "drop": ("drop40_cacti.mat", 1),
    "crash": ("crash32_cacti.mat", 4),
    "aerial": ("aerial32_cacti.mat", 4),
}


@cache
def load_scene(data: Path, name: str) -> tuple[Camera, np.ndarray, np.ndarray]:
    """The camera, the measurements that count, and their true frames, on a scale of 255."""
    file_name, count = SCENES[name]
    path = data / "benchmark" / file_name
    camera = Camera(read_mask(path), transfer="srgb")
    return camera, open_measurements(path, camera)[:count], open_frames(path)[: count * camera.subframes]


def six_scene_score(data: Path, **solver_settings: object) -> dict[str, float]:
    """Returns each scene's mean PSNR per frame at a peak of 255, and under "mean" the mean of the six."""
    scores = {}
    for name in SCENES:
        camera, measurements, truth = load_scene(data, name)
        scores[name] = float(psnr(reconstruct(measurements, camera, **solver_settings), truth).mean())
    return {**scores, "mean": float(np.mean(list(scores.values())))}


def median_seconds(
    work: Callable[[], object], repeats: int, clock: Callable[[], float] = time.perf_counter
) -> float:
    """After one untimed call."""
    work()
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return float(np.median(times))


@cache
def baseline_seconds(data: Path, clock: Callable[[], float] = time.perf_counter) -> float:
    """The baseline's time for one 256x256x8 measurement."""
    camera, measurements, _ = load_scene(data, "traffic")
    return median_seconds(lambda: gap_tv_baseline(measurements[0] / 255, camera.mask), 5, clock)


class Report:
    """Figures beside their targets."""

    def __init__(self, title: str) -> None:
        self._table = Table("What", "Measured", "Target", "", title=title)
        self.all_met = True

    def add(self, what: str, measured: str, target: str = "", met: bool | None = None) -> None:
        self._table.add_row(what, measured, target, "" if met is None else "met" if met else "MISSED")
        self.all_met &= met is None or bool(met)

    def at_least(self, what: str, value: float, target: float | None, unit: str) -> None:
        wanted = ("", None) if target is None else (f"{target:.4g} or more", value >= target)
        self.add(what, f"{value:.2f} {unit}", *wanted)

    def show(self) -> int:
        """Returns the exit status."""
        Console(width=150, markup=False).print(self._table)
        return 0 if self.all_met else 1
