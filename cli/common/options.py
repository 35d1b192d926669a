"""Options that several commands share. Nothing heavy is imported here, so that `--help` is quick."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from subframes.errors import InputError

ConfigArgument = Annotated[Path, Argument(help="The graph, as YAML.", show_default=False)]
SetOption = Annotated[
    list[str] | None, Option("--set", metavar="NODE.KEY=VALUE", help="Override a setting; may be repeated.")
]
CameraOption = Annotated[Path | None, Option(help="A YAML file that describes the camera.")]
MaskOption = Annotated[Path | None, Option(help="The mask, in any kind of file; overrides the camera's.")]
BayerOption = Annotated[str | None, Option(help="RGGB, BGGR, GRBG or GBRG, for a colour sensor.")]
TransferOption = Annotated[str | None, Option(help="linear (a sensor), or srgb (made straight from video).")]
MethodOption = Annotated[str, Option(help="auto, net, bayes, bayes-wavelet or gap-tv.")]
ModelOption = Annotated[str, Option(help="`fast`, `best`, or an ONNX file from `subframes export`.")]
PlanesOption = Annotated[str, Option(help="joint or apart: how a shipped model solves Bayer planes.")]
ProviderOption = Annotated[str, Option(help="auto, tensorrt, cuda or cpu.")]
PrecisionOption = Annotated[str, Option(help="auto, fp32, fp16 or int8, for a shipped model.")]
StepsOption = Annotated[int | None, Option(help="Iterations of a training-free method.")]
CheckMaskOption = Annotated[bool, Option(help="Stop if the measurements were not taken through this mask.")]
TrackOption = Annotated[bool, Option(help="Follow the mask's drift and phase, and the sensor's levels.")]
SubframesOption = Annotated[
    int | None, Option("--subframes", "-T", help="Subframes in one exposure, if the mask holds more.")
]
StartOption = Annotated[str | None, Option(help="In a recording: seconds from its start, or a time.")]
EndOption = Annotated[str | None, Option(help="Like --start.")]
EventOption = Annotated[str | None, Option(metavar="ID", help="In a recording: one of `subframes events`.")]
WhiteOption = Annotated[float | None, Option(help="The counts at which the sensor saturates.")]
StrideOption = Annotated[int | None, Option(help="For headerless frames: bytes from row to row.")]
ShiftOption = Annotated[int | None, Option(help="For headerless frames: bits below each value.")]
StillOption = Annotated[
    float | None, Option(help="Reuse frames where the measurement changed by less than this share.")
]
PriorsOption = Annotated[str | None, Option(help="default, or `paper` for bayes-wavelet as published.")]
BlackOption = Annotated[float | None, Option(help="The sensor's counts in the dark.")]
VariableOption = Annotated[str | None, Option(help="The measurements' name in the file.")]
MaskVariableOption = Annotated[str | None, Option(help="The mask's name in its file.")]
AxesOption = Annotated[str | None, Option(help="time-first or time-last, where the shape does not tell.")]
FormatOption = Annotated[
    str | None, Option("--format", help="For headerless frames: uint8, uint12, uint16, mipi12, 12p...")
]
ThreadsOption = Annotated[int | None, Option(min=1, help="Threads to use; all cores if left out.")]
SeedOption = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")]


def given(**options: Any) -> dict[str, Any]:
    """Returns those options that the user did not leave out."""
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def needing_train_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "onnx"):
            raise
        raise InputError(
            f'this command needs {error.name}; in the checkout, run: pip install ".[train]"'
        ) from error
