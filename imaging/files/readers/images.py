"""Reads PNG, BMP, Netpbm, JPEG and TIFF, with all of their bits."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from subframes.errors import InputError
from subframes.imaging.files.lazy_array import FileArray

if TYPE_CHECKING:
    import tifffile

_PNG_OF_16_BITS = re.compile(rb"\x89PNG.{20}\x10", re.DOTALL)
_NETPBM_SPACE = rb"(?:\s|#[^\r\n]*[\r\n])+"
_NETPBM_HEADER = re.compile(rb"\s*P([2356])" + (_NETPBM_SPACE + rb"(\d+)") * 3 + rb"\s")
_JPEG_COMPRESSIONS = (6, 7)


def picture_arrays(path: Path) -> list[FileArray]:
    """Reads a file that is no TIFF at once, as `(N, H, W)` or `(N, H, W, 3)`. N is nearly always 1."""
    data = path.read_bytes()
    if _NETPBM_HEADER.match(data):  # Pillow would stretch the values from their stated maximum.
        images = _netpbm_images(data)
    elif _PNG_OF_16_BITS.match(data):  # Pillow would drop the low byte of all but plain grey.
        from imagecodecs import png_decode

        images = [png_decode(data)]
    else:
        images = _pillow_images(path)
    stack = np.stack([_without_alpha(image) for image in images])
    is_jpeg = data.startswith(b"\xff\xd8")
    return [FileArray(path, "", stack.shape, stack.dtype, "time-first", stack.__getitem__, is_lossy=is_jpeg)]


def _netpbm_images(data: bytes) -> list[np.ndarray]:
    images, start = [], 0
    while header := _NETPBM_HEADER.match(data, start):
        kind, width, height, top = map(int, header.groups())
        shape, word = (height, width, 3)[: 3 if kind in (3, 6) else 2], np.dtype(">u2" if top > 255 else "u1")
        if kind in (2, 3):
            return [np.array(re.sub(rb"#[^\r\n]*", b"", data[header.end() :]).split(), word).reshape(shape)]
        # Programs on Windows end the header with two bytes, where the format has one.
        size, start = math.prod(shape) * word.itemsize, header.end()
        start += data[start - 1 : start + 1] == b"\r\n" and len(data) > start + size
        images.append(np.frombuffer(data, word, math.prod(shape), start).reshape(shape))
        if images[-1].max() > top:
            raise ValueError(f"it has values above its stated maximum, {top}; its bytes may be swapped")
        start += size
    return images


def _pillow_images(path: Path) -> list[np.ndarray]:
    from PIL import Image, ImageSequence

    with Image.open(path) as file:
        return [
            counts_of_palette(np.asarray(image), np.reshape(image.getpalette() or (), (-1, 3)).astype("u1"))
            if image.mode == "P"
            else np.asarray(image.convert("RGB") if image.mode == "CMYK" else image)
            for image in ImageSequence.Iterator(file)
        ]


def counts_of_palette(indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """A grey palette holds the values. A coloured one is a false-colour table, so the indices are they."""
    return palette[indices, 0] if np.all(palette == palette[:, :1]) else indices


def _without_alpha(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else image[..., :3] if image.shape[2] > 2 else image[..., 0]


def tiff_arrays(path: Path) -> list[FileArray]:
    """Opens a stack of grey images, RGB images or pairs of buckets. It is read page by page."""
    import tifffile

    file = tifffile.TiffFile(path)
    file.pages.cache = False
    page, imagej = file.pages.first, file.imagej_metadata or {}
    shapes = [entry["shape"] for entry in file.shaped_metadata or ()]
    # Each part of a split OME capture may state the length of the whole.
    stated = 0 if file.is_ome else imagej.get("images") or sum(map(math.prod, shapes)) // page.size
    pages = _tiff_pages(path, file, stated)
    if page.axes == "SYX" and pages.shape[0] == 1:  # This is how a stack of three or four is often saved.
        return [replace(pages, shape=page.shape, first=lambda index: pages.first(0)[index])]
    channels = imagej.get("channels") or (shapes[0][1] if len(shapes) == 1 and len(shapes[0]) == 4 else 1)
    is_grouped = page.axes == "YX" and channels in (2, 3) and pages.shape[0] > channels
    step = channels if is_grouped else 1
    # The product's own stacks state the value of one step.
    scale = imagej.get("scale", 1) if "negative_values" in imagej else _own_scale(page.description)

    def read(index: int) -> np.ndarray:
        if is_grouped:
            image = np.stack([pages.first(step * index + n) for n in range(step)], 0 if step == 2 else -1)
        else:
            image = _without_alpha(
                np.moveaxis(pages.first(index), 0, -1) if page.axes == "SYX" else pages.first(index)
            )
        if image.dtype == bool and page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            return ~image
        return image if scale == 1 else image * np.float32(scale)

    first, is_lossy = read(0), page.compression in _JPEG_COMPRESSIONS
    shape = (pages.shape[0] // step, *first.shape)
    return [FileArray(path, "", shape, first.dtype, "time-first", read, is_lossy=is_lossy)]


def _own_scale(description: str) -> float:
    found = re.fullmatch(r'\{"time": .*"scale": ([-+.e0-9]+)\}', description)
    return float(found[1]) if found else 1


def _tiff_pages(path: Path, file: tifffile.TiffFile, stated: int) -> FileArray:
    page, count, handle = file.pages.first, len(file.pages), file.filehandle
    dtype, start = np.dtype(page.dtype).newbyteorder(file.byteorder), page.dataoffsets[0]
    # The library only logs that the last page points to a further one.
    handle.seek(file.pages.next_page_offset or 0)
    is_cut = any(handle.read(file.tiff.offsetsize))
    # Over 4 GB, ImageJ writes one page and lets all other images follow its pixels.
    is_headless = count == 1 < stated and page.is_memmappable and not is_cut
    if is_headless:
        count = min(stated, (handle.size - start) // page.nbytes)
    if is_cut or stated > count:
        raise InputError(f"{path}: is cut short after {count} images")

    def read(index: int) -> np.ndarray:
        if is_headless:
            return np.fromfile(path, dtype, page.size, offset=start + index * page.nbytes).reshape(page.shape)
        if (image := file.pages[index].asarray()).shape != page.shape or image.dtype != page.dtype:
            raise InputError(f"{path}: image {index} is {image.shape} {image.dtype}, unlike the first")
        return image

    return FileArray(path, "", (count, *page.shape), dtype, "time-first", read)
