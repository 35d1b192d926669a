"""Puts a camera together from what the user gives and what a file of measurements says of itself."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, Field

from subframes.errors import InputError, SettingError, error_key, no_such_file
from subframes.formats import check_version
from subframes.imaging.camera.geometry import Geometry
from subframes.imaging.camera.masks import normalise_mask
from subframes.imaging.camera.model import ARRAY_KEYS, Camera, SensorSettings, split_camera
from subframes.imaging.files.array_writer import save_arrays
from subframes.imaging.files.arrays import (
    arrays_in,
    find_measurements,
    has_variables,
    holds,
    holds_role,
    open_frames,
    open_images,
    read_mask,
    read_text,
    split_sheet,
)
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.files.lazy_array import Axes
from subframes.settings import ConfigPath, Keys
from subframes.yaml_document import Document

# Version 2 of each adds `subframes`, `order: cycle`, `return_mask`, `flat` and the colour keys.
DESCRIPTION_VERSION = CAMERA_FILE_VERSION = 2


class _FileReference(BaseModel):
    file: ConfigPath


class CameraKeys(SensorSettings, Geometry):
    """What a camera file may hold."""

    format: int = Field(default=CAMERA_FILE_VERSION, ge=1)
    mask: ConfigPath | None = None
    mask_variable: str | None = None
    mask_axes: Axes | None = None
    return_mask: ConfigPath | None = None
    flat: ConfigPath | None = None
    bad_pixels: ConfigPath | None = None
    """An image that is not zero at each pixel to be ignored."""


def load_camera(path: str | Path) -> Camera:
    """From a camera's YAML file."""
    return camera_for(None, read_camera_settings(Document(Path(path))))


def read_camera_settings(document: Document) -> dict[str, Any]:
    """The keys that a camera file or a graph's config gives, with the files that they name as arrays."""
    settings: dict[str, Any] = {}
    for source, place, keys in _sections(document):
        try:
            settings |= with_files_read(keys)
        except SettingError as error:
            raise source.error((*place, error.key), str(error)) from error
    return settings


def camera_inputs(path: Path | None) -> list[Path]:
    """A camera file or a graph's config, and every file that its camera names. No output may replace them."""
    sections = _sections(Document(path)) if path else []
    named = [getattr(keys, key) for _, _, keys in sections for key in ARRAY_KEYS]
    return list(dict.fromkeys([*(source.path for source, _, _ in sections), *filter(None, named)]))


def _sections(document: Document) -> list[tuple[Document, Keys, CameraKeys]]:
    """Each place that gives camera keys. Later ones override earlier ones."""
    if "camera" not in document.content and "nodes" not in document.content:
        return [_section(document, (), document.content)]
    section = document.content.get("camera")
    if isinstance(section, str):
        section = {"file": section}
    if not isinstance(section, dict) or "file" not in section:
        return [_section(document, ("camera",), section or {})]
    path = document.validated(_FileReference, ("camera",), {"file": section["file"]}).file
    if not path.is_file() or path.suffix.lower() not in (".yaml", ".yml"):
        raise document.error(
            ("camera",), f"{path} is no YAML file; for a mask, write `camera: {{mask: FILE}}`"
        )
    camera_file = Document(path)
    changes = {key: value for key, value in section.items() if key != "file"}
    return [_section(camera_file, (), camera_file.content), _section(document, ("camera",), changes)]


def _section(document: Document, place: Keys, values: object) -> tuple[Document, Keys, CameraKeys]:
    # The version comes first, as a later one would otherwise be refused for its new keys.
    if isinstance(values, dict) and isinstance(version := values.get("format"), int):
        check_version(document.path, "camera file", version, CAMERA_FILE_VERSION)
    return document, place, document.validated(CameraKeys, place, values)


def with_files_read(keys: CameraKeys) -> dict[str, Any]:
    """The keys that were given, with each file's array in place of its path."""
    settings = keys.model_dump(exclude_unset=True, exclude={"format", *ARRAY_KEYS})
    for key in ARRAY_KEYS:
        if path := getattr(keys, key):
            with error_key(key):
                settings[key] = _read_array(key, path, keys)
    return settings


def _read_array(key: str, path: Path, keys: CameraKeys) -> np.ndarray:
    if key.endswith("mask"):
        return read_checked_mask(path, keys.mask_variable if key == "mask" else None, keys.mask_axes)
    return _read_images(path) if key == "flat" else open_images(path)[0]


def read_checked_mask(path: Path, variable: str | None = None, axes: Axes | None = None) -> np.ndarray:
    mask = read_mask(path, variable, axes)
    if mask.ndim == 2:  # One image of all the patterns, which other keys or the frames' size will cut up.
        return mask
    try:
        normalise_mask(mask)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return mask


