"""The training-free methods against their targets. Usage: python benchmarks/solvers.py DATA [PART ...]"""

import argparse
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from baseline import gap_tv_baseline, l1_gap
from cases import mask_cases
from fit_bayes import WIDTH, is_moving
from PIL import Image
from yardsticks import SCENES, Report, baseline_seconds, load_scene, median_seconds, six_scene_score

from subframes import Camera, Reconstructor, make_mask, open_measurements, psnr, read_mask, reconstruct
from subframes.imaging.simulation.scene import Scene
from subframes.imaging.solvers.bayesian.dct.solver import HIGHEST_QUALITY_STEPS

# The same measurement is solved again and again, which is no stream to follow or check.
ALONE = {"track": False, "check_mask": False}


def reference_score(data: Path, solve) -> float:
    scores = []
    for name in SCENES:
        camera, measurements, truth = load_scene(data, name)
        scores.append(
            psnr(np.concatenate([255 * solve(y / 255, camera.mask) for y in measurements]), truth).mean()
        )
    return float(np.mean(scores))


def report_six_scenes(report: Report, data: Path, clock: Callable[[], float]) -> None:
    camera, measurements, _ = load_scene(data, "traffic")
    report.add("baseline", f"{1e3 * baseline_seconds(data, clock):.0f} ms")
    for settings, least_score, least_speed in (
        ({"method": "bayes"}, 30.1, 16),
        ({"method": "bayes", "steps": HIGHEST_QUALITY_STEPS}, 31.7, 1),
        ({"method": "bayes-wavelet"}, None, 3),
        ({"method": "bayes-wavelet", "priors": "paper"}, None, None),
        ({"method": "gap-tv"}, 26.9, 10),
    ):
        name = Reconstructor(camera, **settings).description
        scores = six_scene_score(data, threads=1, **settings)
        report.at_least(name, scores.pop("mean"), least_score, "dB")
        report.add("  " + ", ".join(scores), ", ".join(f"{x:.2f}" for x in scores.values()))
        for threads in (1, 2) if clock is time.perf_counter else (1,):
            solve = Reconstructor(camera, threads=threads, **ALONE, **settings)
            seconds = median_seconds(lambda solve=solve: solve(measurements[0]), 9, clock)
            target = least_speed if threads == 1 else None
            speed = baseline_seconds(data, clock) / seconds
            report.at_least(f"  on {threads} thread(s), {1e3 * seconds:.1f} ms", speed, target, "x baseline")


def report_references(report: Report, data: Path) -> None:
    report.add("baseline", f"{reference_score(data, gap_tv_baseline):.2f} dB")
    report.add("l1 GAP in db8 x DCT", f"{reference_score(data, l1_gap):.2f} dB")


def report_masks(report: Report, data: Path) -> None:
    """Takes the validation clips through unusual masks."""
    for name, case in mask_cases(data).items():
        solve, truth = Reconstructor(case.camera, method="bayes", threads=1, **ALONE), np.stack(case.truths)
        frames, deviation = np.stack([solve.with_posterior(y) for y in case.measurements()], axis=1)
        score = psnr(np.concatenate(frames), np.concatenate(truth), 1).mean()
        gain = score - case.score(method="gap-tv", threads=1, **ALONE)
        report.at_least(f"bayes, {name}: {score:.2f} dB", gain, 0.5, "dB above gap-tv")
        is_inside = np.abs(frames - truth) < WIDTH * deviation
        covered = 100 * is_inside[np.stack([is_moving(x) for x in truth])].mean()
        report.add("  90% interval, on moving pixels", f"{covered:.1f}%", "80 to 97%", 80 <= covered <= 97)


def cost_per_pixel(method: str, size: tuple[int, int]) -> np.ndarray:
    camera, scene = Camera(make_mask((8, *size))), Scene(size, colour=False)
    measurement = camera.forward(np.stack([scene.at(t / 8) for t in range(8)]))
    tracemalloc.start()
    solve = Reconstructor(camera, method=method, threads=1, **ALONE)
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
    """Columns: gap-tv, bayes, bayes at its highest quality, bayes-wavelet and net."""
    rows = []
    for path in sorted(data.glob("real/*.mat")):
        camera = Camera(read_mask(path))
        measurement = open_measurements(path, camera)[0]
        methods = [
            ("gap-tv", None),
            ("bayes", None),
            ("bayes", HIGHEST_QUALITY_STEPS),
            ("bayes-wavelet", None),
            ("net", None),
        ]
        videos = [reconstruct(measurement, camera, method=name, steps=steps) for name, steps in methods]
        rows += [np.hstack([video[t] for video in videos]) / np.quantile(videos[1], 0.999) for t in (3, 9)]
    Image.fromarray((255 * np.vstack(rows).clip(0, 1) ** 0.8).astype(np.uint8)).save(picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds benchmark/, real/ and train/")
    parser.add_argument("--picture", type=Path, help="where to draw the real captures side by side")
    parser.add_argument("parts", nargs="*", help="any of scores, masks, growth, references; all if left out")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is busy")
    arguments, report = parser.parse_intermixed_args(), Report("Training-free methods")
    timer = time.process_time if arguments.cpu_time else time.perf_counter
    parts = {
        "scores": lambda: report_six_scenes(report, arguments.data, timer),
        "masks": lambda: report_masks(report, arguments.data),
        "growth": lambda: report_growth(report),
        "references": lambda: report_references(report, arguments.data),
    }
    for part in arguments.parts or parts:
        parts[part]()
    if arguments.picture:
        draw_real_captures(arguments.data, arguments.picture)
    sys.exit(report.show())
