"""Finds where the mask lies: by Gauss-Newton steps from the last pose, or by a search after a knock."""

from __future__ import annotations

from itertools import count

import numpy as np

from subframes.imaging.analysis.mask_check import MaskCorrelator
from subframes.imaging.camera.bayer import join_planes
from subframes.imaging.tracking.fit import SIGNIFICANT, Estimate, Fit
from subframes.imaging.tracking.sample import BLOCK, Region, Sampler, patterns_of
from subframes.imaging.tracking.state import Pose
from subframes.imaging.tracking.warp import dealiased, displacements, resampled

# Poses are handled as vectors: the shift, and how far rotation and scale move a corner, all in pixels.
_LEAST_CHANGE = 0.03
_LARGEST_STEP = 0.6
_MOST_STEPS = 8
_NUDGE = 0.05
_SHARPNESS_RANGE, _SHARPNESS_SPREAD = (0.0, 1.25), 0.05
_SEARCH_BLOCKS = 16


def may_have_moved(fit: Fit) -> float:
    """A cheap first look: the largest change that it suggests, where 1 would just be followed."""
    sampler, corners = fit.sampler, fit.sample.corners
    shifts = sampler.shifts(corners, fit.pose)
    wide = resampled(sampler.mask_sum(fit.index), corners - 1, BLOCK + 2, shifts, fit.pose.sharpness)
    down = sampler.cells(wide[..., :-2, 1:-1] - wide[..., 2:, 1:-1]) / 2
    across = sampler.cells(wide[..., 1:-1, :-2] - wide[..., 1:-1, 2:]) / 2
    change, error = fit.regress(_pose_columns(down, across, fit), np.ones(4))
    return float(np.max(np.abs(change) / np.maximum(SIGNIFICANT * error, _LEAST_CHANGE)))


def refined(start: Fit, held: Pose) -> Fit:
    """The best fit near `start`. Each part of `held` stays as it is, unless the data clearly differ."""
    size = start.sampler.camera.size
    fit, (found, error) = _converged(start, np.ones(4, bool))
    before = _vector(held, size)
    has_changed = np.abs(found - before) > np.maximum(SIGNIFICANT * error, _LEAST_CHANGE)
    if not has_changed.any():
        return start.at(pose=held)
    # Once the mask has surely moved, less evidence suffices for the rest of its pose.
    is_free = has_changed | (np.abs(found - before) > 3 * error)
    # A whole number of pixels needs no interpolation, and most rigs do not turn at all.
    simplest = np.array([*found[:2].round(), 0, 0])
    is_simple = np.abs(found - simplest) < np.maximum(np.array([1.5, 1.5, 3, 3]) * error, _LEAST_CHANGE / 3)
    vector = np.where(is_simple, simplest, np.where(is_free, found, before))
    fit = fit.at(pose=_pose(vector, fit.pose.sharpness, size))
    if (is_free & ~is_simple).any() and np.abs(vector - found).max() > _LEAST_CHANGE / 3:
        fit = _converged(fit, is_free & ~is_simple)[0]
    return fit


def with_dealiasing(fit: Fit) -> Fit:
    """The fit with as much of the learned interpolation as the measurement bears out."""
    sampler, corners = fit.sampler, fit.sample.corners
    patterns, shifts = patterns_of(sampler.camera, fit.index), sampler.shifts(corners, fit.pose)
    sums = np.stack([dealiased(bucket, corners, BLOCK, shifts).sum(axis=0) for bucket in patterns])
    (share,), (error,) = fit.regress((sampler.cells(sums) - fit.sums)[None], np.ones(1))
    share = round(min(float(share), 1.0), 2) if share > SIGNIFICANT * error else 0.0
    return fit.at(pose=fit.pose._replace(dealiasing=share))


