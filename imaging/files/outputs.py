"""The names of outputs: which format a name asks for, and whether it is safe to write there."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal

from subframes.errors import InputError
from subframes.imaging.files.atomic import check_creatable, check_writable
from subframes.imaging.files.sidecar import read_sidecar, sidecar_path
from subframes.imaging.files.video.settings import VIDEO_SUFFIXES

Format = Literal["npy", "tiff", "images", "hdf5", "matlab", "video"]
FORMATS: dict[str, Format] = {
    ".npy": "npy",
    **dict.fromkeys((".tif", ".tiff"), "tiff"),
    **dict.fromkeys((".h5", ".hdf5"), "hdf5"),
    ".mat": "matlab",
    **dict.fromkeys(VIDEO_SUFFIXES, "video"),
}
TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".bmp", ".pgm", ".ppm", ".pnm", ".pbm", ".jpg", ".jpeg")
DUMP_SUFFIXES = (".raw", ".bin", ".dat")


def output_format(name: str | Path, video: bool = True) -> Format:
    """Tells the format by the suffix. Text that ends in `/` names a folder of numbered images."""
    if isinstance(name, str) and name.endswith("/"):
        return "images"
    suffixes = [suffix for suffix, kind in FORMATS.items() if video or kind != "video"]
    if Path(name).suffix.lower() not in suffixes:
        raise InputError(f"{name}: should end in {', '.join(suffixes)}, or in / for a folder of images")
    return FORMATS[Path(name).suffix.lower()]


def output_path(name: str) -> Path:
    """A folder that is given as `./` or `../` needs its own name, which its sidecar's is made from."""
    return Path(name).resolve() if Path(name).name in ("", "..") else Path(name)


def image_name(number: int) -> str:
    return f"{number:08d}.tif"


def check_frame_output(path: Path, kind: Format, overwrite: bool, hint: str = "pass --overwrite") -> None:
    """Checks that frames and their sidecar can go to `path` without replacing anything unasked."""
    sidecar = sidecar_path(path)
    if kind == "images":
        _check_image_folder(path, overwrite, hint)
    else:
        check_writable(path, overwrite, hint)
    if sidecar.exists() and (sidecar.is_dir() or (sidecar.stat().st_size and not own_description(path))):
        raise InputError(f"{sidecar} is in the way of the output's sidecar; move it, or choose another name")
    check_writable(sidecar, overwrite, hint)


def own_images(folder: Path) -> list[Path]:
    """Lists the images that an earlier export wrote into this folder, by what its sidecar says."""
    names = islice(map(image_name, count()), own_description(folder).get("images", 0))
    return [folder / name for name in names]


def own_description(output: Path) -> dict[str, Any]:
    """Returns the first line of the sidecar beside an output, or nothing if it has no sound one."""
    try:
        return read_sidecar(sidecar_path(output), most_lines=1)[0]
    except (ValueError, OSError):
        return {}


def _check_image_folder(folder: Path, overwrite: bool, hint: str) -> None:
    check_creatable(folder)
    check_creatable(folder.parent)
    images = {x for x in folder.iterdir() if _is_image(x)} if folder.exists() else set()
    if others := images.difference(own_images(folder)):
        raise InputError(f"{folder} holds other images, such as {min(others).name}; name a new folder")
    if images and not overwrite:
        raise InputError(f"{folder} already holds images; choose another name, or {hint}")


def check_is_not_an_input(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses to replace an input under any of its names, or to mix with the files of an input folder."""
    for path in (x for x in inputs if x and x.exists()):
        if output.exists() and (output.samefile(path) or (_is_in(path, output) and _is_image(path))):
            raise InputError(f"{output} is also an input; choose another name")
        if _is_in(output, path) and _is_read_with_folder(output, path):
            raise InputError(f"{output} would lie among the input's files; choose another folder")


def _is_read_with_folder(file: Path, folder: Path) -> bool:
    """A folder is read for its recorded segments, else for its images, else for its commonest files."""
    names = list(folder.iterdir()) if folder.is_dir() else []
    if any(x.suffix.lower() == ".mcap" for x in names):
        return False
    if any(map(_is_image, names)):
        return _is_image(file)
    suffixes = [x.suffix.lower() for x in names if x.suffix != ".jsonl"]
    return bool(suffixes) and (_is_image(file) or file.suffix.lower() == statistics.mode(suffixes))


def _is_in(path: Path, folder: Path) -> bool:
    return path.resolve().parent == folder.resolve()


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES
