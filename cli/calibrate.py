"""`subframes calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from subframes.cli.common import options
from subframes.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from subframes.imaging.calibration.from_frames import Average
    from subframes.imaging.camera.model import Camera
    from subframes.imaging.files.inputs import InputSettings

    Frames = tuple[Average, np.ndarray | None, list[np.ndarray]]

_MOST_CAPTURES = 8


def calibrate(
    output: Annotated[Path, Option("--output", "-o", help="The camera file to write, as .yaml.")],
    captures: Annotated[Path | None, Argument(help="Ordinary captures, to correct the mask by.")] = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    bayer: options.BayerOption = None,
    black: options.BlackOption = None,
    dark: Annotated[Path | None, Option(help="Frames without light.")] = None,
    flat: Annotated[Path | None, Option(help="Frames of even light, with the mask all open.")] = None,
    positions: Annotated[
        Path | None,
        Option(help="Even light through each subframe's mask: a stack, or a folder with a file each."),
    ] = None,
    grab: Annotated[Path | None, Option(help="A config whose source grabs all of those, as it asks.")] = None,
    size: Annotated[str | None, Option(help="With --grab: the sensor's HEIGHTxWIDTH.")] = None,
    subframes: Annotated[int, Option("--subframes", "-T", min=2, max=64, help="With --grab.")] = 8,
    frames: Annotated[int, Option(min=1, help="With --grab: frames to average for each.")] = 32,
    variable: options.VariableOption = None,
    mask_variable: options.MaskVariableOption = None,
    axes: options.AxesOption = None,
    pixel_format: options.FormatOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a camera file: from calibration frames, or by correcting a mask from ordinary captures."""
    from subframes.cli.common.parsing import camera_options, from_options
    from subframes.imaging.files.atomic import check_writable
    from subframes.imaging.files.camera_file import camera_files, described_camera, keywords_of, save_camera
    from subframes.imaging.files.inputs import InputSettings

    if output.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{output}: should end in .yaml")
    for path in camera_files(output):
        check_writable(path, overwrite)
    given = camera_options(camera, mask, bayer=bayer, black=black, mask_variable=mask_variable)
    if grab or dark or flat or positions:
        given |= _measure(
            _grab(grab, size, given, subframes, frames) if grab else _read(dark, flat, positions), given
        )
    elif not captures:
        raise InputError("name captures to correct a mask by, or --dark and --positions, or --grab")
    if captures:
        choice = from_options(InputSettings, variable=variable, axes=axes, format=pixel_format)
        # Bad pixels belong to the sensor, so they must not move with the mask.
        whole_sensor = _correct(captures, {**given, "bad_pixels": None}, choice)
    else:
        whole_sensor = described_camera({**given, "crop": None, "mirror": "none", "bad_pixels": None})
    geometry = {key: value for key, value in given.items() if key in ("crop", "mirror", "bucket_layout")}
    save_camera(output, keywords_of(whole_sensor) | geometry | {"bad_pixels": given.get("bad_pixels")})
    print(f"Wrote {output}. Use it as `camera: {output.name}`, or with --camera.")


def _measure(frames: Frames, given: dict[str, Any]) -> dict[str, Any]:
    from subframes.imaging.calibration import from_frames

    if given.get("buckets") == 2:
        raise InputError("calibrate each bucket's frames alone, and stack the two masks as (2, T, H, W)")
    found = from_frames.calibrate(*frames, is_bayer=bool(given.get("bayer")))
    noise = None if found.noise is None else float(f"{found.noise:.3g}")
    print(f"Mask:     {len(found.mask)} subframes, {found.mask.mean():.0%} open")
    print(f"Levels:   black {found.black:.5g}, noise {noise}, {found.bad_pixels.sum()} bad pixels")
    return {
        "mask": found.mask,
        "black": round(found.black, 4),
        "noise": noise,
        "bad_pixels": found.bad_pixels,
    }


def _read(dark: Path | None, flat: Path | None, positions: Path | None) -> Frames:
    from subframes.imaging.calibration.from_frames import average
    from subframes.imaging.files.arrays import open_images
    from subframes.imaging.files.image_formats import natural_order

    if not (dark and positions):
        raise InputError("calibration needs both --dark and --positions")
    if positions.is_dir():
        paths = sorted(
            (path for path in positions.iterdir() if not path.name.startswith(".")), key=natural_order
        )
        means = [average(open_images(path)).mean for path in paths]
    else:
        means = [average(item if item.ndim == 3 else [item]).mean for item in open_images(positions)]
    return average(open_images(dark)), average(open_images(flat)).mean if flat else None, means


def _grab(config: Path, size: str | None, given: dict[str, Any], subframes: int, count: int) -> Frames:
    import typer

    from subframes.cli.common.parsing import parse_size
    from subframes.imaging.calibration.from_frames import average
    from subframes.nodes.capture.grab import grab

    if not size:
        raise InputError("--grab needs the sensor's --size")

    def when_ready(task: str) -> Average:
        typer.prompt(
            f"{task}, and press Enter", default="", show_default=False, prompt_suffix=".\n", err=True
        )
        return average(grab(config, parse_size(size), given.get("bayer"), count))

    dark = when_ready("Cover the lens")
    has_flat = typer.confirm("Can the mask be set all open?", default=True, err=True)
    flat = (
        when_ready("Light the sensor evenly, short of saturation, and open the mask").mean
        if has_flat
        else None
    )
    return (
        dark,
        flat,
        [when_ready(f"In even light, hold the mask at subframe {n + 1}").mean for n in range(subframes)],
    )


def _correct(captures: Path, given: dict[str, Any], choice: InputSettings) -> Camera:
    from itertools import islice, takewhile

    from subframes.imaging.calibration.from_captures import correct
    from subframes.imaging.files.camera_file import camera_for, described_camera
    from subframes.imaging.files.inputs import open_input

    try:
        opened = open_input(captures, given, choice)
        camera = opened.camera
    except InputError as error:
        if "transposed" not in str(error):
            raise
        camera = camera_for(captures, given)
        opened = open_input(captures, {**given, "mask": camera.mask.swapaxes(-1, -2)}, choice)
    unbroken = takewhile(lambda pair: pair[0] == pair[1].sequence, enumerate(opened.read()))
    corrected, findings = correct(camera, [item.data for _, item in islice(unbroken, _MOST_CAPTURES)])
    print(*findings, sep="\n")
    mask, bayer = opened.camera.readout.on_sensor(corrected.mask, corrected.bayer)
    return described_camera(corrected.settings | {"mask": mask, "bayer": bayer})
