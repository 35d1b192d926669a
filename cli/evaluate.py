"""`subframes evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from subframes.cli import options
from subframes.errors import InputError


def evaluate(
    path: Annotated[Path, Argument(metavar="INPUT", help="Measurements to solve, or subframes to score.")],
    truth: Annotated[Path | None, Option(help="The true subframes, if INPUT holds no `orig`.")] = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    bayer: options.BayerOption = None,
    methods: Annotated[list[str] | None, Option("--method", help="May be repeated, to compare.")] = None,
    model: options.ModelOption = "fast",
    provider: options.ProviderOption = "auto",
    precision: options.PrecisionOption = "auto",
    steps: options.StepsOption = None,
    threads: options.ThreadsOption = None,
    measurements: Annotated[int | None, Option(min=1, help="Score only the first so many.")] = None,
    peak: Annotated[float | None, Option(min=0, help="The value of white in the truth.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list, not a table.")] = False,
) -> None:
    """Score against ground truth: mean PSNR and SSIM over frames.

    With a mask, from the file or an option, INPUT is reconstructed first. Without one it holds subframes.
    """
    import json

    from subframes.cli.arguments import camera_options, from_options
    from subframes.cli.terminal import progress_bars
    from subframes.imaging import evaluation
    from subframes.imaging.files.arrays import holds, open_frames, open_measurements
    from subframes.imaging.files.camera_file import camera_for
    from subframes.imaging.solvers.settings import SolverSettings

    if truth is None and not holds(path, "orig"):
        raise InputError(f"{path} holds no `orig`; name the true subframes with --truth")
    true_frames = open_frames(truth or path)
    peak = peak or evaluation.peak_of(true_frames)
    with progress_bars() as bars:
        if camera or mask or holds(path, "meas"):
            described = camera_for(path, camera_options(camera, mask, bayer=bayer))
            stack = open_measurements(path, described)
            shared = options.given(
                model=model, provider=provider, precision=precision, steps=steps, threads=threads
            )
            chosen = [from_options(SolverSettings, method=method, **shared) for method in methods or ["auto"]]
            scores = [
                evaluation.score_method(
                    described, settings, stack, true_frames, peak, measurements, bars.track
                )
                for settings in chosen
            ]
        elif methods:
            raise InputError(f"--method: {path} holds no mask to reconstruct with; pass --mask or --camera")
        else:
            scores = [evaluation.score_frames(open_frames(path), true_frames, peak, bars.track)]
    if as_json:
        print(json.dumps([score.as_json() for score in scores]))
        return
    print(f"{'PSNR (dB)':>9}  {'SSIM':>6}  {'ms each':>8}  {'frames':>6}  method (peak {peak:g})")
    for score in scores:
        milliseconds = "" if score.seconds is None else f"{1e3 * score.seconds:.1f}"
        print(f"{score.psnr:9.2f}  {score.ssim:6.4f}  {milliseconds:>8}  {score.frames:6d}  {score.method}")
