"""Draws quality against time, beside published methods. Usage: python benchmarks/plot.py DATA PICTURE"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from baseline import gap_tv_baseline
from yardsticks import SCENES, baseline_seconds, load_scene, median_seconds, six_scene_score

from subframes import Reconstructor, psnr

MEASURED = {
    "fast": {"method": "net", "model": "fast"},
    "best": {"method": "net", "model": "best"},
    "bayes": {"method": "bayes"},
    "bayes, 80 steps": {"method": "bayes", "steps": 80},
    "bayes-wavelet": {"method": "bayes-wavelet"},
    "gap-tv": {"method": "gap-tv"},
}
# Seconds and dB. Most of these scores were reached with a mask of the method's own.
QUOTED = {
    "MetaSCI (GPU)": (0.025, 31.7),
    "PnP-FFDNet (GPU)": (3, 29.25),
    "EfficientSCI-B (2 cores)": (25, 36.48),
}
GAP_NET = 32.9


def baseline_score(data: Path) -> float:
    scores = []
    for camera, measurements, truth in (load_scene(data, name) for name in SCENES):
        frames = np.concatenate([255 * gap_tv_baseline(y / 255, camera.mask) for y in measurements])
        scores.append(psnr(frames, truth).mean())
    return np.mean(scores)


def measure(data: Path, settings: dict) -> tuple[float, float]:
    camera, measurements, _ = load_scene(data, "traffic")
    solve = Reconstructor(camera, track=False, check_mask=False, **settings)
    return median_seconds(lambda: solve(measurements[0]), 9), six_scene_score(data, **settings)["mean"]


if __name__ == "__main__":
    data, picture = map(Path, sys.argv[1:])
    measured = {name: measure(data, settings) for name, settings in MEASURED.items()}
    measured["GAP-TV in NumPy"] = baseline_seconds(data), baseline_score(data)
    figure, axes = plt.subplots(figsize=(8, 4.6), layout="constrained")
    for points, label, style in (
        (measured, "measured, on two CPU cores", {"color": "tab:blue"}),
        (
            QUOTED,
            "quoted, on the hardware named",
            {"facecolors": "none", "edgecolors": "dimgrey", "marker": "s"},
        ),
    ):
        axes.scatter(*zip(*points.values(), strict=True), label=label, **style)
        for name, point in points.items():
            axes.annotate(
                name,
                point,
                (0, -13 if points is measured else 6),
                textcoords="offset points",
                ha="center",
                size=8,
            )
    axes.axhline(GAP_NET, color="dimgrey", linestyle=":", linewidth=1, label="GAP-net, quoted without a time")
    axes.axvline(1 / 30, color="tab:green", linestyle="--", linewidth=1, label="30 measurements a second")
    axes.set(
        xscale="log",
        xlim=(0.005, 100),
        ylim=(25.5, 37.5),
        xlabel="Seconds for a 256x256x8 measurement",
        ylabel="Six-scene score, dB",
    )
    axes.legend(loc="lower right", fontsize=8)
    figure.savefig(picture, dpi=100)
