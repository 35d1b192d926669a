"""Turns options into settings and cameras, with errors that name the option."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from subframes.errors import InputError
from subframes.imaging.files import outputs
from subframes.imaging.files.atomic import check_writable
from subframes.imaging.files.camera_file import (
    CameraKeys,
    camera_inputs,
    read_camera_settings,
    with_files_read,
)
from subframes.imaging.files.inputs import InputSettings
from subframes.imaging.solvers.settings import SolverSettings
from subframes.settings import problems
from subframes.yaml_document import Document, Model

_CAMERA_OPTIONS = ("subframes", "bayer", "transfer", "black", "white", "mask_variable", "mask_axes")


def from_options(model: type[Model], defaults: Mapping[str, Any] = {}, /, **options: Any) -> Model:
    """Builds settings from options, of which those that are None were left out."""
    try:
        return model(**{**defaults, **{name: value for name, value in options.items() if value is not None}})
    except ValidationError as error:
        found = problems(error).items()
        lines = [f"--{str(keys[0]).replace('_', '-')}: {text}" if keys else text for keys, text in found]
        raise InputError("\n".join(lines)) from error


def camera_options(camera_file: Path | None, mask: Path | None, **options: Any) -> dict[str, Any]:
    """Returns the camera's keys from the command line. Options override the camera file."""
    settings = read_camera_settings(Document(camera_file)) if camera_file else {}
    return settings | with_files_read(from_options(CameraKeys, mask=mask, **options))


def input_options(params: Mapping[str, Any]) -> tuple[dict[str, Any], InputSettings]:
    """Picks from a command's parsed options the camera's keys and the settings that `open_input` takes."""
    camera_file, mask = (params[name] and Path(params[name]) for name in ("camera", "mask"))
    camera = camera_options(camera_file, mask, **{name: params[name] for name in _CAMERA_OPTIONS})
    chosen = {name: params.get(name) for name in InputSettings.model_fields}
    return camera, from_options(InputSettings, **chosen | {"format": params["pixel_format"]})


def solver_options(params: Mapping[str, Any], **changes: Any) -> SolverSettings:
    """Picks from a command's parsed options those that have the name of a solver's setting."""
    return from_options(
        SolverSettings, **{name: params.get(name) for name in SolverSettings.model_fields} | changes
    )


def parse_size(text: str) -> tuple[int, int]:
    """Reads `HEIGHTxWIDTH`, or one number for a square."""
    height, _, width = text.lower().replace("\N{MULTIPLICATION SIGN}", "x").partition("x")
    try:
        return int(height), int(width or height)
    except ValueError:
        raise InputError(f"--size: write HEIGHTxWIDTH, such as 480x640, not `{text}`") from None


def check_outputs(paths: Iterable[Path | None], inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Checks that a command may write these files. None stands for an option that was left out."""
    inputs = list(inputs)
    for path in filter(None, paths):
        check_is_not_an_input(path, *inputs)
        check_writable(path, overwrite)


def check_is_not_an_input(output: Path, *inputs: Path | None) -> None:
    """A camera file or a config among the inputs stands for the files that its camera names too."""
    cameras = [x for x in inputs if x and x.suffix.lower() in (".yaml", ".yml") and x.is_file()]
    outputs.check_is_not_an_input(output, [*inputs, *(x for path in cameras for x in camera_inputs(path))])
