"""`subframes mask`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from subframes.cli.common.options import OverwriteOption, SeedOption
from subframes.errors import InputError


def mask(
    existing: Annotated[Path | None, Argument(metavar="[MASK]", help="A mask to inspect or convert.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A .npy, .npz or .mat to write.")] = None,
    subframes: Annotated[int, Option("--subframes", "-T", help="Subframes per exposure.")] = 8,
    size: Annotated[str, Option(help="HEIGHTxWIDTH.")] = "256x256",
    kind: Annotated[
        Literal["independent", "shifted", "tiled", "learned"], Option(help="How it is drawn.")
    ] = "independent",
    open_fraction: Annotated[float, Option("--open", help="The share of values that are open.")] = 0.5,
    tile: Annotated[int, Option(min=1, max=1024, help="The side of a tiled mask's block.")] = 8,
    seed: SeedOption = 0,
    overwrite: OverwriteOption = False,
) -> None:
    """Make a mask, or inspect one."""
    import numpy as np

    from subframes.cli.common.parsing import check_is_not_an_input, parse_size
    from subframes.imaging.camera.masks import make_mask, mask_digest, normalise_mask
    from subframes.imaging.files.array_writer import save_arrays
    from subframes.imaging.files.atomic import check_writable
    from subframes.imaging.files.camera_file import read_checked_mask

    if existing:
        values = read_checked_mask(existing)
    elif output:
        values = make_mask(
            (subframes, *parse_size(size)), kind, open_fraction=open_fraction, tile=tile, seed=seed
        )
    else:
        raise InputError("name a mask to inspect, or a file to make with -o")
    if output:
        check_is_not_an_input(output, existing)
        check_writable(output, overwrite)
        save_arrays(output, {"mask": values})
    transmission = normalise_mask(values)
    mask_sum = transmission.sum(axis=-3)
    is_binary = bool(np.isin(transmission, (0, 1)).all())
    print(f"{output or existing}: {'binary' if is_binary else 'grey'} mask, {values.shape}, {values.dtype}")
    print(f"  mean transmission  {transmission.mean():.1%}")
    print(f"  sum over time      {mask_sum.min():.3g} to {mask_sum.max():.3g}, mean {mask_sum.mean():.3g}")
    print(f"  never open         {np.mean(mask_sum <= 0):.2%} of pixels")
    print(f"  digest             {mask_digest(transmission)[:16]}")
