"""The shipped models against their targets. Usage: python benchmarks/models.py DATA [PART ...]"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from cases import SIZE, Case, build_cases, clips_of
from daemon import Daemon, write_config
from main_job import MONO
from yardsticks import SCENES, Report, baseline_seconds, load_scene, median_seconds, six_scene_score

from subframes import Camera, Reconstructor, make_mask, psnr, reconstruct, simulate
from subframes.imaging.models import MODELS, artifact_path
from subframes.imaging.solvers.net.providers import onnx_runtime


def score_through(mask: np.ndarray, data: Path, **settings: object) -> float:
    """The six-scene score, with the scenes filmed through another mask."""
    camera, truths = Camera(mask), (load_scene(data, name)[2] for name in SCENES)
    return np.mean([psnr(reconstruct(simulate(x, camera), camera, **settings), x).mean() for x in truths])


def report_scores(report: Report, options: argparse.Namespace) -> None:
    def add_int8_loss(loss: float) -> None:
        report.add("  lost to int8", f"{loss:.2f} dB", "0.15 at most", loss <= 0.15)

    for model, target in (("fast", 32.1), ("best", 34.3)):
        exact, rounded = (six_scene_score(options.data, model=model, precision=x) for x in ("fp32", "int8"))
        scenes = " / ".join(f"{exact[name]:.2f}" for name in SCENES)
        report.at_least(f"{model}, fp32 ({scenes})", exact["mean"], target, "dB")
        add_int8_loss(exact["mean"] - rounded["mean"])
    mask = make_mask((8, *SIZE), "learned")
    learned = score_through(mask, options.data, precision="fp32")
    report.at_least("fast, through the learned mask", learned, None, "dB")
    add_int8_loss(learned - score_through(mask, options.data, precision="int8"))
    control = score_through(make_mask((8, *SIZE)), options.data, model=options.control)
    report.at_least(
        f"  above {Path(options.control).name} through a random one", learned - control, 1.3, "dB"
    )


def report_cameras(report: Report, options: argparse.Namespace) -> None:
    for name, case in build_cases(options.data).items():
        bayes, fast, best = case.score(method="bayes"), *(case.score(method="net", model=x) for x in MODELS)
        scores = f"bayes {bayes:.2f}, fast {fast:.2f}, best {best:.2f}"
        report.at_least(f"{name} ({scores})", fast - bayes, 0, "dB above")
    footage, size = options.data / "train", (360, 360)
    for subframes, kind in ((8, "independent"), (14, "shifted"), (22, "shifted")):
        camera = Camera(make_mask((subframes, *size), kind), bayer="RGGB")
        case = Case(camera, [clip[:subframes] for clip in clips_of(footage, True, size, True)])
        joint, apart = case.score(model="fast-colour"), case.score(planes="apart")
        report.add(f"colour in RGB, T = {subframes}, {kind} mask", f"joint {joint:.2f}, apart {apart:.2f} dB")
    for subframes in (8, 32):
        camera = Camera(make_mask((subframes, *SIZE)), buckets=2)
        case = Case(camera, [clip[:subframes] for clip in clips_of(footage, True, SIZE)])
        net, bayes = case.score(method="net"), case.score(method="bayes")
        report.add(f"two buckets, T = {subframes}", f"net {net:.2f}, bayes {bayes:.2f} dB")


def report_sparse(report: Report, options: argparse.Namespace) -> None:
    """The measurements behind `auto`'s choice."""
    size = (128, 128)
    for subframes in (4, 8, 16):
        turns = np.tile(np.arange(subframes).reshape(-1, 4), (size[0] * 4 // subframes, size[1] // 4))
        masks = {"one-hot": turns == np.arange(subframes)[:, None, None]}
        masks |= {f"{x:.0%} open": make_mask((subframes, *size), open_fraction=x) for x in (0.03, 0.1, 0.2)}
        for name, mask in masks.items():
            case = Case(
                Camera(mask), [clip[:subframes] for clip in clips_of(options.data / "train", True, size)]
            )
            net, bayes, gap_tv = (case.score(method=method) for method in ("net", "bayes", "gap-tv"))
            scores = f"net {net:.2f}, bayes {bayes:.2f}, gap-tv {gap_tv:.2f}"
            target = 2 if subframes > 4 and name != "3% open" else None
            report.at_least(f"{name}, T = {subframes} ({scores})", net - gap_tv, target, "dB above")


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
        ("fast", "independent", 8, 120, 17),
        ("fast", "learned", 8, 120, 17),
        ("best", "independent", 8, 16, 1.5),
        ("fast", "independent", 16, 24, None),
    ):
        camera = Camera(make_mask((subframes, *SIZE), kind))
        measurements = np.resize(simulate(truth, camera), (count, *SIZE))
        # A shared machine's speed drifts, so the two take turns, and the medians count.
        rounds = [
            (
                graph_rate(options.folder, camera, measurements, model=model),
                baseline_seconds.__wrapped__(options.data),
            )
            for _ in range(3)
        ]
        rate, baseline = np.median(rounds, axis=0)
        name = f"{model}, {kind} mask, T = {subframes}: {rate:.1f} a second"
        report.at_least(name, rate * baseline, target, "x the baseline at T = 8")


def partly_moving(data: Path, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A clip that pans, and its first frame with that clip playing in a square of a tenth of the area."""
    clip = clips_of(data / "train", True, (side, side))[3]
    moving = np.stack([np.roll(frame, t, 1) for t, frame in enumerate(clip[:48])])
    square = (slice(None), *[slice(side // 3, side // 3 + round(side * 0.1**0.5))] * 2)
    partly = np.repeat(clip[:1], 48, axis=0)
    partly[square] = moving[square]
    return moving, partly


def report_still(report: Report, options: argparse.Namespace) -> None:
    """Through the graph. The fp16 artifact has no early exit, and so gives the score to keep to."""
    camera, (moving, partly), rates = Camera(make_mask((8, 512, 512))), partly_moving(options.data, 512), []
    for truth, count, settings in ((moving, 24, {}), (partly, 72, {"still": 0.005}), (partly, 72, {})):
        measurements = np.resize(simulate(truth, camera, white=1, noise=0.005), (count, 512, 512))
        rates.append(graph_rate(options.folder, camera, measurements, **settings))
    report.at_least(f"512x512, a tenth moving: {rates[2]:.1f} a second", rates[2] / rates[0], 2.5, "x")
    report.at_least("  with still: 0.005", rates[1] / rates[0], None, "x")
    whole = psnr(reconstruct(measurements[:2], camera, precision="fp16"), partly[:16], 1).mean()
    loss = whole - psnr(np.load(options.folder / "graph.npy")[:16], partly[:16], 1).mean()
    report.add(f"  lost against {whole:.2f} dB", f"{loss:.2f} dB", "0.1 at most", loss <= 0.1)


def report_work(report: Report, options: argparse.Namespace) -> None:
    """CPU time on one thread, which a busy machine hardly changes."""

    def seconds(truth: np.ndarray, **settings: object) -> float:
        camera = Camera(make_mask((8, *truth.shape[1:])))
        solve = Reconstructor(camera, threads=1, provider="cpu", track=False, check_mask=False, **settings)
        measurement = simulate(truth[:8], camera, white=1, noise=0.005)[0]
        return median_seconds(lambda: solve(measurement), 3, time.process_time)

    for model, precision in (("fast", "fp32"), ("fast", "int8"), ("best", "auto")):
        each = seconds(load_scene(options.data, "traffic")[2] / 255, model=model, precision=precision)
        ratio = baseline_seconds(options.data, time.process_time) / each
        report.add(f"{model}, {precision}, on traffic", f"{1e3 * each:.0f} ms, {ratio:.1f} x the baseline")
    whole, partly = map(seconds, partly_moving(options.data, 512))
    report.at_least(f"512x512, a tenth moving: {1e3 * partly:.0f} ms", whole / partly, 2.5, "x")


def report_nodes(report: Report, options: argparse.Namespace) -> None:
    """After the optimisations that every provider gets, with the size fixed."""
    runtime = onnx_runtime()
    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath, settings.log_severity_level = str(options.folder / "fixed.onnx"), 3
    for name, size in (("planes", 1), ("height", 256), ("width", 256)):
        settings.add_free_dimension_override_by_name(name, size)
    runtime.InferenceSession(artifact_path("fast", "fp32"), settings, ["CPUExecutionProvider"])
    nodes = onnx.load(settings.optimized_model_filepath, load_external_data=False).graph.node
    report.add("nodes in fast's graph for a GPU", str(len(nodes)))


PARTS = {"scores": report_scores, "cameras": report_cameras, "speed": report_speed, "still": report_still}
PARTS |= {"sparse": report_sparse, "work": report_work, "nodes": report_nodes}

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
