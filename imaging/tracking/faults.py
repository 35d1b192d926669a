"""Recognises measurements that the mask cannot have made, and names the likely cause."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from subframes.imaging.analysis.mask_check import UNTURNED, local_mean
from subframes.imaging.camera.bayer import join_planes
from subframes.imaging.tracking.drift import lit_region, window_of
from subframes.imaging.tracking.fit import SIGNIFICANT, Fit
from subframes.imaging.tracking.levels import extrapolated
from subframes.imaging.tracking.sample import CELL, CELL_FREEDOM, Sample, cell_means, patterns_of

LEAST_CONTRAST = 0.65
"""With less of the mask's texture than this in a lit scene, much of the light has not passed that mask."""

_MOST_PADDING, _STRIDE_ROWS = 256, 24
_LEAST_WRAPPED, _LEAST_TELLING = 8, 14

SWAPPED_BYTES = "its bytes seem to be swapped; check the byte order of the file, or the pixel `format`"
_FOREIGN = (
    "no trace of the mask shows where the light is. The mask may be another camera's or another day's, or "
    "have its axes in another order; or these are ordinary frames, which were never coded and summed"
)
_FAINT = (
    "the mask's pattern is much fainter than it should be. The optics may have lost focus, the mask may be "
    "shorter than the exposure, or the counts may not be linear; run `subframes calibrate` again"
)
_INVERTED = "it seems to be inverted, open for closed; with two buckets, they may be swapped"
_NOISE = "it looks like pure noise, or sums that have wrapped round, or a plain scene through another mask"


class LitSubframes(NamedTuple):
    """The one stretch of a mask's patterns through which a measurement got its light."""

    first: int
    length: int


def has_swapped_bytes(sample: Sample, dtype: np.dtype) -> bool:
    """Whether 16-bit counts would be much smoother with their two bytes exchanged."""
    if dtype.kind != "u" or dtype.itemsize != 2 or not sample.counts.size:
        return False
    counts = sample.counts.astype(np.uint16)
    as_given, swapped = (np.abs(np.diff(x.astype(np.int32))).mean() for x in (counts, counts.byteswap()))
    # Eight bits that were moved to the top of 16 leave a constant low byte, and are right as they are.
    return bool(np.ptp(counts & 255)) and swapped < 0.3 * as_given


def wrapped_sums(fit: Fit) -> str | None:
    """The cause, if sums that overflow the range of the counts seem to start again from 0."""
    counts = fit.sample.counts[0]
    if (
        not counts.size
        or counts.min() < 0
        or counts.max() < 200
        or not np.array_equal(counts, counts.round())
    ):
        return None
    limit = 2 ** (bits := int(counts.max()).bit_length())
    is_clipped = np.count_nonzero(counts == limit - 1) > _LEAST_WRAPPED + 3 * np.count_nonzero(
        counts == limit - 2
    )
    if is_clipped or counts.max() < 0.8 * limit or not (_jumps_by(limit, fit) or _drops_from(limit, fit)):
        return None
    return f"its sums seem to have wrapped round at {limit}; add the frames up in more than {bits} bits"


def _jumps_by(limit: int, fit: Fit) -> bool:
    """Whether neighbours differ by nearly the whole range, where a smooth mask makes them alike."""
    counts, sums = (x[0][fit.is_known[0]].reshape(-1, CELL, CELL) for x in (fit.sample.counts, fit.sums))
    jumps, rises = (np.concatenate([np.diff(x, axis=1), np.diff(x, axis=2)], None) for x in (counts, sums))
    sizes = np.abs(jumps) / limit
    votes = np.sign(jumps * rises)[sizes > 0.6]
    if not fit.sampler.is_even and fit.trace > SIGNIFICANT:
        return bool(-votes.sum() > SIGNIFICANT * np.sqrt(votes.size))
    # Without the mask's help, it takes counts that run evenly up to both ends of their range.
    ends = np.bincount((counts.ravel() * (64 / limit)).astype(int), minlength=64)[[0, 2, -3, -1]]
    is_endless = ends.min() > max(_LEAST_WRAPPED, ends.max() / 5)
    return bool(is_endless and np.count_nonzero(sizes > 0.8) > 2 * np.count_nonzero(abs(sizes - 0.6) < 0.1))


