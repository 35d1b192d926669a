"""`subframes evaluate`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from subframes.cli.common import options
from subframes.errors import InputError

if TYPE_CHECKING:
    from subframes.imaging.evaluation.compare import Score

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")


def evaluate(
    context: Context,
    path: Annotated[Path, Argument(metavar="INPUT", help="Measurements to solve, or subframes to score.")],
    truth: Annotated[Path | None, Option(help="The true subframes, if INPUT holds no `orig`.")] = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    subframes: options.SubframesOption = None,
    bayer: options.BayerOption = None,
    transfer: options.TransferOption = None,
    black: options.BlackOption = None,
    white: options.WhiteOption = None,
    variable: options.VariableOption = None,
    mask_variable: options.MaskVariableOption = None,
    axes: options.AxesOption = None,
    mask_axes: options.AxesOption = None,
    pixel_format: options.FormatOption = None,
    stride: options.StrideOption = None,
    shift: options.ShiftOption = None,
    start: options.StartOption = None,
    end: options.EndOption = None,
    event: options.EventOption = None,
    methods: Annotated[list[str] | None, Option("--method", help="May be repeated, or `all`.")] = None,
    models: Annotated[
        list[str] | None, Option("--model", help="A shipped model or an ONNX file; may be repeated.")
    ] = None,
    provider: options.ProviderOption = "auto",
    precision: options.PrecisionOption = "auto",
    planes: options.PlanesOption = "joint",
    still: options.StillOption = None,
    steps: options.StepsOption = None,
    priors: options.PriorsOption = None,
    threads: options.ThreadsOption = None,
    check_mask: options.CheckMaskOption = True,
    track: options.TrackOption = True,
    measurements: Annotated[int | None, Option(min=1, help="Score only the first so many.")] = None,
    peak: Annotated[float | None, Option(min=0, help="The value of white in the truth.")] = None,
    picture: Annotated[Path | None, Option(help="A .png or .jpg of the methods side by side.")] = None,
    frame: Annotated[int | None, Option(min=0, help="The subframe in the picture, counted from 0.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list, not a table.")] = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Compare methods and models: PSNR, SSIM and time, and a picture of them side by side.

    With a mask, from the file or an option, INPUT is reconstructed first; if it holds only the truth, its
    measurements are simulated. Without a mask it holds subframes. A picture needs no ground truth.
    """
    import json
    import math

    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import check_outputs, from_options, input_options, solver_options
    from subframes.imaging.camera.model import SensorSettings
    from subframes.imaging.decoding.solving import check_settings
    from subframes.imaging.evaluation import compare, ground_truth
    from subframes.imaging.files.atomic import atomic_write

    if picture and picture.suffix.lower() not in _PICTURE_SUFFIXES:
        raise InputError(f"--picture: name a .png or a .jpg, not {picture}")
    if frame is not None and not picture:
        raise InputError("--frame chooses what the picture shows; name one with --picture")
    if peak is not None and not math.isfinite(peak):
        raise InputError(f"--peak: should be a finite number, not {peak}")
    check_outputs([picture], [path, truth, mask, camera, *map(Path, models or [])], overwrite)
    truth = ground_truth.find_truth(path, truth)
    needs_solving = camera or mask or ground_truth.needs_solving(path, truth)
    if not truth and not (needs_solving and picture):
        hint = ", or compare by eye with --picture" if needs_solving else ""
        raise InputError(f"{path}: holds no ground truth; name it with --truth{hint}")

    with progress_bars() as bars:
        bar = partial(bars.track, description="Scoring")
        if needs_solving:
            source, true = ground_truth.open_with_truth(path, truth, peak, *input_options(context.params))
            chosen = [
                solver_options(context.params, **x) for x in compare.contenders(methods or [], models or [])
            ]
            for settings in chosen:  # So that a misspelt last one does not waste the others' time.
                check_settings(source.camera, settings)
            frame, curve = source.camera.subframes // 2 if frame is None else frame, source.camera.transfer
            scores = [compare.score_method(source, x, true, measurements, frame, bar) for x in chosen]
        elif methods or models:
            option = "--method" if methods else "--model"
            raise InputError(f"{option}: {path} holds no mask to reconstruct with; pass --mask or --camera")
        else:
            assert truth
            frames, true = ground_truth.open_result_with_truth(path, truth, peak)
            usual = "srgb" if true.frames.dtype == "uint8" else "linear"
            frame, curve = frame or 0, from_options(SensorSettings, transfer=transfer or usual).transfer
            scores = [compare.score_frames(frames, true, frame, bar)]

    print(json.dumps([score.as_json() for score in scores]) if as_json else _table(scores))
    if picture:
        from subframes.imaging.evaluation.figure import side_by_side

        drawn = side_by_side(scores, scores[0].true_frame, scores[0].light, curve, f"Subframe {frame}")
        with atomic_write(picture) as unfinished:
            drawn.save(unfinished, quality=92)


def _table(scores: list[Score]) -> str:
    def cell(value: float | None, width: int, decimals: int) -> str:
        return f"{'-':>{width}}" if value is None else f"{value:{width}.{decimals}f}"

    peak = f" (peak {scores[0].peak:g})" if scores[0].peak else ""
    lines = [f"{'PSNR (dB)':>9}  {'SSIM':>6}  {'ms each':>8}  {'frames':>6}  method{peak}"]
    for x in scores:
        cells = cell(x.psnr, 9, 2), cell(x.ssim, 6, 4), cell(x.seconds and 1e3 * x.seconds, 8, 1)
        lines.append("  ".join([*cells, f"{x.frames:6d}", x.method]))
    return "\n".join(lines)
