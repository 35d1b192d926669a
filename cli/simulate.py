"""`subframes simulate`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from subframes.cli.common import options
from subframes.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from subframes.imaging.simulation.simulator import Simulator


def simulate(
    output: Annotated[Path, Option("--output", "-o", help="A .npy, or a .npz or .mat with mask and truth.")],
    video: Annotated[
        Path | None, Argument(help="A video or an array; the built-in scene if left out.")
    ] = None,
    camera: options.CameraOption = None,
    mask: options.MaskOption = None,
    bayer: options.BayerOption = None,
    transfer: options.TransferOption = None,
    truth: Annotated[Path | None, Option(help="A .npy for the true subframes.")] = None,
    measurements: Annotated[int | None, Option(min=1, help="The most to make.")] = None,
    noise: Annotated[float | None, Option(help="Read noise, as a fraction of a subframe's white.")] = None,
    photons: Annotated[
        float | None, Option(help="Electrons from one white subframe, for shot noise.")
    ] = None,
    bits: Annotated[int | None, Option(help="Round to whole counts of this depth.")] = None,
    seed: options.SeedOption = 0,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Film a video with a simulated camera. It is scaled and cropped to the mask's size."""
    from itertools import islice

    from subframes.cli.common.console import progress_bars
    from subframes.cli.common.parsing import camera_options, check_is_not_an_input, from_options
    from subframes.imaging.files.arrays import ARRAY_SUFFIXES
    from subframes.imaging.files.atomic import check_writable
    from subframes.imaging.files.camera_file import camera_for
    from subframes.imaging.simulation.simulator import SensorNoise, Simulator

    if output.suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"{output}: name a .npy, .npz or .mat file")
    is_stream = output.suffix.lower() == ".npy"
    if truth and (not is_stream or truth.suffix.lower() != ".npy" or truth.resolve() == output.resolve()):
        raise InputError("--truth: names a second .npy beside a .npy output; a .npz or .mat holds its own")
    for path in filter(None, (output, truth)):
        check_is_not_an_input(path, video, mask)
        check_writable(path, overwrite)
    given = camera_options(camera, mask, bayer=bayer, transfer=transfer)
    if "mask" not in given:
        raise InputError("name a mask with --mask or --camera; `subframes mask -o mask.npy` makes one")
    sensor = from_options(SensorNoise, noise=noise, photons=photons, bits=bits, seed=seed)
    filming = Simulator(video, camera_for(None, given), sensor)
    count = filming.count_exposures(measurements)
    with progress_bars() as bars:
        exposures = bars.track(islice(filming.exposures(), count), count, description="Simulating")
        if is_stream:
            _write_streams(filming, exposures, output, truth)
        else:
            _write_bundle(filming, exposures, count, output)
    print(f"Wrote {count} measurements of {filming.camera.subframes} subframes to {output}")


def _write_streams(
    filming: Simulator, exposures: Iterable[np.ndarray], output: Path, truth: Path | None
) -> None:
    from contextlib import ExitStack, closing

    from subframes.imaging.files.array_writer import ArrayWriter
    from subframes.imaging.files.atomic import atomic_write

    with ExitStack() as files:

        def open_array(path: Path, shape: tuple[int, ...], dtype: str) -> ArrayWriter:
            return files.enter_context(
                closing(ArrayWriter(files.enter_context(atomic_write(path)), shape, dtype))
            )

        measurements = open_array(output, filming.camera.measurement_shape, filming.sensor.dtype)
        frames = open_array(truth, filming.camera.frame_shape, "float32") if truth else None
        for sequence, exposure in enumerate(exposures):
            measurements.append(filming.measure(exposure, sequence)[None])
            if frames:
                frames.append(exposure)


def _write_bundle(filming: Simulator, exposures: Iterable[np.ndarray], count: int, output: Path) -> None:
    import math

    import numpy as np

    from subframes.imaging.files.array_writer import MAX_BUNDLE_BYTES, save_arrays
    from subframes.imaging.files.camera_file import description_text

    camera = filming.camera
    if 4 * count * camera.subframes * math.prod(camera.frame_shape) > MAX_BUNDLE_BYTES:
        raise InputError(f"{output}: the truth would pass 2 GB; write a .npy, or limit --measurements")
    truth = list(exposures)
    variables = {
        "mask": camera.mask,
        "meas": np.stack([filming.measure(exposure, sequence) for sequence, exposure in enumerate(truth)]),
        "orig": np.concatenate(truth),
        "subframes": description_text(camera, filming.white),
    }
    save_arrays(output, variables)
