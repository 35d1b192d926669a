"""`subframes reconstruct`."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from subframes.cli.common import options
from subframes.errors import InputError

if TYPE_CHECKING:
    from subframes.imaging.batch.convert import Summary


def reconstruct(
    context: Context,
    measurements: Annotated[
        Path, Argument(metavar="INPUT", help="A file, a folder of images or a recording.")
    ],
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="PATH",
            help="Video (.mp4, .mkv, .mov), or linear frames: .tif, .npy, .h5, .mat, or FOLDER/ of images.",
        ),
    ],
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
    method: options.MethodOption = "auto",
    model: options.ModelOption = "fast",
    provider: options.ProviderOption = "auto",
    precision: options.PrecisionOption = "auto",
    planes: options.PlanesOption = "joint",
    still: options.StillOption = None,
    steps: options.StepsOption = None,
    priors: options.PriorsOption = None,
    threads: options.ThreadsOption = None,
    check_mask: options.CheckMaskOption = True,
    track: options.TrackOption = True,
    posterior: Annotated[
        str | None, Option(metavar="PATH", help="Each value's standard deviation, in any linear format.")
    ] = None,
    codec: Annotated[str | None, Option(help="h264, or ffv1 (lossless, in .mkv).")] = None,
    fps: Annotated[float | None, Option(help="The video's playback rate; 30 if left out.")] = None,
    crf: Annotated[int | None, Option(help="H.264 quality from 1 to 51; lower is better.")] = None,
    bits: Annotated[int | None, Option(help="The depth of ffv1: 16, or 8.")] = None,
    show_time: Annotated[bool, Option("--show-time", help="Draw the true time into the video.")] = False,
    scale: Annotated[str | None, Option(help="The value that shows as white in video, or auto.")] = None,
    white_balance: Annotated[str | None, Option(help="Gains for video as R,G,B, or auto.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Solve on this Dask cluster. Run again, it resumes.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Turn measurements into a video, or into linear frames for analysis."""
    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import (
        check_is_not_an_input,
        from_options,
        input_options,
        solver_options,
    )
    from subframes.imaging.batch.convert import Output, Target, convert
    from subframes.imaging.files.inputs import open_input
    from subframes.imaging.files.outputs import check_frame_output, output_format, output_path
    from subframes.imaging.files.video.settings import VideoSettings
    from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper

    solver = solver_options(context.params)
    if scheduler and still is not None:
        raise InputError("--still reuses earlier measurements, which a cluster's workers do not share")
    target = Target(Output(output_path(output), output_format(output)), overwrite=overwrite)
    if posterior:
        target.posterior = Output(output_path(posterior), output_format(posterior, video=False))
        if target.posterior.path.resolve() == target.frames.path.resolve():
            raise InputError(f"--posterior: name a file of its own, not {posterior}")
    for path, kind, _ in target.outputs:
        check_is_not_an_input(path, measurements, mask, camera, Path(model))
        check_frame_output(path, kind, overwrite)
    video = options.given(codec=codec, fps=fps, crf=crf, bits=bits, show_time=show_time or None)
    if target.frames.format == "video":
        target.frames = target.frames._replace(video=(settings := from_options(VideoSettings, **video)))
        settings.check_suffix(target.frames.path)
    elif video_only := video | options.given(scale=scale, white_balance=white_balance):
        raise InputError(
            f"--{next(iter(video_only)).replace('_', '-')} is for video; {output} is always linear"
        )

    source = open_input(measurements, *input_options(context.params))
    if target.frames.video:
        gains = white_balance.split(",") if white_balance and white_balance != "auto" else white_balance
        white_point = scale or source.meta.get("scene_white")
        display = from_options(DisplaySettings, scale=white_point, white_balance=gains)
        target.display = ToneMapper(display, source.camera.transfer)
    if scheduler is not None:
        from subframes.cli.common.cluster import Cluster
        from subframes.imaging.batch.cluster.client import convert_in_chunks

        decode: Callable[..., Summary] = partial(convert_in_chunks, executor=Cluster(scheduler).execute)
    else:
        decode = convert
    with progress_bars() as bars:
        bar, began = bars.add_task("Reconstructing", total=source.length), time.perf_counter()
        summary = decode(source, solver, target, lambda done: bars.update(bar, completed=done))
    _report(output, summary, source.camera.subframes, time.perf_counter() - began)


def _report(output: str, summary: Summary, subframes: int, seconds: float) -> None:
    rate, methods = (summary.measurements - summary.resumed) * subframes / seconds, sorted(summary.methods)
    frames = summary.measurements * subframes
    print(f"Wrote {frames} frames to {output} at {rate:.0f} frames/s ({'; '.join(methods) or 'resumed'})")
    if "scale" in summary.details:
        negative = summary.details["negative_values"]
        below_black = f" {negative} values below black are stored as 0." if negative else ""
        print(f"Multiply its values by {summary.details['scale']} to get counts.{below_black}")
