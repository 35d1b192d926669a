"""Writes what a simulation makes: measurements, their truth, and calibration frames."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera, split_camera
from subframes.imaging.files.array_writer import MAX_BUNDLE_BYTES, ArrayWriter, save_arrays
from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.files.camera_file import description_text
from subframes.imaging.simulation.simulator import Exposure, Simulator

_STILL_FRAMES = 16


def write_streams(
    simulator: Simulator, exposures: Iterable[Exposure], output: Path, truth: Path | None
) -> None:
    """The measurements as one `.npy`, and perhaps the true subframes as another, of any length."""
    with ExitStack() as files:

        def open_array(path: Path, shape: tuple[int, ...], dtype: str) -> ArrayWriter:
            partial = files.enter_context(atomic_write(path))
            return files.enter_context(closing(ArrayWriter(partial, shape, dtype)))

        measurements = open_array(output, simulator.camera.measurement_shape, simulator.rig.settings.dtype)
        frames = open_array(truth, simulator.camera.frame_shape, "float32") if truth else None
        for exposure in exposures:
            measurements.append(simulator.measure(exposure)[None])
            if frames:
                frames.append(simulator.truth(exposure))


def write_bundle(simulator: Simulator, exposures: Iterable[Exposure], count: int, output: Path) -> None:
    """A `.npz` or `.mat` with `count` measurements, their truth and the calibrated camera."""
    camera = simulator.camera
    if 4 * count * camera.subframes * math.prod(camera.frame_shape) > MAX_BUNDLE_BYTES:
        raise InputError(f"{output}: the truth would pass 2 GB; write a .npy, or limit --measurements")
    measurements, truth = zip(*((simulator.measure(x), simulator.truth(x)) for x in exposures), strict=True)
    variables = {name: x[None] if x.ndim == 2 else x for name, x in split_camera(camera)[1].items()}
    variables |= {"meas": np.stack(measurements), "orig": np.concatenate(truth)}
    save_arrays(output, variables | {"subframes": description_text(camera, simulator.white)})


def still_paths(folder: Path, camera: Camera) -> list[Path]:
    """The files of the dark, the flat and each position, as `calibrate` takes them."""
    positions = [folder / "positions" / f"{number:02}.npy" for number in range(camera.patterns.shape[-3])]
    return [folder / "dark.npy", folder / "flat.npy", *positions]


def write_stills(simulator: Simulator, folder: Path) -> None:
    """The frames that a user would capture to calibrate this rig."""
    stills = simulator.rig.stills(simulator.white, _STILL_FRAMES)
    for path, frames in zip(still_paths(folder, simulator.camera), stills, strict=True):
        save_arrays(path, {"meas": frames})
