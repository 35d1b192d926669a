"""Cuts large frames into equal, overlapping tiles, which bounds the network's memory."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

MOST_SIDE = 576
# The network looks further than this, but what it sees there no longer shows.
_MARGIN = 24


class Span(NamedTuple):
    """A tile along one axis. It covers `start` to `stop`, and supplies the frames from `first` to `end`."""

    start: int
    stop: int
    first: int
    end: int


def spans(length: int, multiple: int, most_side: int | None) -> list[Span]:
    """Covers `length`, padded to `multiple`. Tiles start on multiples, and so see the whole frame's grid."""
    padded = length + -length % multiple
    count = max(1, -(-(padded - 2 * _MARGIN) // (most_side - 2 * _MARGIN))) if most_side else 1
    side = -(-(padded + 2 * _MARGIN * (count - 1)) // (count * multiple)) * multiple
    starts = [round(n * (padded - side) / max(count - 1, 1) / multiple) * multiple for n in range(count)]
    # Even cuts keep a Bayer cell in one tile.
    cuts = [0, *((before + side + after) // 4 * 2 for before, after in pairwise(starts)), length]
    return [Span(start, start + side, *own) for start, own in zip(starts, pairwise(cuts), strict=True)]
