"""Gives each measurement of a stream its camera state. docs/tracking.md describes the method.

Every measurement gets a glance, at a few blocks. A full check follows when that sees a change, and otherwise
at intervals. The state changes only on clear evidence, so a steady rig keeps its calibration.
"""

from __future__ import annotations

import numpy as np

from subframes.imaging.camera.model import Camera
from subframes.imaging.tracking import drift, faults, levels
from subframes.imaging.tracking.cycle import best_mask
from subframes.imaging.tracking.fit import SIGNIFICANT, Fit, Levels
from subframes.imaging.tracking.glance import Glance
from subframes.imaging.tracking.phase.finder import PhaseFinder
from subframes.imaging.tracking.sample import Sampler, mask_index
from subframes.imaging.tracking.state import CameraState, Pose, Verdict

_CHECK_INTERVAL, _CALM_INTERVAL = 4, 16
# A mask that moves tends to go on moving. So after a change every measurement is checked for a while, and the
# longer interval holds only after so many further checks.
_ALERT_CHECKS, _CHECKS_UNTIL_CALM = 8, 24
_LONGEST_WAIT = 16
_LEAST_BLOCKS = 12
_SHORT_CYCLE = 4
# Below this contrast, the mask may have jumped further than small steps can follow.
_GOOD_CONTRAST = 0.8

_TOO_SMALL = "the frame is too small to tell"
_TOO_EVEN = "this mask is too even, or repeats too small a tile, to leave a trace"
_TOO_DARK = "its pattern does not show, but the picture is too dark, too plain or too saturated to tell"


