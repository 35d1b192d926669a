"""Series of grey images: TIFF stacks, folders of PNG or TIFF, lossless video and headerless dumps."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.files.lazy_array import FileArray, SequentialReader, reading

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*TIFF_SUFFIXES, ".png", ".bmp", ".pgm")


def natural_order(path: Path) -> list[str | int]:
    """2 comes before 10."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", path.name.lower()))]


def tiff_arrays(path: Path) -> list[FileArray]:
    import tifffile

    file = tifffile.TiffFile(path)
    file.pages.cache = False
    page, count = file.pages.first, len(file.pages)
    stated = (file.imagej_metadata or {}).get("images") or _shaped_count(file, page.shape)
    # The library only logs that the last page points to a further one.
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if stated > count or any(file.filehandle.read(file.tiff.offsetsize)):
        raise InputError(f"{path}: is cut short after {count} images")
    dtype = np.dtype(page.dtype)
    if count == 1 and page.axes == "SYX":  # How a stack of three or four is often saved.
        return [FileArray(path, "", page.shape, dtype, "time-first", lambda n: page.asarray()[n])]
    shape = (count, page.imagelength, page.imagewidth)
    return [FileArray(path, "", shape, dtype, "time-first", lambda n: _grey(file.pages[n].asarray(), path))]


def _shaped_count(file: object, page_shape: tuple[int, ...]) -> int:
    shapes = [entry["shape"] for entry in getattr(file, "shaped_metadata", None) or ()]
    return int(sum(np.prod(shape) for shape in shapes) // np.prod(page_shape))


def image_arrays(path: Path) -> list[FileArray]:
    """One image, or a folder of them."""
    paths = [path] if path.is_file() else _images_in(path)
    first = _read_image(paths[0])

    def read(index: int) -> np.ndarray:
        image = _read_image(paths[index])
        if (image.shape, image.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{paths[index]}: is {image.shape} {image.dtype}, "
                f"but {paths[0].name} is {first.shape} {first.dtype}"
            )
        return image

    return [FileArray(path, "", (len(paths), *first.shape), first.dtype, "time-first", read)]


def _images_in(folder: Path) -> list[Path]:
    paths = [x for x in folder.iterdir() if x.suffix.lower() in IMAGE_SUFFIXES and not x.name.startswith(".")]
    if not paths:
        raise InputError(f"{folder}: is a folder without PNG or TIFF images, or recorded segments")
    paths.sort(key=natural_order)
    # A `mask.png` or `dark.tif` among numbered frames is no frame.
    is_numbered = [any(map(str.isdigit, path.stem)) for path in paths]
    if any(is_numbered) and not all(is_numbered):
        stray = paths[is_numbered.index(False)].name
        raise InputError(f"{folder}: `{stray}` is not numbered like the other images; move it elsewhere")
    return paths


def _read_image(path: Path) -> np.ndarray:
    from PIL import Image

    with reading(path):
        if path.suffix.lower() in TIFF_SUFFIXES:
            (stored,) = tiff_arrays(path)
            if stored.shape[0] > 1:
                raise InputError(f"{path}: is a stack, but a folder takes one image per file")
            return stored.first(0)
        with Image.open(path) as image:
            return _grey(np.asarray(image.convert("RGB") if image.mode in ("P", "LA") else image), path)


def _grey(image: np.ndarray, path: Path) -> np.ndarray:
    if image.ndim == 3 and np.any(image[..., :3] != image[..., :1]):
        raise InputError(f"{path}: is in colour; save the sensor's raw counts, before any demosaicking")
    return image[..., 0] if image.ndim == 3 else image


def video_arrays(path: Path) -> list[FileArray]:
    from subframes.imaging.files.video.reader import count_video_frames, read_counts, stated_video_frames

    def images() -> Iterator[np.ndarray]:
        return (_grey(image, path) for image in read_counts(path))

    first, count = next(images()), count_video_frames(path)
    if (stated := stated_video_frames(path)) > count + 1:
        raise InputError(f"{path}: is cut short after {count} of its {stated} frames")
    return [FileArray(path, "", (count, *first.shape), first.dtype, "time-first", SequentialReader(images))]


def dump_array(path: Path, pixels: PixelFormat, shape: tuple[int, ...], stride: int | None) -> FileArray:
    length = pixels.frame_bytes(shape, stride)
    with reading(path):
        count, rest = divmod(path.stat().st_size, length)
    if rest or not count:
        raise InputError(
            f"{path}: holds {count} frames of {'x'.join(map(str, shape))} {pixels.name} and {rest} bytes "
            "more; it is cut short, or its format, size or stride is another"
        )

    def read(index: int) -> np.ndarray:
        return pixels.unpack(np.fromfile(path, np.uint8, length, offset=index * length).data, shape, stride)

    return FileArray(path, "", (count, *shape), pixels.dtype, "time-first", read)
