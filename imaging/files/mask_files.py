"""Writes a learned mask beside its artifact, in the forms that hardware takes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

from subframes.imaging.files.array_writer import save_arrays
from subframes.imaging.files.atomic import atomic_write


def mask_paths(artifact: Path, subframes: int) -> list[Path]:
    """The `.npy`, the `.mat`, and a PNG for each subframe."""
    folder = artifact.with_suffix(".mask")
    pictures = [folder / f"{index:02}.png" for index in range(subframes)]
    return [artifact.with_suffix(".mask.npy"), artifact.with_suffix(".mask.mat"), *pictures]


def write_mask(artifact: Path, mask: np.ndarray) -> None:
    npy, mat, *pictures = mask_paths(artifact, len(mask))
    for path in (npy, mat):
        save_arrays(path, {"mask": mask})
    for path, pattern in zip(pictures, mask, strict=True):
        with atomic_write(path) as partial:
            Image.fromarray(pattern.astype(bool)).save(partial)
