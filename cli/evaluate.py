"""`subframes evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from subframes.cli.common import options
from subframes.errors import InputError

if TYPE_CHECKING:
    from subframes.imaging.evaluation.compare import Score

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg")


def evaluate(
    path: Annotated[Path, Argument(metavar="INPUT", help="Measurements to solve, or subframes to score.")],
    truth: Annotated[Path | None, Option(help="The true subframes, if INPUT holds no `orig`.")] = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    bayer: options.BayerOption = None,
    transfer: options.TransferOption = None,
    methods: Annotated[list[str] | None, Option("--method", help="May be repeated, or `all`.")] = None,
    models: Annotated[
        list[str] | None, Option("--model", help="A shipped model or an ONNX file; may be repeated.")
    ] = None,
    provider: options.ProviderOption = "auto",
    precision: options.PrecisionOption = "auto",
    planes: options.PlanesOption = "joint",
    steps: options.StepsOption = None,
    threads: options.ThreadsOption = None,
    check_mask: options.CheckMaskOption = True,
    measurements: Annotated[int | None, Option(min=1, help="Score only the first so many.")] = None,
    peak: Annotated[float | None, Option(min=0, help="The value of white in the truth.")] = None,
    picture: Annotated[Path | None, Option(help="A .png or .jpg of the methods side by side.")] = None,
    frame: Annotated[int | None, Option(min=0, help="The subframe in the picture, counted from 0.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON list, not a table.")] = False,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Compare methods and models: PSNR, SSIM and time, and a picture of them side by side.

    With a mask, from the file or an option, INPUT is reconstructed first. Without one it holds subframes.
    A picture needs no ground truth.
    """
    import json
    import math

    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import camera_options, check_is_not_an_input, from_options
    from subframes.imaging.camera.model import SensorSettings
    from subframes.imaging.evaluation import compare
    from subframes.imaging.files.arrays import holds, open_frames, open_measurements
    from subframes.imaging.files.atomic import atomic_write, check_writable
    from subframes.imaging.files.camera_file import camera_for
    from subframes.imaging.solvers.reconstructor import check_settings
    from subframes.imaging.solvers.settings import SolverSettings

    if picture:
        if picture.suffix.lower() not in _PICTURE_SUFFIXES:
            raise InputError(f"--picture: name a .png or a .jpg, not {picture}")
        check_is_not_an_input(picture, path, truth, mask)
        check_writable(picture, overwrite)
    elif frame is not None:
        raise InputError("--frame chooses what the picture shows; name one with --picture")
    if peak is not None and not math.isfinite(peak):
        raise InputError(f"--peak: should be a finite number, not {peak}")
    needs_solving = camera or mask or holds(path, "meas")
    true_frames = open_frames(truth or path) if truth or holds(path, "orig") else None
    if true_frames is not None:
        peak = peak or compare.peak_of(true_frames)
    elif not (needs_solving and picture):
        hint = ", or compare by eye with --picture" if needs_solving else ""
        raise InputError(f"{path} holds no `orig`; name the true subframes with --truth{hint}")

    with progress_bars() as bars:
        if needs_solving:
            described = camera_for(path, camera_options(camera, mask, bayer=bayer, transfer=transfer))
            stack, curve = open_measurements(path, described), described.transfer
            shared = options.given(
                provider=provider,
                precision=precision,
                planes=planes,
                steps=steps,
                threads=threads,
                check_mask=check_mask,
            )
            named = compare.contenders(methods or [], models or [])
            chosen = [from_options(SolverSettings, **shared, **contender) for contender in named]
            for settings in chosen:  # So that a misspelt last one does not waste the others' time.
                check_settings(described, settings)
            frame = described.subframes // 2 if frame is None else frame
            scores = [
                compare.score_method(described, x, stack, true_frames, peak, measurements, frame, bars.track)
                for x in chosen
            ]
            light = compare.as_a_frame(stack[frame // described.subframes], described)
        elif methods or models:
            option = "--method" if methods else "--model"
            raise InputError(f"{option}: {path} holds no mask to reconstruct with; pass --mask or --camera")
        else:
            assert true_frames is not None and peak
            usual = "srgb" if true_frames.dtype == "uint8" else "linear"
            curve = from_options(SensorSettings, transfer=transfer or usual).transfer
            frame, light = frame or 0, None
            scores = [compare.score_frames(open_frames(path), true_frames, peak, frame, bars.track)]

    print(json.dumps([score.as_json() for score in scores]) if as_json else _table(scores))
    if picture:
        from subframes.imaging.evaluation.figure import side_by_side

        true_frame = None if true_frames is None else true_frames[frame]
        with atomic_write(picture) as partial:
            side_by_side(scores, true_frame, light, curve, f"Subframe {frame}").save(partial, quality=92)


def _table(scores: list[Score]) -> str:
    def cell(value: float | None, width: int, decimals: int) -> str:
        return f"{'-':>{width}}" if value is None else f"{value:{width}.{decimals}f}"

    peak = f" (peak {scores[0].peak:g})" if scores[0].peak else ""
    lines = [f"{'PSNR (dB)':>9}  {'SSIM':>6}  {'ms each':>8}  {'frames':>6}  method{peak}"]
    for x in scores:
        cells = cell(x.psnr, 9, 2), cell(x.ssim, 6, 4), cell(x.seconds and 1e3 * x.seconds, 8, 1)
        lines.append("  ".join([*cells, f"{x.frames:6d}", x.method]))
    return "\n".join(lines)
