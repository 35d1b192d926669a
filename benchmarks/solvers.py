"""The training-free methods against their targets. Usage: python benchmarks/solvers.py DATA"""

import argparse
import sys
import tracemalloc
from pathlib import Path

import numpy as np
from baseline import gap_tv_baseline, l1_gap
from cases import Case, build_cases
from PIL import Image
from yardsticks import SCENES, Report, baseline_seconds, load_scene, median_seconds, six_scene_score

from subframes import Camera, Reconstructor, make_mask, open_measurements, psnr, read_mask, reconstruct
from subframes.imaging.simulation.scene import Scene

HIGHEST_QUALITY_STEPS = 80


def reference_score(data: Path, solve) -> float:
    scores = []
    for name in SCENES:
        camera, measurements, truth = load_scene(data, name)
        scores.append(
            psnr(np.concatenate([255 * solve(y / 255, camera.mask) for y in measurements]), truth).mean()
        )
    return float(np.mean(scores))


def report_six_scenes(report: Report, data: Path) -> None:
    camera, measurements, _ = load_scene(data, "traffic")
    baseline, l1 = reference_score(data, gap_tv_baseline), reference_score(data, l1_gap)
    report.add("baseline", f"{baseline:.2f} dB, {1e3 * baseline_seconds(data):.0f} ms")
    report.add("l1 GAP in db8 x DCT", f"{l1:.2f} dB")
    for settings, least_score, least_speed in (
        ({"method": "bayes"}, 31.0, 16),
        ({"method": "bayes", "steps": HIGHEST_QUALITY_STEPS}, 32.0, 3),
        ({"method": "bayes-wavelet"}, max(29.0, l1 + 0.45), 3),
        ({"method": "bayes-wavelet", "priors": "paper"}, None, None),
        ({"method": "gap-tv"}, baseline - 0.1, 10),
    ):
        name = Reconstructor(camera, **settings).description
        report.at_least(name, six_scene_score(data, **settings)["mean"], least_score, "dB")
        for threads in (1, 2):
            solve = Reconstructor(camera, threads=threads, **settings)
            seconds = median_seconds(lambda solve=solve: solve(measurements[0]), 15)
            target = least_speed if threads == 1 else None
            speed = baseline_seconds(data) / seconds
            report.at_least(f"  on {threads} thread(s), {1e3 * seconds:.1f} ms", speed, target, "x baseline")


def coverage(case: Case, method: str) -> float:
    solve = Reconstructor(case.camera, method=method)
    results = map(solve.with_posterior, case.measurements())
    inside = [np.abs(x - truth) < 1.645 * sd for (x, sd), truth in zip(results, case.truths, strict=True)]
    return 100 * float(np.mean(inside))


def report_other_inputs(report: Report, data: Path) -> None:
    for name, case in list(build_cases(data).items())[:7]:
        baseline, score = case.baseline_score(), case.score(method="bayes")
        report.at_least(f"bayes, {name}: {score:.2f} dB", score - baseline, 1, "dB above baseline")
        steps = 10 * int(Reconstructor(case.camera, method="bayes").description.split()[1])
        report.at_least(
            "  ten times the steps", case.score(method="bayes", steps=steps) - score, 0, "dB more"
        )
        for method in ("bayes", "bayes-wavelet"):
            covered = coverage(case, method)
            report.add(f"  90% interval of {method}", f"{covered:.1f}%", "80 to 97%", 80 <= covered <= 97)


def cost_per_pixel(method: str, size: tuple[int, int]) -> np.ndarray:
    camera, scene = Camera(make_mask((8, *size))), Scene(size, colour=False)
    measurement = camera.forward(np.stack([scene.at(t / 8) for t in range(8)]))
    tracemalloc.start()
    solve = Reconstructor(camera, method=method, threads=1)
    solve(measurement)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array(
        [median_seconds(lambda: solve(measurement), 9 if size[0] < 500 else 1), memory]
    ) / np.prod(size)


def report_growth(report: Report) -> None:
    for method in ("bayes", "bayes-wavelet", "gap-tv"):
        time, memory = cost_per_pixel(method, (1080, 1920)) / cost_per_pixel(method, (256, 256))
        what = f"{method}, per pixel at 1920x1080"
        report.add(what, f"{time:.2f}x time, {memory:.2f}x memory", "1.5x at most", max(time, memory) <= 1.5)


def draw_real_captures(data: Path, picture: Path) -> None:
    """Columns: gap-tv, bayes, bayes-wavelet and net."""
    rows = []
    for path in sorted(data.glob("real/*.mat")):
        camera = Camera(read_mask(path))
        measurement = open_measurements(path, camera)[0]
        videos = [
            reconstruct(measurement, camera, method=m) for m in ("gap-tv", "bayes", "bayes-wavelet", "net")
        ]
        rows += [np.hstack([video[t] for video in videos]) / np.quantile(videos[1], 0.999) for t in (3, 9)]
    Image.fromarray((255 * np.vstack(rows).clip(0, 1) ** 0.8).astype(np.uint8)).save(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds benchmark/, real/ and train/")
    parser.add_argument("--picture", type=Path, help="where to draw the real captures side by side")
    arguments, report = parser.parse_args(), Report("Training-free methods")
    report_six_scenes(report, arguments.data)
    report_other_inputs(report, arguments.data)
    report_growth(report)
    if arguments.picture:
        draw_real_captures(arguments.data, arguments.picture)
    sys.exit(report.show())
