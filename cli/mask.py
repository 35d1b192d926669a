"""`subframes mask`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from subframes.cli.common.options import OverwriteOption, SeedOption
from subframes.errors import InputError

if TYPE_CHECKING:
    import numpy as np


def mask(
    existing: Annotated[Path | None, Argument(metavar="[MASK]", help="A mask to inspect or convert.")] = None,
    output: Annotated[
        str | None,
        Option(
            "--output",
            "-o",
            help="A .npy, .npz or .mat; one tall 1-bit .bmp or .png; or a folder/ for an image of each.",
        ),
    ] = None,
    image_format: Annotated[Literal["png", "bmp"], Option("--format", help="Of a folder's images.")] = "png",
    subframes: Annotated[
        int | None, Option("--subframes", "-T", help="Patterns: 8 if left out. A cycle of C masks has C x T.")
    ] = None,
    size: Annotated[str, Option(help="HEIGHTxWIDTH, in the modulator's pixels.")] = "256x256",
    kind: Annotated[
        Literal["independent", "shifted", "tiled", "one-hot", "learned"], Option(help="How it is drawn.")
    ] = "independent",
    open_fraction: Annotated[float, Option("--open", help="The share of values that are open.")] = 0.5,
    element: Annotated[int, Option(min=1, max=64, help="Pixels across each element of the code.")] = 1,
    axis: Annotated[
        Literal["rows", "columns"] | None, Option(help="A shifted mask moves down the rows, or to the right.")
    ] = None,
    step: Annotated[
        int | None, Option(help="Pixels that it moves in each subframe; one element if left out.")
    ] = None,
    tile: Annotated[int, Option(min=1, max=1024, help="The side of a tiled mask's block, in elements.")] = 8,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a mask, or inspect or convert one."""
    from subframes.cli.common.parsing import parse_size
    from subframes.imaging.camera.masks import enlarged, make_mask
    from subframes.imaging.files.arrays import split_sheet
    from subframes.imaging.files.camera_file import read_checked_mask

    if existing:
        if axis or step is not None:
            raise InputError("--axis and --step are for making a shifted mask, not for one that exists")
        values = read_checked_mask(existing)
        values = split_sheet(values, subframes=subframes) if values.ndim == 2 else values
        values = enlarged(values, element)
    elif output:
        shape = (8 if subframes is None else subframes, *parse_size(size))
        drawing = {"tile": tile, "element": element, "axis": axis, "step": step, "seed": seed}
        values = make_mask(shape, kind, open_fraction=open_fraction, **drawing)  # type: ignore[arg-type]
    else:
        raise InputError("name a mask to inspect, or a file to make with -o")
    if output:
        _write(values, output, f".{image_format}", existing, overwrite)
    _describe(values, output or existing)


def _write(values: np.ndarray, output: str, suffix: str, existing: Path | None, overwrite: bool) -> None:
    from subframes.cli.common.parsing import check_outputs
    from subframes.imaging.camera.masks import normalise_mask
    from subframes.imaging.files.array_writer import save_arrays
    from subframes.imaging.files.mask_files import BITMAP_SUFFIXES, bitmap_paths, write_bitmaps

    path = Path(output)
    is_folder = output.endswith("/") or path.is_dir()
    if not is_folder and path.suffix.lower() not in (".npy", ".npz", ".mat", *BITMAP_SUFFIXES):
        raise InputError(f"{output}: name a .npy, .npz, .mat, .bmp or .png file, or a folder that ends in /")
    paths = bitmap_paths(path, len(values), suffix) if is_folder else [path]
    check_outputs(paths, [existing], overwrite)
    # Whatever loads the folder would take these for patterns too, and they are not ours to delete.
    images = (
        file for file in path.glob("*") if file.suffix.lower() in BITMAP_SUFFIXES and file.name[0] != "."
    )
    if others := sorted(set(images) - set(paths)):
        raise InputError(f"{output}: holds other images, such as {others[0].name}; choose an empty folder")
    if paths[0].suffix.lower() in BITMAP_SUFFIXES:
        write_bitmaps(paths, normalise_mask(values))
    else:
        save_arrays(path, {"mask": values})


def _describe(values: np.ndarray, name: object) -> None:
    import numpy as np

    from subframes.imaging.camera.masks import mask_digest, normalise_mask

    transmission = normalise_mask(values)
    mask_sum = transmission.sum(axis=-3)
    is_binary = bool(np.isin(transmission, (0, 1)).all())
    print(f"{name}: {'binary' if is_binary else 'grey'} mask, {values.shape}, {values.dtype}")
    print(f"  mean transmission  {transmission.mean():.1%}")
    print(f"  sum over time      {mask_sum.min():.3g} to {mask_sum.max():.3g}, mean {mask_sum.mean():.3g}")
    print(f"  never open         {np.mean(mask_sum <= 0):.2%} of pixels")
    print(f"  digest             {mask_digest(transmission)[:16]}")