def _drops_from(limit: int, fit: Fit) -> bool:
    """Whether the pixels that open longest should read above the range, and read low instead."""
    is_dim = fit.sums[0] <= cell_means(fit.sums[0])[..., None]
    seen, predicted = extrapolated(fit, 0, is_dim)
    # Only where the other pixels follow the mask closely, since motion too makes some read low.
    is_calm = cell_means(np.square(seen - predicted) * is_dim) < 0.02 * cell_means(
        np.square(predicted) * is_dim
    )
    is_beyond = is_calm[..., None] & (predicted + fit.levels.black[0] > 1.05 * limit)
    wrapped = np.count_nonzero((np.abs(seen + limit - predicted) < 0.2 * limit)[is_beyond])
    return bool(fit.trace > SIGNIFICANT and wrapped >= max(_LEAST_WRAPPED, 0.6 * np.count_nonzero(is_beyond)))


def lit_subframes(fit: Fit) -> LitSubframes | None:
    """Which patterns the light came through, or None unless each is clearly lit or clearly dark."""
    patterns = patterns_of(fit.sampler.camera, fit.index)
    length = patterns.shape[1]
    columns = fit.sampler.mask_cells(patterns, fit.sample.corners, fit.pose).swapaxes(0, 1)
    change, _ = fit.regress(columns, np.full(length, float(length)))
    weights = 1 + change - change.mean()
    if not (lit := np.flatnonzero(weights > weights.max() / 2)).size:
        return None
    level, is_dark = weights[lit].mean(), np.ones(length, bool)
    is_dark[lit[0] : lit[-1] + 1] = False
    if weights[-1] > level / 4 and weights[0] > level / 4:
        return LitSubframes(0, length)
    is_clear = len(lit) + is_dark.sum() == length and np.abs(weights[is_dark]).mean() < 0.1 * level
    return LitSubframes(int(lit[0]), len(lit)) if is_clear and weights[is_dark].max() < 0.3 * level else None


def unused_patterns(lit: LitSubframes, before: LitSubframes | None, fit: Fit) -> str | None:
    """The cause, if the exposure is shorter than the mask. A flash looks alike, but only once."""
    length = fit.sampler.camera.subframes
    is_repeated = before == lit and lit.first == 0 and lit.length > 1
    is_moving_on = before is not None and (before.first + before.length) % length == lit.first
    is_moving_on &= before is not None and before.length == lit.length
    # An object that leaves the frame looks alike too, but is small.
    is_plain = (
        lit.first == 0
        and lit.length >= (4 if length > 16 else 8)
        and fit.telling_blocks >= 2 * _LEAST_TELLING
    )
    if lit.length == length or not (is_repeated or is_moving_on or is_plain):
        return None
    if lit.length == 1:
        return "each frame has passed just one of the mask's patterns; sum each exposure's frames into one"
    cure = f"set `subframes: {lit.length}` (-T {lit.length})"
    if lit.first:
        cure += " and `order: cycle`"
        return f"the mask has {length} patterns, but each exposure takes the next {lit.length}; {cure}"
    return f"the mask has {length} patterns, but the exposure used only the first {lit.length}; {cure}"


def shows_something(fit: Fit) -> bool:
    """Whether there is a scene, or noise too strong for a dark frame, so that the mask ought to show."""
    return _has_scene(fit) or _is_loud(fit)


def is_dark_frame(fit: Fit) -> bool:
    """Whether the measurement holds a little noise on one level, and neither a scene nor the mask."""
    if fit.trace > 2 or fit.is_usable.mean() < 0.5 or not fit.seen_energy.any() or shows_something(fit):
        return False
    return bool(fit.level < 0.25 * fit.levels.white[0] and fit.contrast.value[0] < 0.1)


def is_refuted(fit: Fit) -> bool:
    """Whether the mask's texture is surely missing from a measurement that should have it."""
    as_stated = fit.contrast.value[0] + 3 * fit.contrast.error[0]
    free = fit.free_contrast.value[0] + 2.5 * fit.free_contrast.error[0]
    # Sums that wrap round can make any contrast, also one far above 1.
    if LEAST_CONTRAST < as_stated < 2 or fit.telling_blocks < _LEAST_TELLING:
        return False
    if fit.plain_contrast.value[0] + fit.plain_contrast.error[0] > LEAST_CONTRAST:
        return False
    if fit.trace < -SIGNIFICANT:
        return True
    return (free < LEAST_CONTRAST and _has_scene(fit)) or (fit.trace < SIGNIFICANT and _is_loud(fit))


