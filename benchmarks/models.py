"""The shipped models against their targets. Usage: python benchmarks/models.py DATA [PART ...]"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import SIZE, Case, build_cases, clips_of
from daemon import Daemon, write_config
from main_job import MONO
from yardsticks import SCENES, Report, baseline_seconds, load_scene, six_scene_score

from subframes import Camera, make_mask, psnr, reconstruct, simulate

WITH_A_TARGET = ("T = 4", "T = 10", "T = 14", "T = 22", "T = 32", "T = 14, real grey mask, noise", "251x333")


def score_through(mask: np.ndarray, data: Path, **settings: object) -> float:
    """The three-scene score, with the scenes filmed through another mask."""
    camera, truths = Camera(mask), (load_scene(data, name)[2] for name in SCENES)
    return np.mean([psnr(reconstruct(simulate(x, camera), camera, **settings), x).mean() for x in truths])


def report_scores(report: Report, options: argparse.Namespace) -> None:
    def add_int8_loss(loss: float) -> None:
        report.add("  lost to int8", f"{loss:.2f} dB", "0.15 at most", loss <= 0.15)

    for model, target in (("fast", 34.0), ("best", 35.4)):
        shipped, exact = (six_scene_score(options.data, model=model, precision=x) for x in ("auto", "fp32"))
        scenes = " / ".join(f"{shipped[name]:.2f}" for name in SCENES)
        report.at_least(f"{model} ({scenes})", shipped["mean"], target, "dB")
        add_int8_loss(exact["mean"] - shipped["mean"])
    mask = make_mask((8, *SIZE), "learned")
    learned = score_through(mask, options.data)
    report.at_least("fast, through the learned mask", learned, None, "dB")
    add_int8_loss(score_through(mask, options.data, precision="fp32") - learned)
    control = score_through(make_mask((8, *SIZE)), options.data, model=options.control)
    report.at_least(f"  above {Path(options.control).name} through a random one", learned - control, 1, "dB")


def report_cameras(report: Report, options: argparse.Namespace) -> None:
    for name, case in build_cases(options.data).items():
        baseline, fast, best = case.baseline_score(), case.score(model="fast"), case.score(model="best")
        scores = f"baseline {baseline:.2f}, fast {fast:.2f}, best {best:.2f}"
        report.at_least(
            f"{name} ({scores})", fast - baseline, 2 if name in WITH_A_TARGET else None, "dB above"
        )
    footage, size = options.data / "train", (360, 360)
    case = Case(
        Camera(make_mask((8, *size)), bayer="RGGB"), [x[:8] for x in clips_of(footage, True, size, True)]
    )
    joint, apart = case.score(), case.score(planes="apart")
    report.at_least(f"colour, in RGB (joint {joint:.2f}, apart {apart:.2f})", joint - apart, 1, "dB above")
    for subframes in (8, 32):
        camera = Camera(make_mask((subframes, *SIZE)), buckets=2)
        case = Case(camera, [clip[:subframes] for clip in clips_of(footage, True, SIZE)])
        net, bayes = case.score(method="net"), case.score(method="bayes")
        report.add(f"two buckets, T = {subframes}", f"net {net:.2f}, bayes {bayes:.2f} dB")


def graph_rate(folder: Path, camera: Camera, measurements: np.ndarray, **settings: object) -> float:
    """Measurements a second through the monochrome graph, which leaves its frames in `graph.npy`."""
    np.save(folder / "mask.npy", camera.mask)
    np.save(folder / "y.npy", measurements)
    nodes = (
        {"capture": {"type": "capture.file", "path": "y.npy"}} | MONO | {"solve": MONO["solve"] | settings}
    )
    write_config(folder, nodes, mask="mask.npy")
    return len(measurements) / Daemon(folder).finish()["seconds"]


def report_speed(report: Report, options: argparse.Namespace) -> None:
    truth = load_scene(options.data, "traffic")[2]
    for model, kind, subframes, count, target in (
        ("fast", "independent", 8, 240, 16),
        ("fast", "learned", 8, 240, 16),
        ("best", "independent", 8, 48, 3),
        ("fast", "independent", 16, 72, None),
    ):
        camera = Camera(make_mask((subframes, *SIZE), kind))
        measurements = np.resize(simulate(truth, camera), (count, *SIZE))
        # A shared machine's speed drifts, so the two take turns, and the medians count.
        rounds = [
            (
                graph_rate(options.folder, camera, measurements, model=model),
                baseline_seconds.__wrapped__(options.data),
            )
            for _ in range(5)
        ]
        rate, baseline = np.median(rounds, axis=0)
        name = f"{model}, {kind} mask, T = {subframes}: {rate:.1f} a second"
        report.at_least(name, rate * baseline, target, "x the baseline at T = 8")


def report_still(report: Report, options: argparse.Namespace) -> None:
    """A square of a tenth of the area plays a clip, to and fro, and the rest stands still."""
    for side, count in ((256, 240), (512, 72)):
        camera, clip = (
            Camera(make_mask((8, side, side))),
            clips_of(options.data / "train", True, (side, side))[3],
        )
        moving = np.stack([np.roll(frame, t, 1) for t, frame in enumerate(clip[:48])])
        square = (slice(None), *[slice(side // 3, side // 3 + round(side * 0.1**0.5))] * 2)
        partly = np.repeat(clip[:1], 48, axis=0)
        partly[square] = moving[square]
        results = []
        for truth, settings in ((moving, {}), (partly, {}), (partly, {"still": 0.005})):
            truth = np.resize(truth, (8 * count, side, side))
            measurements = simulate(truth, camera, white=1, noise=0.005)
            rate = np.median([graph_rate(options.folder, camera, measurements, **settings) for _ in range(3)])
            results.append((rate, psnr(np.load(options.folder / "graph.npy")[-96:], truth[-96:], 1).mean()))
        (whole_rate, _), (_, whole_score), (rate, score) = results
        report.at_least(f"{side}x{side}, a tenth moving: {rate:.0f} a second", rate / whole_rate, 3, "x")
        loss = whole_score - score
        report.add(f"  lost against {whole_score:.2f} dB", f"{loss:.2f} dB", "0.2 at most", loss <= 0.2)


PARTS = {"scores": report_scores, "cameras": report_cameras, "speed": report_speed, "still": report_still}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all if left out")
    parser.add_argument("--control", default="fast", help="what the learned mask's network is compared with")
    options, report = parser.parse_args(), Report("The shipped models")
    with tempfile.TemporaryDirectory() as temporary:
        options.folder = Path(temporary)
        for part in options.parts or PARTS:
            PARTS[part](report, options)
    sys.exit(report.show())