class _BackOff:
    """Spaces out the attempts at something costly while they come to nothing."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._wait, self._left = 0, 0

    def is_due(self) -> bool:
        self._left -= 1
        if self._left >= 0:
            return False
        self._left, self._wait = self._wait, min(2 * self._wait + 1, _LONGEST_WAIT)
        return True


class Tracker:
    """Follows one camera through its measurements, which it takes in the order of their capture.

    Without `follow`, the state stays as calibrated, and a mask that has moved is a fault. Without `check`,
    nothing is a fault.
    """

    def __init__(self, camera: Camera, follow: bool = True, check: bool = True) -> None:
        self._camera, self._follows, self._checks = camera, follow, check
        self._sampler = Sampler(camera) if follow or check else None
        self._mask_count = (
            2 if camera.return_mask is not None else camera.patterns.shape[-3] // camera.subframes
        )
        white = np.inf if camera.white is None else camera.white
        self._stated = Levels(*(np.full(camera.buckets, x, float) for x in (camera.black, white)))
        self._levels, self._pose, self._phase = self._stated, Pose(), camera.phase
        self._verdict: Verdict = "unknown"
        self._cause: str | None = None
        is_swept = self._sampler and follow and camera.order == "alternate" and camera.subframes > 1
        self._phase_finder = PhaseFinder(self._sampler) if self._sampler and is_swept else None
        self._masks_differ = False
        self._glance: Glance | None = None
        self._last_count: int | None = None
        self._until_check, self._quiet_checks = 0, _CHECKS_UNTIL_CALM - 4
        self._refining, self._searching, self._weighing = _BackOff(), _BackOff(), _BackOff()
        self._usual_suspicion = 0.0
        self._has_fitted = self._uses_whole_mask = False
        self._lit: faults.LitSubframes | None = None
        self._short_exposure: str | None = None
        self.match: float | None = None
        """How the texture of the latest measurement that was checked correlates with the mask's."""

    def warm_up(self) -> None:
        """Does the one-off work that a later measurement might need."""
        if self._phase_finder and self._sampler and not _is_too_small(self._sampler):
            self._phase_finder.solver.warm_up()

    def resume(self, state: CameraState, count: int) -> None:
        """Goes on from the state that measurement number `count` had."""
        if self._follows:
            self._pose, self._phase = state.pose, state.position - count
            found = zip((state.black, state.white), self._stated, strict=True)
            self._levels = Levels(*(stated if x is None else np.array(x, float) for x, stated in found))
        self._last_count = None

    def update(self, counts: np.ndarray, count: int) -> CameraState:
        """The state for `counts`, `(planes, buckets, H, W)`. `count` steps with the mask's cycle."""
        if self._sampler:
            with np.errstate(all="ignore"):  # Counts may be anything, up to the limits of their type.
                self._follow(self._sampler, counts, count)
        self._last_count = count
        black, white = (
            None if np.array_equal(found, stated) else tuple(found.tolist())
            for found, stated in zip(self._levels, self._stated, strict=True)
        )
        return CameraState(self._pose, self._position(count), black, white, self._verdict, self._cause)

    def _position(self, count: int) -> int:
        return (count + self._phase) % self._camera.period

    def _index(self, count: int) -> int:
        return mask_index(self._camera, self._position(count))

    def _follow(self, sampler: Sampler, counts: np.ndarray, count: int) -> None:
        if _is_too_small(sampler):
            self._cause = _TOO_SMALL if self._checks else None
            return
        elapsed = 0 if self._last_count is None else count - self._last_count
        self._until_check -= elapsed if elapsed > 0 else _CALM_INTERVAL
        is_surprised = self._glance is None or self._glance.has_changed(counts, self._index(count))
        # Where all masks have one sum, a glance cannot tell them apart.
        is_blind = sampler.is_even and self._mask_count > 1
        if is_surprised or is_blind or self._until_check <= 0:
            before = self._pose, self._phase, self._verdict, np.ravel(self._levels).tolist()
            if is_surprised and self._verdict != "wrong":
                self._searching.reset()
            self._check(sampler, counts, count)
            has_changed = (
                before[:2] != (self._pose, self._phase) or before[3] != np.ravel(self._levels).tolist()
            )
            self._quiet_checks = 0 if has_changed else self._quiet_checks + 1
            is_alert = self._quiet_checks < _ALERT_CHECKS or (self._lit and not self._short_exposure)
            is_calm = self._quiet_checks > _CHECKS_UNTIL_CALM and self._verdict != "wrong"
            self._until_check = 0 if is_alert else _CALM_INTERVAL if is_calm else _CHECK_INTERVAL
        if self._phase_finder and not self._masks_differ:
            if elapsed != 1:
                self._phase_finder.cusum.expect_slip()
            position, black = self._position(count), self._levels.black[0]
            self._phase += self._phase_finder.has_slipped(counts, count, position, self._pose, black)

    def _check(self, sampler: Sampler, counts: np.ndarray, count: int) -> None:
        brightness = sampler.brightness(counts)
        sample = sampler.take(counts, sampler.choose(brightness, self._levels.white[0]))
        white = np.where(levels.is_exceeded(sample, self._levels), self._stated.white, self._levels.white)
        tops = np.minimum(levels.pile_up(sample, Levels(self._levels.black, white)), white)
        # Until a pile-up proves to be a clip or not, its pixels are left out.
        fit = Fit(sampler, sample, self._index(count), self._pose, Levels(self._levels.black, tops))
        is_doubtful = self._verdict != "fits" or not _is_good(fit)
        if self._checks and is_doubtful and faults.has_swapped_bytes(sample, counts.dtype):
            self._conclude(fit, "wrong", faults.SWAPPED_BYTES)
            return
        if self._follows:
            fit = self._located(fit, counts, brightness)
            if fit.index != self._index(count):
                self._phase = fit.index - count
            if fit.pose != self._pose and fit.pose.is_moved:
                fit = drift.with_dealiasing(fit)
            self._pose = fit.pose
        verdict, cause = self._judged(fit, counts, brightness)
        if self._follows and verdict != "wrong":
            fit = self._levelled(fit, white, verdict)
        self._has_fitted |= verdict == "fits"
        self._conclude(fit, verdict, cause)

    def _conclude(self, fit: Fit, verdict: Verdict, cause: str | None) -> None:
        self._glance = Glance(fit)
        self.match = self._glance.likeness
        # A mask that was wrong is still wrong in the dark.
        is_cleared = verdict != "unknown" or self._verdict != "wrong" or fit.sampler.is_even
        if self._checks and is_cleared:
            self._verdict, self._cause = verdict, cause

    def _located(self, fit: Fit, counts: np.ndarray, brightness: np.ndarray) -> Fit:
        """The fit of the right mask at its present pose, as far as this measurement shows them."""
        is_even = fit.sampler.is_even
        # A long cycle is gone through only if the mask that is due does not fit.
        if self._mask_count > 1 and (is_even or self._mask_count <= _SHORT_CYCLE or not _is_good(fit)):
            fit, self._masks_differ = best_mask(fit, self._mask_count)
        if is_even:
            return fit
        if not _is_good(fit) and (fit.trace > SIGNIFICANT or faults.shows_something(fit)):
            # A fault is never declared before the mask has been looked for.
            is_urgent = self._verdict != "wrong" and faults.is_refuted(fit)
            if self._searching.is_due() or is_urgent:
                fit = self._searched(fit, counts, brightness)
        if fit.trace < SIGNIFICANT or (suspicion := drift.may_have_moved(fit)) < 1:
            return fit
        if self._refining.is_due() or suspicion > 2 * self._usual_suspicion:
            refined = drift.refined(fit, fit.pose)
            if refined.improves_on(fit):
                self._refining.reset()
                return refined
            self._usual_suspicion = suspicion
        return fit

    def _searched(self, fit: Fit, counts: np.ndarray, brightness: np.ndarray) -> Fit:
        others = [index for index in range(self._mask_count) if index != fit.index]
        best = fit
        for index in [fit.index, *others]:
            pose = drift.search(fit.at(index=index), counts, brightness)
            if pose and (near := fit.at(index=index, pose=pose)).trace > SIGNIFICANT:
                found = drift.refined(near, fit.pose)
                # Among a thousand shifts, one matches a smooth mask somewhat by chance.
                is_convincing = (_is_good(found) or found.explained > 0.5) and found.trace > -fit.trace
                if is_convincing and found.advantage_over(best) > SIGNIFICANT and found.improves_on(best):
                    best = found
            if best is not fit and _is_good(best):
                break
        return best

    def _judged(self, fit: Fit, counts: np.ndarray, brightness: np.ndarray) -> tuple[Verdict, str | None]:
        is_even = fit.sampler.is_even
        if not is_even and faults.is_refuted(fit):
            if self._verdict == "wrong" or not self._checks:
                return "wrong", self._cause
            return "wrong", faults.cause_of(fit, counts, brightness, self._follows)
        if not is_even and fit.trace < SIGNIFICANT:
            cause = faults.wrapped_sums(fit) if self._checks else None
            return ("wrong", cause) if cause else ("unknown", _TOO_DARK)
        if self._checks and (cause := self._other_fault(fit)):
            return "wrong", cause
        return ("unknown", _TOO_EVEN) if is_even else ("fits", None)

    def _other_fault(self, fit: Fit) -> str | None:
        """What can be wrong even though the mask's sum shows as it should."""
        if cause := faults.wrapped_sums(fit):
            return cause
        if not self._follows and not fit.sampler.is_even and drift.may_have_moved(fit) > 1:
            shift = drift.refined(fit, fit.pose).pose.shift
            if max(map(abs, shift)) >= 0.75:
                return (
                    "it seems to be shifted by {:.1f} rows and {:.1f} columns, which `track` follows".format(
                        *shift
                    )
                )
        # Light through the first and the last pattern settles the exposure's length for good.
        if not self._uses_whole_mask and fit.level > 0 and (self._lit or self._weighing.is_due()):
            length, before, self._lit = self._camera.subframes, self._lit, faults.lit_subframes(fit)
            self._uses_whole_mask = self._lit == (0, length)
            if self._uses_whole_mask:
                self._lit = self._short_exposure = None
            elif self._lit:
                self._short_exposure = self._short_exposure or faults.unused_patterns(self._lit, before, fit)
        return self._short_exposure

    def _levelled(self, fit: Fit, white: np.ndarray, verdict: Verdict) -> Fit:
        """Takes the levels that the fit shows. `white` is the clip so far, without an unproven pile-up."""
        black = self._levels.black
        # Before any light has shown, a frame with nothing but noise is a dark one.
        is_dark = not self._has_fitted and not self._stated.black.any() and faults.is_dark_frame(fit)
        if verdict == "fits" or (is_dark and not fit.sampler.is_even):
            black = levels.black_of(fit, self._stated.black)
        if not np.array_equal(black, fit.levels.black):
            fit = fit.at(levels=Levels(black, fit.levels.white))
        for bucket, top in enumerate(fit.levels.white):
            if top < white[bucket] and levels.is_clip(fit, bucket, top):
                white[bucket] = top
        self._levels = Levels(black, white)
        return fit


def _is_too_small(sampler: Sampler) -> bool:
    return min(sampler.grid) < 2 or sampler.grid[0] * sampler.grid[1] < _LEAST_BLOCKS


def _is_good(fit: Fit) -> bool:
    contrast = max(fit.contrast.value[0], fit.free_contrast.value[0] - fit.free_contrast.error[0])
    return fit.trace > SIGNIFICANT and contrast > _GOOD_CONTRAST
