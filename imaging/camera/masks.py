"""Making, scaling and describing coding masks. A mask is `(T, H, W)` and time first."""

from __future__ import annotations

import hashlib
import math
from typing import Any, Literal, get_args

import numpy as np

from subframes.errors import InputError
from subframes.imaging.models import learned_mask

MaskKind = Literal["independent", "shifted", "tiled", "one-hot", "learned"]

MAX_SUBFRAMES = 64
MAX_PATTERNS = 1024
"""The most patterns in a mask file, which may be longer than one exposure."""
MAX_MASK_VALUES = 2**30  # A 4K sensor at T = 64 has half as many.


def check_mask_shape(shape: tuple[int, ...], most: int = MAX_SUBFRAMES) -> None:
    subframes, height, width = shape[-3:]
    if not 2 <= subframes <= most:
        raise InputError(
            f"a mask has 2 to {most} subframes, but shape {shape} gives {subframes}; "
            "arrays are time first, as (T, H, W)"
        )
    if min(height, width) < 2 or subframes * height * width > MAX_MASK_VALUES:
        raise InputError(f"a mask is at least 2x2 and has at most 2^30 values, but its shape is {shape}")


def make_mask(
    shape: tuple[int, int, int],
    kind: MaskKind = "independent",
    *,
    open_fraction: float = 0.5,
    tile: int = 8,
    element: int = 1,
    axis: Literal["rows", "columns"] | None = None,
    step: int | None = None,
    seed: int | np.random.Generator = 0,
) -> np.ndarray:
    """A binary `(T, H, W)` mask as uint8, whose elements are `element` pixels across.

    `independent` draws every value. `shifted` moves one pattern by `step` pixels in each subframe, by default
    one element down the rows, as a translated coded aperture does. `tiled` repeats a block of `tile` x `tile`
    elements. `one-hot` opens each element for one subframe. `learned` is not random: it is the mask that the
    `fast-learned` network was trained with.
    """
    check_mask_shape(shape, MAX_PATTERNS)
    if not 0 < open_fraction < 1:
        raise InputError(f"the open fraction must lie between 0 and 1, not {open_fraction}")
    if min(element, tile) < 1:
        raise InputError(f"`element` and `tile` must be 1 or more, not {element} and {tile}")
    if kind != "shifted" and (axis or step is not None):
        raise InputError(f"only a shifted mask has an axis and a step, but this one is {kind}")
    subframes, height, width = shape[0], -(-shape[1] // element), -(-shape[2] // element)
    rng = np.random.default_rng(seed)
    if kind == "shifted":
        return _shifted(shape, open_fraction, element, axis or "rows", element if step is None else step, rng)
    if kind == "independent":
        mask = rng.random((subframes, height, width), dtype=np.float32) < open_fraction
    elif kind == "tiled":
        # Each pixel opens equally often: a blind pixel would repeat as a grid over the whole frame.
        openings = np.arange(subframes) < np.clip(round(open_fraction * subframes), 1, subframes - 1)
        block = rng.permuted(np.broadcast_to(openings[:, None, None], (subframes, tile, tile)), axis=0)
        mask = block[:, np.arange(height)[:, None] % tile, np.arange(width) % tile]
    elif kind == "one-hot":
        mask = _turns(subframes, height, width) == rng.permutation(subframes)[:, None, None]
    elif kind == "learned":
        if len(mask := learned_mask(height, width)) != subframes:
            raise InputError(f"the learned mask has {len(mask)} subframes; `train --learn-mask` makes others")
    else:
        raise InputError(f"unknown mask kind {kind!r}; use {', '.join(get_args(MaskKind))}")
    return np.ascontiguousarray(enlarged(mask, element)[:, : shape[1], : shape[2]], dtype=np.uint8)


def enlarged(mask: np.ndarray, element: int) -> np.ndarray:
    """The mask with each value repeated over `element` x `element` pixels."""
    if mask.size * element**2 > 2 * MAX_MASK_VALUES:
        raise InputError(f"with elements of {element} pixels, the mask would have over 2^30 values")
    return mask if element == 1 else mask.repeat(element, -2).repeat(element, -1)


def _shifted(
    shape: tuple[int, int, int],
    open_fraction: float,
    element: int,
    axis: str,
    step: int,
    rng: np.random.Generator,
) -> np.ndarray:
    if axis not in ("rows", "columns"):
        raise InputError(f"the axis is rows or columns, not {axis!r}")
    subframes, along, across = shape if axis == "rows" else (shape[0], shape[2], shape[1])
    if not 0 < abs(step) <= along:
        raise InputError(f"the step must be 1 to {along} pixels, in either direction, not {step}")
    elements = -(-(along + (subframes - 1) * abs(step)) // element), -(-across // element)
    pattern = enlarged(rng.random(elements, dtype=np.float32) < open_fraction, element)
    starts = (abs(step) * np.arange(subframes))[:: -1 if step > 0 else 1]
    mask = np.stack([pattern[start : start + along, :across] for start in starts])
    return np.ascontiguousarray(mask if axis == "rows" else mask.swapaxes(1, 2), dtype=np.uint8)


def _turns(subframes: int, height: int, width: int) -> np.ndarray:
    """`(H, W)`: a number below T for each element. Those with the same number lie on an even lattice."""
    rows, columns = np.ogrid[:height, :width]
    if (side := math.isqrt(subframes)) ** 2 == subframes:
        return rows % side * side + columns % side

    def spacing(slant: int) -> float:
        return min(
            math.hypot(n, min(n * slant % subframes, -n * slant % subframes)) for n in range(1, subframes)
        )

    return (columns + max(range(1, subframes), key=spacing) * rows) % subframes


def real_array(values: Any, name: str) -> np.ndarray:
    """`values` as an array of real numbers that is not empty. `name` is for the message."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} is one array, but its parts differ in size") from error
    if array.dtype.kind not in "buif" or not array.size:
        raise InputError(f"{name} holds real numbers, not {array.dtype} of shape {array.shape}")
    return array


def normalise_mask(mask: np.ndarray) -> np.ndarray:
    """Transmission as float32: a mask within [0, 1] as it is, any other over its 99th percentile."""
    mask = real_array(mask, "a mask")
    if mask.ndim not in (3, 4):
        raise InputError(
            f"a mask is (T, H, W), or (2, T, H, W) for two buckets, but its shape is {mask.shape}"
        )
    check_mask_shape(mask.shape, MAX_PATTERNS)
    mask = np.array(mask, dtype=np.float32, order="C")
    lowest, highest = float(mask.min()), float(mask.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError("the mask holds NaN or infinite values")
    if highest <= 0:
        raise InputError("the mask never opens: it has no value above 0")
    if lowest < 0 or highest > 1:
        level = np.percentile(mask, 99)
        if abs(level - 1) > 1e-5:  # So that a stored one comes back bit for bit.
            mask /= np.float32(level if level > 0 else highest)
    return mask


def patterns_in_use(mask: np.ndarray, subframes: int | None, buckets: int, is_cycle: bool) -> np.ndarray:
    """The patterns of a normalised mask that exposures take, with a leading axis for two buckets."""
    count = mask.shape[-3]
    if mask.ndim == 4 and (len(mask) != 2 or buckets != 2):
        raise InputError(f"a mask of shape {mask.shape} must be (2, T, H, W), with `buckets: 2`")
    if is_cycle and not subframes:
        raise InputError("`order: cycle` needs `subframes` (-T), the number of patterns in one exposure")
    if subframes and subframes > count:
        raise InputError(f"`subframes` is {subframes}, but the mask has only {count} patterns")
    if is_cycle and subframes and count % subframes:
        raise InputError(f"the mask's {count} patterns are no whole number of exposures of {subframes}")
    if subframes and subframes < count and not is_cycle:
        mask = mask[..., :subframes, :, :].copy()
    return np.stack([mask, np.maximum(1 - mask, 0)]) if mask.ndim == 3 and buckets == 2 else mask


def mask_blur(mask: np.ndarray) -> float:
    """How alike the codes of neighbouring pixels are: 0 if independent, and towards 1 seen through a lens."""
    height, width = mask.shape[-2:]
    middle = mask[
        ..., max(0, height // 2 - 128) : height // 2 + 128, max(0, width // 2 - 128) : width // 2 + 128
    ]
    code = middle - middle.mean(axis=-3, keepdims=True)
    alike = np.sum(code[..., 1:, :] * code[..., :-1, :]) + np.sum(code[..., 1:] * code[..., :-1])
    return max(0.0, float(alike / (2 * np.sum(code * code) + 1e-9)))


def mask_digest(mask: np.ndarray) -> str:
    """Names a normalised mask by its content, whatever file or type it came from."""
    values = np.ascontiguousarray(mask, dtype="<f4")
    digest = hashlib.sha256(repr(values.shape[-3:]).encode())
    digest.update(values.data)
    return digest.hexdigest()
