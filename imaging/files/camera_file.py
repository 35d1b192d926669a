"""Puts a camera together from what the user gives and what a file of measurements says of itself."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from subframes.document import Document
from subframes.errors import InputError, no_such_file
from subframes.imaging.camera import Camera, SensorSettings
from subframes.imaging.files.arrays import holds, open_frames, read_mask, read_text
from subframes.imaging.masks import normalise_mask
from subframes.validation import ConfigPath, Keys, problems

DESCRIPTION_VERSION = 1


class _FileReference(BaseModel):
    file: ConfigPath


class _CameraSection(SensorSettings):
    mask: ConfigPath | None = None


def load_camera(path: str | Path) -> Camera:
    """From a camera's YAML file."""
    return camera_for(None, read_camera_settings(Document(Path(path))))


def read_camera_settings(document: Document) -> dict[str, Any]:
    """The keys that a camera file or a graph's config gives, with the mask as an array."""
    if "camera" not in document.content and "nodes" not in document.content:
        return _read_section(document, (), document.content)
    section = document.content.get("camera")
    if isinstance(section, str):
        section = {"file": section}
    if not isinstance(section, dict) or "file" not in section:
        return _read_section(document, ("camera",), section or {})
    path = document.validated(_FileReference, ("camera",), {"file": section["file"]}).file
    if not path.is_file() or path.suffix.lower() not in (".yaml", ".yml"):
        raise document.error(
            ("camera",), f"{path} is no YAML file; for a mask, write `camera: {{mask: FILE}}`"
        )
    camera_file = Document(path)
    changes = {key: value for key, value in section.items() if key != "file"}
    return _read_section(camera_file, (), camera_file.content) | _read_section(document, ("camera",), changes)


def _read_section(document: Document, keys: Keys, values: object) -> dict[str, Any]:
    settings = document.validated(_CameraSection, keys, values).model_dump(exclude_unset=True)
    if mask_path := settings.pop("mask", None):
        try:
            settings["mask"] = read_checked_mask(mask_path)
        except InputError as error:
            raise document.error((*keys, "mask"), str(error)) from error
    return settings


def read_checked_mask(path: Path) -> np.ndarray:
    mask = read_mask(path)
    try:
        normalise_mask(mask)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return mask


def camera_for(measurements: Path | None, given: Mapping[str, Any]) -> Camera:
    """What is given overrides what the file of measurements holds."""
    settings = (_stored_description(measurements).get("camera", {}) if measurements else {}) | dict(given)
    if "mask" not in settings:
        if not (measurements and holds(measurements, "mask")):
            where = f"{measurements} holds no mask" if measurements else "there is no mask"
            raise InputError(f"{where}; name one as `mask:` under `camera:`, or with --mask")
        settings["mask"] = read_checked_mask(measurements)
    try:
        return Camera(**settings)
    except ValidationError as error:
        found = problems(error, SensorSettings.model_fields)
        raise InputError(
            "; ".join(": ".join(["camera", *map(str, keys), text]) for keys, text in found.items())
        ) from error


def scene_meta(path: Path) -> dict[str, float]:
    """`scene_white`, the value of white in the truth, if the file is a simulation that tells it."""
    return {key: value for key, value in _stored_description(path).items() if key == "scene_white"}


def _stored_description(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise no_such_file(path)
    if holds(path, "subframes"):
        try:
            description = json.loads(read_text(path, "subframes"))
            version = description["format"]
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{path}: the variable `subframes` is not a description of its camera"
            ) from error
        if version > DESCRIPTION_VERSION:
            raise InputError(f"{path}: has description format {version}; upgrade subframes")
        return description
    if holds(path, "orig") and open_frames(path).dtype == np.uint8:
        # The field's test files: 8-bit video put straight through the mask.
        return {"camera": {"transfer": "srgb"}, "scene_white": 255}
    return {}


def description_text(camera: Camera, scene_white: float) -> str:
    return json.dumps({"format": DESCRIPTION_VERSION, "camera": camera.settings, "scene_white": scene_white})
