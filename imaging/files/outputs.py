"""The names of outputs: which format a name asks for, and whether it is safe to write there."""

from __future__ import annotations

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
    images = {x for x in folder.iterdir() if x.suffix.lower() in IMAGE_SUFFIXES} if folder.exists() else set()
    if others := images.difference(own_images(folder)):
        raise InputError(f"{folder} holds other images, such as {min(others).name}; name a new folder")
    if images and not overwrite:
        raise InputError(f"{folder} already holds images; choose another name, or {hint}")


def check_is_not_an_input(output: Path, inputs: Iterable[Path | None]) -> None:
    """Refuses to replace an input under any of its names, or an image or segment in an input folder."""
    for path in filter(None, inputs):
        if not (output.exists() and path.exists()):
            continue
        is_frame = output.suffix.lower() in (*IMAGE_SUFFIXES, *DUMP_SUFFIXES, ".mcap")
        is_within = (is_frame and output.resolve().parent.samefile(path)) or (
            output.is_dir()
            and path.suffix.lower() in IMAGE_SUFFIXES
            and path.resolve().parent.samefile(output)
        )
        if is_within or output.samefile(path):
            raise InputError(f"{output} is also an input; choose another name")
