"""Series of images: a video, headerless frames, or a folder of files that continue each other."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.files.lazy_array import FileArray, SequentialReader, reading
from subframes.imaging.files.outputs import own_description

_MOST_BLANK_IMAGES = 32


def natural_order(path: Path) -> list[str | int]:
    """Gives a sort key by which 2 comes before 10, and `a.ome.tif` before `a_1.ome.tif`."""
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", _stem(path)))]


def _stem(path: Path) -> str:
    return path.stem.lower().removesuffix(".ome")


def visible_files(folder: Path) -> list[Path]:
    return sorted((x for x in folder.iterdir() if x.name[0] != "." and not x.is_dir()), key=natural_order)


def joined(folder: Path, paths: Sequence[Path], open_file: Callable[[Path], FileArray]) -> FileArray:
    """Joins files of one image each, or the stacks that a long capture was split into."""

    @lru_cache(maxsize=1)
    def opened(number: int) -> FileArray:
        with reading(paths[number]):
            return open_file(paths[number])

    first = opened(0)
    _check_one_series(folder, paths, are_stacks=first.shape[0] > 1)
    # Opening each of a million images only to count them would take minutes.
    lengths = [opened(n).shape[0] if first.shape[0] > 1 else 1 for n in range(len(paths))]
    starts = [0, *accumulate(lengths)]

    def read(index: int) -> np.ndarray:
        number = bisect_right(starts, index) - 1
        stored = opened(number)
        if (stored.shape, stored.dtype) != ((lengths[number], *first.shape[1:]), first.dtype):
            raise InputError(
                f"{paths[number]}: is {stored.shape} {stored.dtype}, "
                f"but {paths[0].name} is {first.shape} {first.dtype}"
            )
        return stored.stack("time-first")[index - starts[number]]

    numbers = _numbers(paths) if first.shape[0] == 1 else None
    shape = (starts[-1], *first.shape[1:])
    return replace(first, path=folder, shape=shape, first=read, last=None, numbers=numbers)


def _check_one_series(folder: Path, paths: Sequence[Path], are_stacks: bool) -> None:
    """A `mask.png` or `dark_1.tif` among numbered frames is no frame."""
    stems = list(map(_stem, paths))
    if twice := [stem for stem, count in Counter(stems).items() if count > 1]:
        raise InputError(f"{folder}: holds `{twice[0]}` in several formats; keep one of them there")
    if not any(character.isdigit() for stem in stems for character in stem):
        return
    # The first part of a split capture often has no number.
    skipped = are_stacks and len(stems) > 1 and stems[1].startswith(stems[0])
    prefixes = [re.split(r"(?<=[0-9])", re.sub(r"[0-9]", "0", stem))[0] for stem in stems[skipped:]]
    usual = Counter(x for x in prefixes if x.endswith("0")).most_common(1)[0][0]
    for path, prefix in zip(paths[skipped:], prefixes, strict=True):
        if prefix != usual:
            raise InputError(
                f"{folder}: `{path.name}` is not numbered like the other files; move it elsewhere"
            )


def _numbers(paths: Sequence[Path]) -> list[int] | None:
    """Names that differ only in a counter, which mostly steps by 1, tell which frames were lost."""
    columns = [column for column in zip(*map(natural_order, paths), strict=False) if len(set(column)) > 1]
    if len(columns) != 1 or not isinstance(columns[0][0], int):
        return None
    numbers = [int(number) - columns[0][0] for number in columns[0]]
    steps = np.diff(numbers)
    return numbers if steps.min() == 1 == np.median(steps) and steps.max() > 1 else None


def grey_if_possible(stored: FileArray) -> FileArray:
    """Takes RGB with three equal channels for grey, by the first image that is not blank."""
    if len(stored.shape) != 4 or stored.shape[3] != 3:
        return stored

    def is_grey(image: np.ndarray) -> bool:
        return np.array_equal(image[..., 1:], image[..., :2], equal_nan=image.dtype.kind == "f")

    images = map(stored.first, range(min(stored.shape[0], _MOST_BLANK_IMAGES)))
    if not is_grey(next((image for image in images if image.max() > image.min()), np.zeros(3))):
        return stored

    def read(index: int) -> np.ndarray:
        if not is_grey(image := stored.first(index)):
            raise InputError(f"{stored.path}: image {index} is in colour, but the first ones are grey")
        return image[..., 0]

    return replace(stored, shape=stored.shape[:3], first=read)


def video_arrays(path: Path) -> list[FileArray]:
    """Opens a lossless video as the values that it stores, and any other as 8-bit RGB or grey."""
    from subframes.imaging.files.video import reader

    is_exact, is_own_grey = reader.keeps_counts(path), len(own_description(path).get("frame_shape", ())) == 2
    images = (
        partial(reader.read_counts, path) if is_exact else partial(reader.read_video, path, not is_own_grey)
    )
    first, count = next(images()), reader.count_video_frames(path)
    if (stated := reader.stated_video_frames(path)) > count + 1:
        raise InputError(f"{path}: is cut short after {count} of its {stated} frames")
    shape, read = (count, *first.shape), SequentialReader(images)
    return [FileArray(path, "", shape, first.dtype, "time-first", read, is_lossy=not is_exact)]


def dump_array(path: Path, pixels: PixelFormat, shape: tuple[int, ...], stride: int | None) -> FileArray:
    """Opens headerless frames in one file, or in those files of a folder that have its commonest suffix."""
    length = pixels.frame_bytes(shape, stride)
    with reading(path):
        if path.is_dir():
            # A text file of settings may lie beside each frame.
            files = [x for x in visible_files(path) if x.suffix.lower() not in (".txt", ".json", ".xml")]
            if not files:
                raise InputError(f"{path}: is a folder without frames")
            usual = Counter(x.suffix.lower() for x in files).most_common(1)[0][0]
            open_file = partial(dump_array, pixels=pixels, shape=shape, stride=stride)
            return joined(path, [x for x in files if x.suffix.lower() == usual], open_file)
        count, rest = divmod(path.stat().st_size, length)
        if rest or not count:
            raise InputError(
                f"{path}: holds {count} frames of {'x'.join(map(str, shape))} {pixels.name} and {rest} bytes "
                "more; it is cut short, or its format, size or stride is another"
            )

    def read(index: int) -> np.ndarray:
        return pixels.unpack(np.fromfile(path, np.uint8, length, offset=index * length).data, shape, stride)

    return FileArray(path, "", (count, *shape), pixels.dtype, "time-first", read)
