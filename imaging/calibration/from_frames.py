"""A camera's mask, flat field, levels, colour and bad pixels, from averaged calibration frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import median_filter, uniform_filter

from subframes.errors import InputError
from subframes.imaging.calibration.stills import Still, check_not_saturated, check_positions_differ
from subframes.imaging.camera.bayer import BayerOrder, mosaic_of
from subframes.imaging.camera.model import PerBucket

_HOT_DEVIATIONS = 8.0
_LEAST_RESPONSE, _MOST_RESPONSE = 0.5, 1.5
_MOST_BAD_SHARE = 0.05
_UNLIT = 0.05  # Of the usual response. Below it, a pixel lies outside the lens's or the modulator's image.


class Stills(NamedTuple):
    """What calibration takes. The light is even and white in `flat` and `positions`."""

    dark: Still
    flat: Still | None = None
    """With the mask all open."""
    positions: Sequence[Still] = ()
    """With the mask held at each subframe."""
    saturated: Still | None = None
    """With far too much light."""


def calibrate(
    stills: Stills, bayer: BayerOrder | None = None, white: PerBucket | None = None
) -> dict[str, Any]:
    """The keywords of `Camera` that these frames determine.

    The flat field is `flat - dark`, scaled to 1 in the middle of the frame for each colour and bucket. Those
    scales give `white_balance` and `gain`. The mask is `(position - dark) / (flat - dark)`, up to one factor.
    """
    dark, flat, positions, saturated = stills
    lit = [*filter(None, [flat]), *positions]
    for still in [*lit, *filter(None, [saturated])]:
        if still.mean.shape != dark.mean.shape:
            raise InputError(f"{dark.name} has frames of {_size(dark)}, but {still.name} of {_size(still)}")
    black = np.median(dark.mean, axis=(1, 2))
    excess = np.abs(dark.mean - black[:, None, None])
    spread, light = 1.48 * float(np.median(excess)), _light_in(positions or lit, dark)
    for name, level in ((lit[-1].name, light), (lit[0].name, _light_in(lit[:1], dark) if flat else light)):
        if level < 10 * spread or level <= 0:
            raise InputError(f"{name}: is hardly brighter than the dark frames; give it more light")
    is_bad = (excess > max(_HOT_DEVIATIONS * spread, 0.02 * light)).any(axis=0)
    _check_few_are_bad(is_bad)
    white = _white_of(saturated, lit, is_bad) if saturated else white
    for still in lit:
        check_not_saturated(
            still, dark, is_bad, None if white is None else np.broadcast_to(white, len(black))
        )
    keys: dict[str, Any] = {"black": _per_bucket(black), "noise": dark.noise and float(f"{dark.noise:.3g}")}
    mask = np.stack([still.mean - dark.mean for still in positions], axis=1) if positions else None
    response, gains = _response(flat and flat.mean - dark.mean, mask)
    colours = mosaic_of(np.broadcast_to(np.arange(3), (*is_bad.shape, 3)), bayer) if bayer else 0 * is_bad
    # Without a flat, the brightest of the positions stands in for it, though only to compare the colours.
    brightest = np.max([x.mean for x in positions], axis=0) - dark.mean if response is None else response
    scale = _colour_levels(brightest, colours, is_bad)
    if bayer:
        keys["white_balance"] = tuple(float(f"{scale[1] / level:.4g}") for level in scale)
    divisor = scale[colours]
    if response is not None:
        keys["flat"], is_lit, is_odd = _flat_field(response / divisor, is_bad, bool(bayer))
        _check_few_are_bad(is_bad := is_bad | is_odd)
        divisor = np.where(is_lit, divisor * keys["flat"], np.inf)
        keys["flat"] = keys["flat"][0] if len(keys["flat"]) == 1 else keys["flat"]
    if mask is not None:
        mask /= (divisor * gains[:, None, None])[:, None]
        mask /= np.quantile(mask[:, :8][..., ~is_bad], 0.999)
        _fill(np.clip(mask, 0, 1, out=mask), is_bad)
        check_positions_differ(mask[0], positions, dark)
        keys["mask"] = mask if len(mask) == 2 else mask[0]
    if len(gains) == 2:
        keys |= {"buckets": 2, "gain": _per_bucket(gains)}
    return keys | {"bad_pixels": is_bad} | ({} if white is None else {"white": white})


def updated(keywords: dict[str, Any], found: dict[str, Any]) -> dict[str, Any]:
    """A camera's keywords with what `calibrate` found. What belonged to an earlier mask goes with that."""
    earlier = ("size", "return_mask", "flat") if "mask" in found else ()
    return {key: value for key, value in keywords.items() if key not in earlier} | found