def search(fit: Fit, counts: np.ndarray, brightness: np.ndarray) -> Pose | None:
    """A pose near the true one after a jump of up to 16 pixels, or None if no shift stands out.

    It matches a window where the light is. A mask that has turned as well is then followed outwards.
    """
    sampler, camera = fit.sampler, fit.sampler.camera
    region = lit_region(brightness)
    correlator, light = window_of(fit, counts, region)
    if not correlator.can_tell or not (texture := correlator.texture(light)):
        return None
    match = correlator.best_match(texture.values, may_turn=False)
    if match.correlation < SIGNIFICANT / np.sqrt(texture.values.size):
        return None
    centre = np.array([(x.start + x.stop) / 2 for x in region])
    rest = displacements(fit.pose._replace(shift=(0, 0)), BLOCK * centre[None], camera.size)[0]
    down, across = map(float, match.shift - rest)
    pose = fit.pose._replace(shift=(down, across))
    for reach in (_SEARCH_BLOCKS // 4 * 2**n for n in count()):
        if reach >= max(np.maximum(centre, sampler.grid - centre)):
            break
        rows, columns = (slice(max(0, round(x) - reach), round(x) + reach) for x in centre)
        corners = sampler.choose(brightness, fit.levels.white[0], (rows, columns))
        near = Fit(sampler, sampler.take(counts, corners), fit.index, pose, fit.levels)
        if near.trace > SIGNIFICANT:
            pose = _converged(near, np.ones(4, bool))[0].pose
    return pose


def lit_region(brightness: np.ndarray) -> Region:
    """The square of blocks, of a size for searching, that holds the most light."""
    rows, columns = (min(length, _SEARCH_BLOCKS) for length in brightness.shape)
    total = np.pad(np.sqrt(brightness - brightness.min(), dtype=float), ((1, 0), (1, 0))).cumsum(0).cumsum(1)
    sums = (
        total[rows:, columns:] - total[:-rows, columns:] - total[rows:, :-columns] + total[:-rows, :-columns]
    )
    top, left = map(int, np.unravel_index(sums.argmax(), sums.shape))
    return slice(top, top + rows), slice(left, left + columns)


def window_of(fit: Fit, counts: np.ndarray, region: Region) -> tuple[MaskCorrelator, np.ndarray]:
    """A correlator for the calibrated mask within a region of blocks, and the first bucket's light there."""
    camera = fit.sampler.camera
    rows, columns = (slice(BLOCK * x.start, BLOCK * x.stop) for x in region)
    if camera.bayer:
        planes = counts[:, 0, rows.start // 2 : rows.stop // 2, columns.start // 2 : columns.stop // 2]
        window = join_planes(planes, camera.bayer)
    else:
        window = counts[0, 0, rows, columns]
    light = np.nan_to_num(window.astype(np.float32) - np.float32(fit.levels.black[0]), False, 0, 0, 0)
    return MaskCorrelator(fit.sampler.mask_sum(fit.index)[:1], bool(camera.bayer), (rows, columns)), light


def first_sharpness(sampler: Sampler) -> float:
    """A mask of only two values has its edges between pixels, and so moves linearly. Others are smooth."""
    values = sampler.mask_cells(patterns_of(sampler.camera, 0)[0, 0], sampler.spread_blocks(), Pose())
    low, high = np.quantile(values, [0.02, 0.98])
    return float(np.mean(np.abs(values - (low + high) / 2) < 0.3 * (high - low)) > 0.1)


def _converged(fit: Fit, is_free: np.ndarray) -> tuple[Fit, Estimate]:
    sampler, corners, size = fit.sampler, fit.sample.corners, fit.sampler.camera.size
    sums, patterns = sampler.mask_sum(fit.index), patterns_of(sampler.camera, fit.index)
    for _ in range(_MOST_STEPS):
        pose = fit.pose
        if not pose.is_moved:
            pose = pose._replace(sharpness=first_sharpness(sampler))
        down, across = (
            (
                sampler.mask_cells(sums, corners, pose, (y, x))
                - sampler.mask_cells(sums, corners, pose, (-y, -x))
            )
            / (2 * _NUDGE)
            for y, x in _NUDGE * np.eye(2)
        )
        # Along the travel of a translated mask, light that flickers would pass for a shift.
        by_subframe = sampler.mask_cells(patterns, corners, pose).swapaxes(0, 1)
        columns = np.concatenate([_pose_columns(down, across, fit), by_subframe])
        spreads = np.array([*np.where(is_free, 1, 1e-6), *np.ones(len(by_subframe))])
        change, error = fit.regress(columns, spreads)
        # Flicker within a subframe is beyond those columns, and moves the middle of the mask's smear.
        error[:2] = np.hypot(error[:2], sampler.travel * change[4:].std() / 4)
        step = change[:4].clip(-_LARGEST_STEP, _LARGEST_STEP)
        vector = _vector(pose, size) + step
        fit = fit.at(pose=_pose(vector, pose.sharpness, size))
        fit = _sharpened(fit) if np.abs(step).max() < 0.3 and fit.pose.is_moved else fit
        if np.all(np.abs(step) < np.maximum(error[:4], _LEAST_CHANGE / 3)):
            break
    return fit, Estimate(vector, error[:4])


def _sharpened(fit: Fit) -> Fit:
    """The fit with the interpolation that leaves the mask's texture as strong as the measurement has it."""
    sampler, pose = fit.sampler, fit.pose
    sharp = sampler.mask_cells(
        sampler.mask_sum(fit.index), fit.sample.corners, pose._replace(sharpness=pose.sharpness + 1)
    )
    usual = first_sharpness(sampler)
    change = fit.share_of(sharp - fit.sums, usual - pose.sharpness, _SHARPNESS_SPREAD)
    sharpness = round(float(np.clip(pose.sharpness + change, *_SHARPNESS_RANGE)), 2)
    return fit if abs(sharpness - pose.sharpness) < 0.03 else fit.at(pose=pose._replace(sharpness=sharpness))


def _pose_columns(down: np.ndarray, across: np.ndarray, fit: Fit) -> np.ndarray:
    """The change in the mask's sum for each part of a pose's vector, from that for each shift."""
    size = np.array(fit.sampler.camera.size)
    places = (fit.sample.corners + (BLOCK - size) / 2) / _reach(size)
    row, column = places.T.astype(np.float32)[..., None, None]
    return np.stack([down, across, row * across - column * down, row * down + column * across])


def _reach(size: tuple[int, int] | np.ndarray) -> float:
    return float(np.hypot(*size)) / 2


def _vector(pose: Pose, size: tuple[int, int]) -> np.ndarray:
    return np.array([*pose.shift, np.radians(pose.rotation) * _reach(size), (pose.scale - 1) * _reach(size)])


def _pose(vector: np.ndarray, sharpness: float, size: tuple[int, int]) -> Pose:
    """It is rounded, so that it is short in a sidecar, and the same after its way through one."""
    down, across, turn, growth = map(float, vector)
    pose = Pose(
        (round(down, 3) + 0.0, round(across, 3) + 0.0),
        round(float(np.degrees(turn / _reach(size))), 4) + 0.0,
        round(1 + growth / _reach(size), 6),
    )
    return pose._replace(sharpness=round(float(sharpness), 2)) if pose.is_moved else pose
