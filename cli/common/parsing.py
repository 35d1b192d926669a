"""Turns options into settings and cameras, with errors that name the option."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from subframes.errors import InputError
from subframes.imaging.files.camera_file import CameraKeys, read_camera_settings, with_files_read
from subframes.settings import problems
from subframes.yaml_document import Document, Model


def from_options(model: type[Model], defaults: Mapping[str, Any] = {}, /, **options: Any) -> Model:
    """Options that are None were left out."""
    try:
        return model(**{**defaults, **{name: value for name, value in options.items() if value is not None}})
    except ValidationError as error:
        found = problems(error).items()
        lines = [f"--{str(keys[0]).replace('_', '-')}: {text}" if keys else text for keys, text in found]
        raise InputError("\n".join(lines)) from error


def camera_options(camera_file: Path | None, mask: Path | None, **options: Any) -> dict[str, Any]:
    """What the command line says of the camera. Options override the camera file."""
    settings = read_camera_settings(Document(camera_file)) if camera_file else {}
    return settings | with_files_read(from_options(CameraKeys, mask=mask, **options))


def parse_size(text: str) -> tuple[int, int]:
    """Height and width."""
    height, _, width = text.lower().replace("\N{MULTIPLICATION SIGN}", "x").partition("x")
    try:
        return int(height), int(width or height)
    except ValueError:
        raise InputError(f"--size: write HEIGHTxWIDTH, such as 480x640, not `{text}`") from None


def check_is_not_an_input(output: Path, *inputs: Path | None) -> None:
    if output.exists() and any(path and path.exists() and path.samefile(output) for path in inputs):
        raise InputError(f"{output} is also an input; choose another name")
