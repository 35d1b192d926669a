"""`subframes init`."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from subframes.cli.common.options import OverwriteOption
from subframes.errors import InputError


def init(
    path: Annotated[Path, Argument(help="The config to write, or a folder for it.")] = Path("subframes.yaml"),
    example: Annotated[
        Literal["colour", "mono", "live", "recorder", "two-bucket"], Option(help="The config to start from.")
    ] = "colour",
    key: Annotated[
        str | None,
        Option(metavar="HOST", help="Instead, make this host's secret key, and print its public one."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a starter config that runs as it is, and a random mask if none lies beside it."""
    if path.is_dir() or path.suffix.lower() not in (".yaml", ".yml"):
        path /= "subframes.yaml"
    if key is not None:
        _make_key(path.parent, key, overwrite)
        return
    write_example(path, example, (32, 312, 320) if example == "two-bucket" else (8, 256, 256), overwrite)
    print(f"Wrote {path}. Run it with: subframes run {shlex.quote(str(path))}")


def _make_key(folder: Path, host: str, overwrite: bool) -> None:
    from subframes.imaging.files.atomic import atomic_write
    from subframes.pipeline.graph.hosts import HOST_NAME, HOST_NAME_RULE, key_file_in
    from subframes.pipeline.remote.keys import public_key_of, write_secret_key

    if not HOST_NAME.fullmatch(host):
        raise InputError(f"--key {host}: {HOST_NAME_RULE}")
    path = key_file_in(folder, host)
    if is_new := overwrite or not path.exists():
        with atomic_write(path) as partial:
            write_secret_key(partial)
    public = public_key_of(path)
    print(
        f"{'Wrote' if is_new else 'Kept'} {path}, which stays on this host. Under `hosts:`, give {host} this:"
    )
    print(f"key: {public}")


def write_example(path: Path, example: str, mask_shape: tuple[int, int, int], overwrite: bool) -> None:
    from importlib.resources import files

    from subframes.imaging.camera.masks import make_mask
    from subframes.imaging.files.array_writer import save_arrays
    from subframes.imaging.files.atomic import check_writable

    check_writable(path, overwrite)
    if not (mask_path := path.with_name("mask.npy")).exists():
        save_arrays(mask_path, {"mask": make_mask(mask_shape)})
    path.write_bytes(files("subframes.configs").joinpath(f"{example}.yaml").read_bytes())
