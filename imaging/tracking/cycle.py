"""Finds which of a camera's several masks a measurement was taken through."""

from __future__ import annotations

import numpy as np

from subframes.imaging.tracking.fit import SIGNIFICANT, Fit, paired_advantage
from subframes.imaging.tracking.sample import CELL_FREEDOM, detail, dot, patterns_of


def best_mask(fit: Fit, masks: int) -> tuple[Fit, bool]:
    """The fit of the mask that explains the sample best, and whether it is clearly the best.

    The given fit's own mask stays unless another is clearly better.
    """
    fits = [fit if index == fit.index else fit.at(index=index) for index in range(masks)]
    misfits = [x.misfit + _misfit_in_motion(x) if fit.sampler.is_even else x.misfit for x in fits]
    is_usable = np.all([x.is_usable for x in fits], axis=0)
    best, second = np.argsort([x[is_usable].sum() for x in misfits], kind="stable")[:2]
    if paired_advantage(misfits[best], misfits[fit.index], is_usable) > SIGNIFICANT:
        return fits[best], True
    return fit, paired_advantage(misfits[fit.index], misfits[second], is_usable) > SIGNIFICANT


def _misfit_in_motion(fit: Fit) -> np.ndarray:
    """Masks that open every pixel equally often differ only in when, which shows where the light changes."""
    patterns = fit.sampler.mask_cells(
        patterns_of(fit.sampler.camera, fit.index), fit.sample.corners, fit.pose
    )
    time = np.linspace(-1, 1, patterns.shape[1], dtype=np.float32)
    ramp = detail(np.tensordot(patterns, time, (1, 0)))
    unexplained = fit.seen_energy - np.square(dot(fit.seen, ramp)) / (dot(ramp, ramp) + 1e-6)
    return np.log(unexplained.clip(0) / CELL_FREEDOM + fit.least_variance)
