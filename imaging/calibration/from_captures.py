"""Corrects a camera's mask from ordinary captures, and says what it found."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from subframes.imaging.analysis.mask_check import UNTURNED
from subframes.imaging.calibration.alignment import align
from subframes.imaging.calibration.ordering import find_order
from subframes.imaging.camera.model import Camera


def correct(camera: Camera, captures: Sequence[np.ndarray]) -> tuple[Camera, list[str]]:
    """The captures follow each other without a gap. They may be transposed against the mask."""
    mask = camera.mask.reshape(camera.buckets, camera.subframes, *camera.size)
    light = np.mean([camera.signal_of(capture) for capture in captures], axis=0)
    alignment = align(mask, light if camera.buckets == 1 else light[0], bool(camera.bayer))
    if alignment is None:
        findings = ["Position: not checked, as the mask's sum is the same at every pixel"]
    else:
        mask, (down, right) = alignment.mask, alignment.shift
        turn = "" if alignment.orientation == UNTURNED else f"{alignment.orientation}, then "
        move = (
            f"{turn}moved by {down:g} rows and {right:g} columns"
            if turn or down or right
            else "right as it was"
        )
        findings = [f"Position: {move} (correlation {alignment.correlation:.2f})"]

    def rebuilt(mask: np.ndarray, **changes: Any) -> Camera:
        return Camera(mask if camera.buckets == 2 else mask[0], **camera.settings | changes)

    ordering = find_order(rebuilt(mask), captures)
    order, changes = ordering.subframes, {}
    if ordering.is_direction_known:
        # Which end of a sweep is the mask's first subframe is a convention, so the phase takes a reversal.
        is_late_start = ordering.alternates and order[0] > order[-1]
        order = order[::-1] if is_late_start else order
        changes = {"order": "alternate" if ordering.alternates else "forward", "phase": int(is_late_start)}
        findings.append("Drive:    order {order}, phase {phase}".format(**changes))
    else:
        findings.append("Drive:    left as it was; to find it takes three or more captures of steady motion")
    findings.append(f"Order:    {'as it was' if order == sorted(order) else ' '.join(map(str, order))}")
    return rebuilt(mask[:, order], **changes), findings
