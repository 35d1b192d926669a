"""`subframes init`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from subframes.cli.options import OverwriteOption


def init(
    path: Annotated[Path, Argument(help="The config to write, or a folder for it.")] = Path("subframes.yaml"),
    example: Annotated[
        Literal["colour", "mono", "live", "recorder", "two-bucket"], Option(help="The config to start from.")
    ] = "colour",
    overwrite: OverwriteOption = False,
) -> None:
    """Write a starter config that runs as it is, and a random mask if none lies beside it."""
    if path.is_dir() or path.suffix.lower() not in (".yaml", ".yml"):
        path /= "subframes.yaml"
    write_example(path, example, (32, 312, 320) if example == "two-bucket" else (8, 256, 256), overwrite)
    print(f"Wrote {path}. Run it with: subframes run {shlex.quote(str(path))}")


def write_example(path: Path, example: str, mask_shape: tuple[int, int, int], overwrite: bool) -> None:
    from importlib.resources import files

    from subframes.imaging.files.array_out import save_arrays
    from subframes.imaging.files.output import check_writable
    from subframes.imaging.masks import make_mask

    check_writable(path, overwrite)
    if not (mask_path := path.with_name("mask.npy")).exists():
        save_arrays(mask_path, {"mask": make_mask(mask_shape)})
    path.write_bytes(files("subframes.configs").joinpath(f"{example}.yaml").read_bytes())