def camera_for(measurements: Path | None, given: Mapping[str, Any]) -> Camera:
    """What is given overrides what the file of measurements holds."""
    settings = (_stored_camera(measurements, "mask" not in given) if measurements else {}) | dict(given)
    if "mask" not in settings:
        if not (measurements and _may_hold_mask(measurements)):
            where = f"{measurements} holds no mask" if measurements else "there is no mask"
            raise InputError(f"{where}; name one as `mask:` under `camera:`, or with --mask")
        settings["mask"] = read_checked_mask(measurements, given.get("mask_variable"), given.get("mask_axes"))
    return described_camera(settings)


def _stored_camera(path: Path, with_arrays: bool) -> dict[str, Any]:
    """What a simulated file says of its camera, but for the mask."""
    description = _stored_description(path)
    settings = description.get("camera", {})
    for key in ARRAY_KEYS[1:] if with_arrays and description.get("format", 1) > 1 else ():
        if holds(path, key):
            settings[key] = read_checked_mask(path, key) if key == "return_mask" else _read_images(path, key)
    return settings


def _read_images(path: Path, variable: str | None = None) -> np.ndarray:
    """One image as `(H, W)`, or one for each bucket as `(2, H, W)`."""
    stored = find_measurements(path, variable, lambda _: True)
    images = stored.stack(None if len(stored.shape) == 2 else stored.usual_axes or "time-first")
    return images[:] if len(images) > 1 else images[0]


def _may_hold_mask(path: Path) -> bool:
    names = [stored.name for stored in arrays_in(path)] if has_variables(path) else []
    return holds_role(path, "mask") or (len(names) > 1 and bool(set(names) - {"meas", "orig"}))


def described_camera(settings: Mapping[str, Any]) -> Camera:
    """The camera of keys whose files have been read."""
    keywords = {key: value for key, value in settings.items() if not key.startswith("mask_")}
    for key in ("mask", "return_mask"):
        if np.ndim(keywords.get(key, 0)) == 2:
            # In a cycle, `subframes` is not the number of patterns.
            count = None if keywords.get("order") == "cycle" else keywords.get("subframes")
            keywords[key] = split_sheet(keywords[key], keywords.get("size"), count)
    return Camera(**keywords)


def keywords_of(camera: Camera, whole_sensor: bool = False) -> dict[str, Any]:
    """The keywords that make this camera. Without `whole_sensor`, its frames are just its measurements."""
    arrays = split_camera(camera)[1]
    if not whole_sensor:
        return camera.settings | arrays
    for key, array in arrays.items():
        arrays[key], bayer = camera.readout.on_sensor(array, camera.bayer, outside=key == "flat")
    return camera.settings | arrays | camera.readout.geometry | {"bayer": bayer}


def camera_files(path: Path) -> list[Path]:
    """A saved camera's YAML file, and those that its arrays may take, in the order of `ARRAY_KEYS`."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{path}: should end in .yaml")
    return [path, *(path.with_suffix(f".{key.replace('_', '-')}.npy") for key in ARRAY_KEYS)]


def save_camera(path: Path, keywords: Mapping[str, Any]) -> None:
    """Writes the camera file from which `load_camera` makes `Camera(**keywords)`."""
    described_camera(keywords)
    content: dict[str, Any] = {"format": CAMERA_FILE_VERSION}
    for key, array_path in zip(ARRAY_KEYS, camera_files(path)[1:], strict=True):
        if keywords.get(key) is not None:
            save_arrays(array_path, {key: keywords[key]})
            content[key] = array_path.name
    plain = {key: value for key, value in keywords.items() if key not in ARRAY_KEYS and key[:5] != "mask_"}
    content |= CameraKeys(**plain).model_dump(mode="json", exclude_defaults=True)
    # One key on each line, so that users can add their own, with lists in brackets.
    styles = {key: None if isinstance(value, list) else False for key, value in content.items()}
    lines = [yaml.safe_dump({key: content[key]}, default_flow_style=style) for key, style in styles.items()]
    with atomic_write(path) as partial:
        partial.write_text("".join(lines), encoding="utf-8")


def scene_meta(path: Path) -> dict[str, float]:
    """`scene_white`, the value of white in the truth, if the file is a simulation that tells it."""
    return {key: value for key, value in _stored_description(path).items() if key == "scene_white"}


def _stored_description(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise no_such_file(path)
    if holds(path, "subframes"):
        try:
            description = json.loads(read_text(path, "subframes"))
            version = description["format"]
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                f"{path}: the variable `subframes` is not a description of its camera"
            ) from error
        check_version(path, "description", version, DESCRIPTION_VERSION)
        return description
    if holds(path, "orig") and open_frames(path).dtype == np.uint8:
        # The field's test files: 8-bit video put straight through the mask.
        return {"camera": {"transfer": "srgb"}, "scene_white": 255}
    return {}


def description_text(camera: Camera, scene_white: float) -> str:
    return json.dumps({"format": DESCRIPTION_VERSION, "camera": camera.settings, "scene_white": scene_white})
