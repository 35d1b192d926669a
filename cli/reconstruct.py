"""`subframes reconstruct`."""

from __future__ import annotations

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from subframes.cli.common import options
from subframes.errors import InputError

if TYPE_CHECKING:
    from subframes.imaging.batch.convert import Target
    from subframes.imaging.files.inputs import Input
    from subframes.imaging.solvers.settings import SolverSettings


def reconstruct(
    measurements: Annotated[
        Path, Argument(metavar="INPUT", help="A file, a folder of images or a recording.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A video (.mp4, .mkv, .mov) or a linear .npy.")],
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    bayer: options.BayerOption = None,
    transfer: options.TransferOption = None,
    black: options.BlackOption = None,
    white: Annotated[float | None, Option(help="The counts at which the sensor saturates.")] = None,
    variable: options.VariableOption = None,
    mask_variable: options.MaskVariableOption = None,
    axes: options.AxesOption = None,
    mask_axes: options.AxesOption = None,
    pixel_format: options.FormatOption = None,
    stride: Annotated[int | None, Option(help="For headerless frames: bytes from row to row.")] = None,
    shift: Annotated[int | None, Option(help="For headerless frames: bits below each value.")] = None,
    start: Annotated[str | None, Option(help="In a recording: seconds from its start, or a time.")] = None,
    end: Annotated[str | None, Option(help="Like --start.")] = None,
    method: options.MethodOption = "auto",
    model: options.ModelOption = "fast",
    provider: options.ProviderOption = "auto",
    precision: options.PrecisionOption = "auto",
    planes: options.PlanesOption = "joint",
    still: Annotated[
        float | None, Option(help="Reuse frames where the measurement changed by less than this share.")
    ] = None,
    steps: options.StepsOption = None,
    priors: Annotated[str | None, Option(help="default, or `paper` for bayes-wavelet as published.")] = None,
    threads: options.ThreadsOption = None,
    check_mask: options.CheckMaskOption = True,
    posterior: Annotated[Path | None, Option(help="A .npy for each value's standard deviation.")] = None,
    codec: Annotated[str | None, Option(help="h264, or ffv1 (lossless, in .mkv).")] = None,
    fps: Annotated[float | None, Option(help="The video's playback rate; 30 if left out.")] = None,
    crf: Annotated[int | None, Option(help="H.264 quality from 1 to 51; lower is better.")] = None,
    scale: Annotated[str | None, Option(help="The value that shows as white in video, or auto.")] = None,
    white_balance: Annotated[str | None, Option(help="Gains for video as R,G,B, or auto.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Solve on this Dask cluster. Run again, it resumes.")
    ] = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Turn measurements into a video or an array."""
    from subframes.cli.common.parsing import camera_options, check_is_not_an_input, from_options
    from subframes.imaging.batch.convert import Target
    from subframes.imaging.files.atomic import check_writable
    from subframes.imaging.files.inputs import InputSettings, open_input
    from subframes.imaging.files.video.settings import VIDEO_SUFFIXES, VideoSettings
    from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
    from subframes.imaging.solvers.settings import SolverSettings

    solver = from_options(
        SolverSettings,
        method=method,
        model=model,
        provider=provider,
        precision=precision,
        planes=planes,
        still=still,
        steps=steps,
        priors=priors,
        threads=threads,
        check_mask=check_mask,
    )
    if scheduler and still is not None:
        raise InputError("--still reuses earlier measurements, which a cluster's workers do not share")
    if output.suffix.lower() not in (".npy", *VIDEO_SUFFIXES):
        raise InputError(f"{output}: name a .npy, or a video: {', '.join(VIDEO_SUFFIXES)}")
    if posterior and (posterior.suffix.lower() != ".npy" or posterior.resolve() == output.resolve()):
        raise InputError(f"--posterior: name a .npy of its own, not {posterior}")
    for path in filter(None, (output, posterior)):
        check_is_not_an_input(path, measurements, mask)
        check_writable(path, overwrite)
    levels = options.given(bayer=bayer, transfer=transfer, black=black, white=white)
    given = camera_options(camera, mask, mask_variable=mask_variable, mask_axes=mask_axes, **levels)
    dump = options.given(format=pixel_format, stride=stride, shift=shift)
    choice = from_options(InputSettings, variable=variable, axes=axes, start=start, end=end, **dump)
    opened = open_input(measurements, given, choice)

    target = Target(output, posterior, overwrite)
    if output.suffix.lower() != ".npy":
        target.video = from_options(VideoSettings, codec=codec, fps=fps, crf=crf)
        target.video.check_suffix(output)
        gains = white_balance.split(",") if white_balance and white_balance != "auto" else white_balance
        scale_or_white = scale or opened.meta.get("scene_white")
        look = from_options(DisplaySettings, scale=scale_or_white, white_balance=gains)
        target.display = ToneMapper(look, opened.camera.transfer)
    elif video_only := options.given(codec=codec, fps=fps, crf=crf, scale=scale, white_balance=white_balance):
        raise InputError(
            f"--{next(iter(video_only)).replace('_', '-')} is for video; a .npy is always linear"
        )

    if scheduler is None:
        _convert_here(opened, solver, target)
    else:
        _convert_on_cluster(scheduler, opened, solver, target)


def _convert_here(opened: Input, solver: SolverSettings, target: Target) -> None:
    from subframes.cli.common.console import progress_bars
    from subframes.imaging.batch.convert import convert
    from subframes.imaging.solvers.pool import ReconstructorPool, pool_size

    count = 1 if opened.length == 1 else pool_size(opened.camera, solver)
    with closing(ReconstructorPool(opened.camera, solver, count)) as pool, progress_bars() as bars:
        began = time.perf_counter()
        frames = convert(bars.track(opened.read(), opened.length, description="Reconstructing"), pool, target)
    _report(target, frames, frames / (time.perf_counter() - began), pool.reconstructors[0].description)


def _convert_on_cluster(address: str, opened: Input, solver: SolverSettings, target: Target) -> None:
    from subframes.cli.common.cluster import Cluster
    from subframes.cli.common.console import progress_bars
    from subframes.imaging.batch.cluster.client import convert_in_chunks

    cluster, began = Cluster(address), time.perf_counter()
    with progress_bars() as bars:
        bar = bars.add_task("Reconstructing", total=opened.length)
        frames, made, methods = convert_in_chunks(
            opened.read(),
            opened.camera,
            solver,
            target,
            cluster.farm,
            lambda n: bars.update(bar, completed=n),
        )
    _report(target, frames, made / (time.perf_counter() - began), "; ".join(sorted(methods)) or "resumed")


def _report(target: Target, frames: int, rate: float, method: str) -> None:
    print(f"Wrote {frames} frames to {target.path} at {rate:.0f} frames/s ({method})")
