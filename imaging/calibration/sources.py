"""Reads what calibration takes: still frames from files, and ordinary captures from any input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from subframes.errors import InputError
from subframes.imaging.calibration.from_captures import MOST_CAPTURES
from subframes.imaging.calibration.stills import Still, average
from subframes.imaging.camera.geometry import BucketLayout, split_buckets
from subframes.imaging.camera.model import Camera, SizeMismatchError
from subframes.imaging.files.arrays import open_images
from subframes.imaging.files.camera_file import camera_for
from subframes.imaging.files.inputs import InputSettings, open_input
from subframes.imaging.files.readers.series import visible_files

_SENSOR_ARRAYS = ("flat", "bad_pixels")


class StillReader(NamedTuple):
    """Opens files of frames of the whole sensor."""

    buckets: int
    layout: BucketLayout = "stacked"

    def still(self, path: Path) -> Still:
        """The average of a file's or a folder's frames."""
        return average(str(path), self._frames(open_images(path), path))

    def positions(self, path: Path) -> list[Still]:
        """From a folder with a file for each position, or from one stack with an item for each."""
        if path.is_dir():
            if len(files := visible_files(path)) < 2:
                raise InputError(f"{path}: should hold a file for each position of the mask")
            return [self.still(file) for file in files]
        items = enumerate(open_images(path), 1)
        return [average(f"item {number} of {path}", self._frames([item], path)) for number, item in items]

    def _frames(self, items: Iterable[np.ndarray], path: Path) -> Iterator[np.ndarray]:
        images = (image for item in items for image in item.reshape(-1, *item.shape[-2:]))
        for image in images:
            if self.buckets == 1:
                yield image
            elif self.layout != "stacked":
                yield split_buckets(image, self.layout)
            elif (second := next(images, None)) is not None:
                yield np.stack([image, second])
            else:
                raise InputError(f"{path}: should hold both buckets of each frame; or set --bucket-layout")


def count_buckets(dark: Path) -> int:
    """Two if the dark frames are `(N, 2, H, W)`, and else one."""
    return 2 if open_images(dark).shape[1:-2] == (2,) else 1


class Captures(NamedTuple):
    camera: Camera
    design: Camera | None
    """The camera of the mask alone, if that has another size than the sensor."""
    measurements: list[np.ndarray]


def read_captures(path: Path, given: Mapping[str, Any], settings: InputSettings) -> Captures:
    """The first measurements that follow each other without a gap. `given` are the camera's keys."""
    design, size = None, next((given[key].shape[-2:] for key in _SENSOR_ARRAYS if key in given), None)
    of_mask = {key: value for key, value in given.items() if key not in (*_SENSOR_ARRAYS, "crop", "mirror")}

    def with_placeholder(design: Camera, size: tuple[int, ...]) -> dict[str, Any]:
        mask = np.ones((*design.patterns.shape[:-2], *size), np.float32)
        return {**given, "mask": mask, "size": None, "return_mask": None}

    if size and np.ndim(given.get("mask", 0)) > 2 and (of_its_own := camera_for(None, of_mask)).size != size:
        design, given = of_its_own, with_placeholder(of_its_own, size)
    try:
        opened = open_input(path, given, settings, one_camera=True)
    except SizeMismatchError as error:
        if size or "crop" in given:
            raise
        design = camera_for(path, of_mask)
        opened = open_input(path, with_placeholder(design, design.readout.sensor_of(error.shape)), settings)
    if opened.is_rgb:
        raise InputError(f"{path}: is RGB; calibrate from the sensor's raw counts, or from one channel")
    camera, first = opened.camera, 0
    measurements: list[np.ndarray] = []
    for item in islice(opened.read(), 4 * max(MOST_CAPTURES, camera.period)):
        if item.sequence != first + len(measurements):
            if len(measurements) >= max(8, camera.period):
                break
            measurements, first = [], item.sequence
        measurements.append(item.data)
        if len(measurements) == max(MOST_CAPTURES, camera.period):
            break
    if not measurements:
        raise InputError(f"{path}: holds no measurements")
    # The phase counts from the input's first measurement, so the captures start at a whole cycle.
    return Captures(camera, design, measurements[-first % camera.period :] or measurements)
