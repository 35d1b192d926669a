"""Covers the parts of an image that need solving with a few rectangles."""

from __future__ import annotations

import numpy as np

Box = tuple[slice, slice]


def dilated(flags: np.ndarray, reach: int) -> np.ndarray:
    """Sets every flag within `reach` rows and columns of one that is set."""
    for _ in range(2):
        padded = np.pad(flags, ((reach, reach), (0, 0)))
        flags = np.logical_or.reduce([padded[n : n + len(flags)] for n in range(2 * reach + 1)]).T
    return flags


def covering_boxes(flags: np.ndarray, cell: int, multiple: int) -> list[Box]:
    """Returns separate rectangles of pixels, on a grid of `multiple`, that hold every flagged cell."""
    step = max(1, multiple // cell)
    coarse = flags.reshape(len(flags) // step, step, -1, step).max(axis=(1, 3))
    boxes, unsettled = [], [(slice(0, coarse.shape[0]), slice(0, coarse.shape[1]))]
    while unsettled:
        box = unsettled.pop()
        rows, columns = (_runs(coarse[box].max(axis=1 - axis), box[axis].start) for axis in range(2))
        parts = [(row, column) for row in rows for column in columns]
        if parts == [box]:
            boxes.append(scaled(box, cell * step))
        else:
            unsettled += parts
    return boxes


def scaled(box: Box, factor: float) -> Box:
    rows, columns = (slice(int(side.start * factor), int(side.stop * factor)) for side in box)
    return rows, columns


def area(box: Box) -> int:
    return int((box[0].stop - box[0].start) * (box[1].stop - box[1].start))


def _runs(flags: np.ndarray, first: int) -> list[slice]:
    edges = first + np.flatnonzero(np.diff(flags, prepend=False, append=False))
    return [slice(*pair) for pair in edges.reshape(-1, 2).tolist()]
