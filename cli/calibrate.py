"""`subframes calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from subframes.cli.common import options
from subframes.errors import InputError, RunError

if TYPE_CHECKING:
    from subframes.imaging.calibration.stills import Still

_STILLS, _GRABBING = "From still frames", "Grabbing the still frames"


def calibrate(
    output: Annotated[Path, Option("--output", "-o", help="The camera file to write, as .yaml.")],
    captures: Annotated[Path | None, Argument(help="Ordinary captures, to correct the mask by.")] = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    subframes: options.SubframesOption = None,
    order: Annotated[str | None, Option(help="forward, alternate or cycle, if you know it.")] = None,
    bayer: options.BayerOption = None,
    black: options.BlackOption = None,
    white: options.WhiteOption = None,
    buckets: Annotated[int | None, Option(help="2 for a two-bucket sensor.")] = None,
    bucket_layout: Annotated[
        str | None, Option(help="How its frames hold them, such as side-by-side.")
    ] = None,
    white_balance: Annotated[str | None, Option(metavar="R,G,B", help="In place of the measured.")] = None,
    colour_matrix: Annotated[
        str | None, Option(help="Nine numbers, row by row, from the balanced colours to linear sRGB.")
    ] = None,
    dark: Annotated[Path | None, Option(help="Frames without light.", rich_help_panel=_STILLS)] = None,
    flat: Annotated[
        Path | None, Option(help="Even, white light, with the mask all open.", rich_help_panel=_STILLS)
    ] = None,
    positions: Annotated[
        Path | None,
        Option(
            help="That light through each subframe's mask: a stack, or a folder with a file each.",
            rich_help_panel=_STILLS,
        ),
    ] = None,
    saturated: Annotated[
        Path | None, Option(help="Far too much light, for the white level.", rich_help_panel=_STILLS)
    ] = None,
    grab: Annotated[
        Path | None, Option(help="A config whose source grabs those not named.", rich_help_panel=_GRABBING)
    ] = None,
    size: Annotated[str | None, Option(help="The sensor's HEIGHTxWIDTH.", rich_help_panel=_GRABBING)] = None,
    step: Annotated[
        str | None,
        Option(
            metavar="COMMAND",
            help="Holds the mask at {position}, which counts from 0. Without it, you are asked to.",
            rich_help_panel=_GRABBING,
        ),
    ] = None,
    patterns: Annotated[
        int | None,
        Option(min=2, max=1024, help="Positions to grab; else -T, or 8.", rich_help_panel=_GRABBING),
    ] = None,
    frames: Annotated[int, Option(min=1, help="Frames to average for each.", rich_help_panel=_GRABBING)] = 32,
    start: options.StartOption = None,
    end: options.EndOption = None,
    event: options.EventOption = None,
    variable: options.VariableOption = None,
    mask_variable: options.MaskVariableOption = None,
    axes: options.AxesOption = None,
    pixel_format: options.FormatOption = None,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Write a camera file: from still frames, or by correcting a mask from ordinary captures, or both."""
    from subframes.cli.common.parsing import camera_options, check_outputs, from_options
    from subframes.imaging.calibration import from_frames, sources
    from subframes.imaging.calibration.from_captures import correct
    from subframes.imaging.files.camera_file import camera_files, keywords_of, save_camera
    from subframes.imaging.files.inputs import InputSettings

    check_outputs(camera_files(output), [captures, camera, mask, dark, flat, positions, saturated], overwrite)
    if grab and output.exists() and grab.exists() and output.samefile(grab):
        raise InputError(f"{output} is also an input; choose another name")
    if step and (positions or not grab):
        raise InputError("--step moves the mask for --grab, which then takes the place of --positions")
    if not captures and (start or end or event):
        raise InputError("--start, --end and --event choose from captures; name a recording")
    stated = {"black": black, "white": white, "white_balance": _numbers(white_balance, "--white-balance", 3)}
    stated["colour_matrix"] = _numbers(colour_matrix, "--colour-matrix", 9)
    layout = {"buckets": 2 if bucket_layout and not buckets else buckets, "bucket_layout": bucket_layout}
    keys = {"subframes": subframes, "order": order, "bayer": bayer, "mask_variable": mask_variable}
    given = camera_options(camera, mask, **keys, **layout, **stated)
    if grab or dark or flat or positions or saturated:
        if not (grab or (dark and (positions or (flat and "mask" in given)))):
            raise InputError("calibration needs --dark with --positions, or with --flat and a --mask")
        reader = sources.StillReader(
            given.get("buckets") or (sources.count_buckets(dark) if dark else 1),
            given.get("bucket_layout", "stacked"),
        )
        stills: dict[str, Any] = {"dark": dark, "flat": flat, "saturated": saturated}
        stills = {name: reader.still(path) for name, path in stills.items() if path}
        stills |= {"positions": reader.positions(positions)} if positions else {}
        if grab:
            _Grabber(grab, size, given, frames, step).complete(
                stills, patterns or given.get("subframes") or 8
            )
        found = from_frames.calibrate(from_frames.Stills(**stills), given.get("bayer"), given.get("white"))
        print(*from_frames.findings(found), sep="\n")
        given = from_frames.updated(given, found) | options.given(**stated)
    elif not (captures or (options.given(**stated) and "mask" in given)):
        raise InputError("name captures to correct a mask by, or --dark and --positions, or --grab")
    if captures:
        choice = {"variable": variable, "axes": axes, "format": pixel_format, "start": start, "end": end}
        read = sources.read_captures(captures, given, from_options(InputSettings, **choice, event=event))
        corrected, findings = correct(read.camera, read.measurements, read.design)
        print(*findings, sep="\n")
        given = keywords_of(corrected, whole_sensor=True)
    save_camera(output, given)
    print(f"Wrote {output}. Use it as `camera: {output.name}`, or with --camera.")


