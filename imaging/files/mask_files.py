"""Writes masks in the forms that modulators load, and a learned mask beside its artifact."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from subframes.errors import InputError
from subframes.imaging.files.array_writer import save_arrays
from subframes.imaging.files.atomic import atomic_write

BITMAP_SUFFIXES = (".bmp", ".png")


def bitmap_paths(folder: Path, count: int, suffix: str) -> list[Path]:
    """A file for each pattern, numbered from 0, with names that sort in order."""
    return [folder / f"{index:0{max(2, len(str(count - 1)))}}{suffix}" for index in range(count)]


def write_bitmaps(paths: Sequence[Path], mask: np.ndarray) -> None:
    """A binary `(T, H, W)` mask as 1-bit images, white where it is open. One file takes all, top down."""
    if mask.ndim != 3 or not np.isin(mask, (0, 1)).all():
        raise InputError("a 1-bit image holds only a binary mask of one bucket; write this one as .npy")
    for path, image in zip(paths, mask.astype(bool).reshape(len(paths), -1, mask.shape[2]), strict=True):
        with atomic_write(path) as partial:
            Image.fromarray(image).save(partial, path.suffix[1:])


def mask_paths(artifact: Path, subframes: int) -> list[Path]:
    """The `.npy`, the `.mat`, and a PNG for each subframe."""
    pictures = bitmap_paths(artifact.with_suffix(".mask"), subframes, ".png")
    return [artifact.with_suffix(".mask.npy"), artifact.with_suffix(".mask.mat"), *pictures]


def write_mask(artifact: Path, mask: np.ndarray) -> None:
    """Writes a learned `(T, H, W)` mask to each of `mask_paths`."""
    npy, mat, *pictures = mask_paths(artifact, len(mask))
    for path in (npy, mat):
        save_arrays(path, {"mask": mask})
    write_bitmaps(pictures, mask)