def findings(found: dict[str, Any]) -> list[str]:
    """What `calibrate` found, as lines for the user."""
    levels = ", ".join(
        f"{key} {found[key]}" for key in ("black", "white", "gain", "noise") if found.get(key) is not None
    )
    lines = [f"Levels:   {levels}, {found['bad_pixels'].sum()} bad pixels"]
    if (mask := found.get("mask")) is not None:
        lines.insert(0, f"Mask:     {mask.shape[-3]} subframes, {mask.mean():.0%} open")
    if "flat" in found:
        dimmest = np.quantile(found["flat"], 0.01)
        lines.append(f"Flat:     the dimmest parts get {dimmest:.0%} of the light in the middle")
    if "white_balance" in found:
        lines.append("Colour:   white balance {:g}, {:g}, {:g}".format(*found["white_balance"]))
    return lines


def _light_in(stills: Sequence[Still], dark: Still) -> float:
    """The signal of a pixel that is open."""
    return float(np.quantile(np.max([(x.mean - dark.mean)[:, ::3, ::3] for x in stills], axis=0), 0.95))


def _white_of(saturated: Still, lit: Sequence[Still], is_hot: np.ndarray) -> PerBucket:
    """The level at which nearly all pixels are clipped. One bucket's serves both, if it got all light."""
    lowest, middle = np.quantile(saturated.mean[:, ~is_hot], [0.02, 0.5], axis=1)
    is_clipped = lowest > 0.9 * middle
    is_clipped &= middle >= np.max([np.quantile(x.mean[:, ~is_hot], 0.9, axis=1) for x in lit], axis=0)
    if saturated.variance is not None:  # Shot noise is some tenths of a percent at any real full well.
        is_clipped &= np.median(saturated.variance, axis=(1, 2)) < (0.003 * middle) ** 2
    if not is_clipped.any():
        raise InputError(f"{saturated.name}: is not saturated all over; give it much more light")
    return _per_bucket(np.floor(np.where(is_clipped, lowest, lowest[is_clipped].min())))


def _response(flat: np.ndarray | None, mask: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray]:
    """Each pixel's response to all of the light, apart from each bucket's gain against the first's."""
    if flat is not None:
        levels = np.median(flat, axis=(1, 2))
        if levels.min() > levels.max() / 3:
            return flat / (levels / levels[0])[:, None, None], levels / levels[0]
    if mask is None:
        raise InputError("the flat lights only one bucket; add --positions, which tell the gain of the other")
    if len(mask) == 1:
        return flat, np.ones(1, np.float32)
    # What one bucket gains as the mask changes, the other loses, so together they make a flat.
    first, second = mask - mask.mean(axis=1, keepdims=True)
    sizes = np.array([np.linalg.norm(first), np.linalg.norm(second)])
    if np.vdot(first, second) > -0.5 * sizes.prod():
        raise InputError("the second bucket does not show the opposite of the first; check `bucket_layout`")
    gains = sizes / sizes[0]
    return np.tensordot(1 / gains, mask.mean(axis=1), 1)[None], gains


def _colour_levels(response: np.ndarray, colours: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
    """The 90th percentile of each colour, or of a grey sensor, in the middle half of the frame."""
    middle = tuple(slice(length // 4, length - length // 4) for length in is_bad.shape)
    values, colours = response.mean(axis=0)[middle], colours[middle]
    levels = np.array(
        [np.quantile(values[colours == colour], 0.9) for colour in range(colours.max() + 1)], "f4"
    )
    if levels.min() <= 0.01 * levels.max():
        raise InputError("the middle of the frame is dark, in one colour at least; light it evenly, in white")
    return levels


def _flat_field(response: np.ndarray, is_hot: np.ndarray, is_bayer: bool) -> tuple[np.ndarray, ...]:
    """The flat field, where it is lit, and the pixels whose response is unlike that of their neighbours."""
    usual, step = np.empty_like(response), 1 + is_bayer
    for row, column in np.ndindex(step, step):
        usual[:, row::step, column::step] = median_filter(response[:, row::step, column::step], (1, 5, 5))
    is_lit = usual > _UNLIT
    is_odd = (is_lit & ((response < _LEAST_RESPONSE * usual) | (response > _MOST_RESPONSE * usual))).any(
        axis=0
    )
    return np.where(is_lit, np.where(is_odd | is_hot, usual, response), 1), is_lit, is_odd


def _fill(mask: np.ndarray, is_bad: np.ndarray) -> None:
    """Gives the mask its neighbours' values at bad pixels, since it may drift onto good ones."""
    is_good = np.float32(~is_bad)
    weights = np.maximum(uniform_filter(is_good, 3)[is_bad], 1e-3)
    for pattern in mask.reshape(-1, *is_bad.shape) if is_bad.any() else ():
        pattern[is_bad] = (uniform_filter(pattern * is_good, 3)[is_bad] / weights).clip(0, 1)


def _check_few_are_bad(is_bad: np.ndarray) -> None:
    if is_bad.mean() > _MOST_BAD_SHARE:
        raise InputError(
            f"{is_bad.mean():.0%} of the pixels seem bad; "
            "the dark frames need no light, and the flat needs the mask all open"
        )


def _per_bucket(values: np.ndarray) -> PerBucket:
    first, *second = (round(float(value), 4) for value in values)
    return (first, second[0]) if second else first


def _size(still: Still) -> str:
    return "x".join(map(str, still.mean.shape[len(still.mean) == 1 :]))