def _numbers(text: str | None, option: str, count: int) -> Any:
    """Three numbers as a list, or nine as three rows. Commas, semicolons, spaces and brackets part them."""
    if text is None:
        return None
    try:
        numbers = [float(word) for word in text.translate(str.maketrans(",;[]", "    ")).split()]
    except ValueError:
        numbers = []
    if len(numbers) != count:
        raise InputError(f"{option}: should be {count} numbers with commas between them, not `{text}`")
    return numbers if count == 3 else [numbers[first : first + 3] for first in (0, 3, 6)]


class _Grabber:
    """Takes still frames from a config's source, while the user or a command sets the mask."""

    def __init__(
        self, config: Path, size: str | None, given: dict[str, Any], count: int, step: str | None
    ) -> None:
        import shlex
        import shutil

        from subframes.cli.common.parsing import parse_size

        if not size:
            raise InputError("--grab needs the sensor's --size")
        try:
            self._step = shlex.split(step or "")
        except ValueError as error:
            raise InputError(f"--step: {error}") from error
        if self._step and not shutil.which(self._step[0]):
            raise InputError(f"--step: there is no program `{self._step[0]}`")
        self._source = config, parse_size(size), given.get("bayer"), count
        self._keys = {
            key: given[key] for key in ("fps", "exposure", "buckets", "bucket_layout") if key in given
        }

    def complete(self, stills: dict[str, Any], patterns: int) -> None:
        """Adds the dark, the flat and the positions, unless they are there."""
        import typer

        is_lit = "dark" in stills
        if "dark" not in stills:
            stills["dark"] = self._grab("the dark", "Cover the lens")
        if "flat" not in stills and typer.confirm("Can the mask be set all open?", default=True, err=True):
            task = "Light the sensor evenly, in white and short of saturation, and open the mask"
            stills["flat"], is_lit = self._grab("the flat", task), True
        if "positions" in stills:
            return
        stills["positions"] = []
        for position in range(patterns):
            task = f"In even light, hold the mask at subframe {position + 1}"
            if self._step:
                task = (
                    "" if is_lit or position else "Light the sensor evenly, in white and short of saturation"
                )
                self._move(position)
            stills["positions"].append(self._grab(f"subframe {position + 1}", task))

    def _move(self, position: int) -> None:
        import subprocess

        words = [word.replace("{position}", str(position)) for word in self._step]
        try:
            subprocess.run(words, stdin=subprocess.DEVNULL, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise RunError(f"--step failed at position {position}: {error}") from error

    def _grab(self, name: str, task: str) -> Still:
        import typer

        from subframes.imaging.calibration.stills import average
        from subframes.nodes.capture.grab import grab

        if task:
            typer.prompt(f"{task}, and press Enter", "", show_default=False, prompt_suffix=".\n", err=True)
        return average(name, grab(*self._source, **self._keys))