def cause_of(fit: Fit, counts: np.ndarray, brightness: np.ndarray, follows: bool) -> str:
    """Why a refuted mask does not fit. `counts` is `(planes, buckets, H, W)`."""
    correlator, light = window_of(fit, counts, lit_region(brightness))
    if correlator.can_tell and (texture := correlator.texture(light)):
        match, opposite = correlator.best_match(texture.values), correlator.best_match(-texture.values, False)
        if correlator.is_significant(opposite, texture.values) and opposite.correlation > match.correlation:
            return _INVERTED
        if correlator.is_significant(match, texture.values) and match[:2] != (UNTURNED, (0, 0)):
            turned = [match.orientation] if match.orientation != UNTURNED else []
            shifted = ["shifted by {} rows and {} columns".format(*match.shift)] if any(match.shift) else []
            if turned or not follows:
                return f"it seems to be {' and '.join(turned + shifted)}; `subframes calibrate` corrects that"
    if padding := _row_padding(fit, counts):
        length = f"{abs(padding)} pixels {'longer' if padding > 0 else 'shorter'}"
        return f"its rows seem to be {length} than they were read; check the width and the `stride`"
    if cause := wrapped_sums(fit):
        return cause
    values = fit.sample.counts
    fills_a_byte = (
        _step(fit) == 1 and values.max() < 256 and min(np.mean(values < 32), np.mean(values >= 224)) > 0.04
    )
    if fills_a_byte and _is_loud(fit):
        return _NOISE
    return _FAINT if fit.trace > SIGNIFICANT else _FOREIGN if _has_scene(fit) else _NOISE


def _has_scene(fit: Fit) -> bool:
    """Whether the brightness varies over the frame, by more than a dark frame's own patterns do."""
    if np.count_nonzero(fit.is_usable) < 32:
        return False
    # Each bucket and each Bayer colour has its own level.
    means = np.where(fit.is_usable, fit.mean, np.nan).swapaxes(1, 2)
    groups = means.reshape(-1, means.shape[-1]) if fit.sampler.camera.bayer else means.reshape(len(means), -1)
    ranges = [np.quantile(x[~np.isnan(x)], [0.05, 0.97]) for x in groups if not np.isnan(x).all()]
    low, high = max(ranges, key=np.ptp)
    noise = np.sqrt(np.median(fit.seen_energy[fit.is_usable]) / CELL_FREEDOM)
    return bool(high - low > max(0.15 * abs(high + fit.levels.black[0]), 1.5 * noise, 4 * _step(fit)))


def _is_loud(fit: Fit) -> bool:
    """Whether the pixels scatter as no dark frame's do: by very many counts, or evenly over a range."""
    light = fit.light[fit.is_usable].ravel().astype(float)
    if light.size < 1024 or not (spread := light.std()) > 0 or light.mean() < spread:
        return False
    steps = spread / max(_step(fit), 1)
    is_uniform = np.mean((light - light.mean()) ** 4) < 2.2 * spread**4 and len(np.unique(light[:512])) > 100
    is_white = np.median(fit.seen_energy[fit.is_usable]) / CELL_FREEDOM > 0.25 * spread**2
    return bool(is_white and (is_uniform or steps > 100 or (steps > 20 and spread > 0.2 * light.mean())))


def _step(fit: Fit) -> float:
    """The spacing of whole counts, such as 16 for 12 bits at the top of 16; or 0 if they are not whole."""
    counts = fit.sample.counts.ravel()[:1024]
    is_whole = np.array_equal(counts, counts.round()) and np.abs(counts).max() < 2**31
    return float(np.gcd.reduce((counts - counts[0]).astype(np.int64))) if is_whole else 0.0


def _row_padding(fit: Fit, counts: np.ndarray) -> int:
    """By how many pixels each of the first rows lies further on than the last, if that makes the mask fit."""
    camera = fit.sampler.camera
    height, width = camera.size
    first_rows = counts[:, 0, : 4 * _STRIDE_ROWS]
    frame = (join_planes(first_rows, camera.bayer) if camera.bayer else first_rows[0])[:height, :width]
    sums = fit.sampler.mask_sum(fit.index)[0, : min(_STRIDE_ROWS, len(frame))]
    stream = np.nan_to_num(frame.astype(np.float32), False, 0, 0, 0).ravel()
    step = 2 if camera.bayer else 1
    seen, expected = stream[step:] - stream[:-step], (sums - local_mean(sums, step))
    expected = (expected[:, step:] - expected[:, :-step])[1:, :256]
    paddings = np.arange(-min(_MOST_PADDING, width // 2), _MOST_PADDING + 1)
    scores = np.zeros(len(paddings))
    for number, padding in enumerate(paddings):
        starts = (width + padding) * np.arange(1, len(sums))
        starts = starts[starts + expected.shape[1] <= seen.size]
        rows, wanted = seen[starts[:, None] + np.arange(expected.shape[1])], expected[: len(starts)]
        if rows.size >= 512:
            scores[number] = np.vdot(rows, wanted) / (np.linalg.norm(rows) * np.linalg.norm(wanted) + 1e-20)
    return int(paddings[scores.argmax()]) if scores.max() > 0.3 else 0
