"""A camera as raw segments hold it: settings in the description, and arrays in an `.npz`."""

from __future__ import annotations

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from subframes.errors import InputError
from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.camera.model import Camera, SensorSettings, join_camera, split_camera
from subframes.imaging.files.camera_file import described_camera
from subframes.imaging.recordings.raw.segment_reader import Segment

_DEFAULTS = SensorSettings().model_dump(mode="json")


class StoredCamera(NamedTuple):
    description: dict[str, Any]
    """The keys of a segment's description that say what its measurements are."""
    arrays: bytes


def describe_camera(camera: Camera, dtype: DTypeLike) -> dict[str, Any]:
    """The `camera`, `mask`, `shape` and `dtype` of a segment's description."""
    digests = {name: mask_digest(array) for name, array in split_camera(camera)[1].items()}
    digest = digests["mask"] if len(digests) == 1 else hashlib.sha256(repr(digests).encode()).hexdigest()
    shape, name = list(camera.measurement_shape), np.dtype(dtype).name
    return {"camera": camera.settings, "mask": digest, "shape": shape, "dtype": name}


def store_camera(camera: Camera, dtype: DTypeLike) -> StoredCamera:
    return StoredCamera(describe_camera(camera, dtype), packed_arrays(split_camera(camera)[1]))


def packed_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """An `.npz`. A binary mask is compressed to about a bit per value; a grey one would hardly shrink."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compresslevel=1) as archive:
        for name, array in arrays.items():
            is_binary = np.array_equal(rounded := array.astype(np.uint8), array)
            archive.compression = zipfile.ZIP_DEFLATED if is_binary else zipfile.ZIP_STORED
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, rounded if is_binary else array)
    return file.getvalue()


def camera_key(description: Mapping[str, Any]) -> str:
    """JSON text that is equal for two segments exactly if they have the same camera, in any release."""
    return _normalised(json.dumps([description[key] for key in ("camera", "mask", "shape", "dtype")]))


def same_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether two stored sets of camera settings agree. An older release wrote fewer keys."""
    return {**_DEFAULTS, **first} == {**_DEFAULTS, **second}


def camera_in(segment: Segment, given: Mapping[str, Any] = {}) -> Camera:
    """The segment's camera, with the keys that are given in place of its own."""
    settings = segment.description["camera"]
    try:
        arrays = segment.arrays
    except InputError:
        if "mask" not in given:
            raise
        arrays = {}
    if "mask" in given:  # These belong to the stored mask.
        arrays = {name: array for name, array in arrays.items() if name != "return_mask"}
    try:
        return described_camera({**settings, **arrays, **given}) if given else join_camera(settings, arrays)
    except (InputError, TypeError) as error:
        raise InputError(f"{segment.path}: {error}") from error


@lru_cache(maxsize=64)
def _normalised(text: str) -> str:
    settings, *others = json.loads(text)
    return json.dumps([_DEFAULTS | settings, *others], sort_keys=True)
