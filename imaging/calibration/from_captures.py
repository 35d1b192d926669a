"""Corrects a camera's mask from ordinary captures, and says what it found and how sure that is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from subframes.errors import InputError
from subframes.imaging.analysis.mask_check import UNTURNED
from subframes.imaging.calibration import evidence
from subframes.imaging.calibration.evidence import SURE, Texture, Window, stated
from subframes.imaging.calibration.ordering import find_order
from subframes.imaging.calibration.piezo import Travel, find_step, fit_travel
from subframes.imaging.calibration.registration import Registration, leaves_a_trace, register
from subframes.imaging.camera.model import Camera
from subframes.imaging.camera.relay import Relay

MOST_CAPTURES = 24
"""More add little. A cycle that is longer still needs one capture for each of its masks."""
_CYCLE_CAPTURES, _WINDOW, _SIGMA = 8, 256, 2.0


def correct(
    camera: Camera, captures: Sequence[np.ndarray], design: Camera | None = None
) -> tuple[Camera, list[str]]:
    """The camera that fits these captures, which follow each other without a gap, and the findings.

    If the mask has another size than the sensor, it is that of `design`, and `camera` gives all else.
    """
    design = design or camera
    if len(captures) < camera.period and camera.order == "cycle":
        raise InputError(
            f"a cycle of {camera.period} masks takes as many captures, but there are {len(captures)}"
        )
    lights = [_light(camera, capture) for capture in captures]
    if not np.nansum(np.abs(lights[0])) > 0:
        raise InputError("the first capture is black, or saturated all over")
    whole_cycles = len(lights) - len(lights) % camera.period or len(lights)
    found = register(_buckets(design.patterns)[0], _mean(lights[:whole_cycles]), bool(camera.bayer))
    if found:
        camera = camera.replace(
            **{key: _applied(found, getattr(design, key)) for key in ("patterns", "return_mask")}
        )
    elif design.size != camera.size:
        raise InputError(
            f"the mask is {design.size} and the captures are {camera.size}, but its sum over time is too "
            "even to show where it lies; calibrate it with --positions"
        )
    findings = _position_findings(found)
    if camera.order == "cycle":
        return _with_cycle_phase(camera, lights, findings), findings
    camera, is_phase_known = _with_order(camera, lights, findings)
    return _with_travel(camera, lights, is_phase_known, findings), findings


def _position_findings(found: Registration | None) -> list[str]:
    if not found:
        return ["Position: not checked, as the mask's sum is the same at every pixel"]
    relay, turn = found.relay, "" if found.orientation == UNTURNED else f"it was {found.orientation}; "
    down, right = np.round(relay.shift, 2) + 0.0
    move = (
        f"{turn}moved by {down:g} rows and {right:g} columns" if turn or down or right else "right as it was"
    )
    findings = [f"Position: {move} (correlation {found.correlation:.2f})"]
    if relay != Relay(shift=relay.shift):
        findings.append(
            f"Optics:   elements of {relay.scale:.4f} pixels, rotated by {relay.rotation:.3f} degrees, "
            f"blur {relay.blur:.2f} pixels, leak {found.leak:.1%}"
        )
    if share := 1 - found.is_known.mean():
        findings.append(f"Edges:    {share:.1%} of the pixels lie beyond the mask, and are closed")
    return findings


def _with_cycle_phase(camera: Camera, lights: list[np.ndarray], findings: list[str]) -> Camera:
    window, period = _brightest(lights), camera.period
    sums = [_buckets(mask)[0].sum(axis=0)[window] for mask in camera.masks]
    textures = [_texture(camera, lights[first::period], window) for first in range(period)]
    misfits = np.zeros((period, len(evidence.by_block(sums[0]))))
    for first, texture in enumerate(textures[:_CYCLE_CAPTURES]):
        squares = [np.square(texture.residual(mask_sum)) for mask_sum in sums]
        misfits += np.roll(evidence.by_block(np.array(squares)).sum(axis=-1), -first, axis=0)
    best, *others = np.argsort(misfits.sum(axis=1))
    level = min((evidence.confidence(misfits[other] - misfits[best]) for other in others), default=1)
    if level < SURE:
        findings.append(f"Phase:    left as it was ({stated(level)}); the masks' sums do not tell them apart")
        return camera
    findings.append(f"Phase:    {best}, in a cycle of {period} ({stated(level)})")
    return camera.replace(phase=int(best))


def _with_order(camera: Camera, lights: list[np.ndarray], findings: list[str]) -> tuple[Camera, bool]:
    """The camera with its subframes in order and its drive set, and whether the drive is certain."""
    change = np.nan_to_num(np.abs(lights[min(2, len(lights) - 1)] - lights[0]))
    window = evidence.window_around(evidence.best_place(change, _WINDOW), _WINDOW, camera.size)
    mask = _buckets(camera.mask)[0][(..., *window)]
    found = find_order(mask, np.array([light[window] for light in lights]), camera.bayer)
    order, changes, is_known = found.subframes, dict[str, Any](), found.drive_confidence >= SURE
    if is_known:
        # Which end of a sweep is the mask's first subframe is a convention, so the phase takes a reversal.
        order = order[::-1] if found.is_backwards and not found.alternates else order
        phase = int(found.is_backwards and found.alternates)
        changes = {"order": "alternate" if found.alternates else "forward", "phase": phase}
        drive = "order {order}, phase {phase}".format(**changes) + f" ({stated(found.drive_confidence)})"
    else:
        drive = f"left as it was ({stated(found.drive_confidence)}); it takes 3 captures of steady motion"
    is_confirmed = found.order_confidence >= SURE
    words = (
        " ".join(map(str, order))
        if order != sorted(order)
        else "as it was"
        if is_confirmed
        else "left as it was"
    )
    level = found.drive_confidence if order != found.subframes == sorted(order) else found.order_confidence
    is_roughly = is_confirmed and found.swap_confidence < SURE
    caveat = (
        f", though neighbours may be swapped ({stated(found.swap_confidence)} that none are)" * is_roughly
    )
    findings += [f"Order:    {words} ({stated(level)}){caveat}", f"Drive:    {drive}"]
    has_way_back = camera.return_mask is not None and changes.get("order") != "forward"
    way_back = (
        camera.return_mask[..., order, :, :] if camera.return_mask is not None and has_way_back else None
    )
    return camera.replace(
        patterns=camera.patterns[..., order, :, :], return_mask=way_back, **changes
    ), is_known


def _with_travel(
    camera: Camera, lights: list[np.ndarray], is_phase_known: bool, findings: list[str]
) -> Camera:
    """If the patterns are one mask that moves, the camera with the lag and smear of its travel."""
    window, period = _brightest(lights), camera.period
    stills = np.ascontiguousarray(_buckets(camera.patterns)[0][(..., *window)])
    if camera.return_mask is not None or len(lights) < period or min(stills.shape[1:]) < 32:
        return camera
    if (step := find_step(stills)) is None or not leaves_a_trace(stills.sum(axis=0)):
        return camera
    textures = [
        _texture(camera, lights[(way + camera.phase) % period :: period], window) for way in range(period)
    ]
    travel, lag_level, smear_level = fit_travel(stills, step, textures)
    down, right = step.round(2) + 0.0
    findings.append(f"Travel:   {down:g} rows and {right:g} columns in each subframe")
    if travel.lag < 0 and not is_phase_known:
        # A late piezo at one phase leaves the same trace as an early one at the other, and piezos are late.
        camera, travel = camera.replace(phase=1 - camera.phase), travel._replace(lag=-travel.lag)
        findings.append(
            f"Phase:    {camera.phase}, since otherwise the piezo would run ahead of the exposure"
        )
    smear = f"it moves during {travel.smear:.0%} of each subframe" if travel.smear else "none is certain"
    findings.append(f"Smear:    {smear} ({stated(smear_level)})")
    if period == 2:
        lag = f"{travel.lag:.2f} subframes" if travel.lag else "none is certain"
        findings.append(f"Lag:      {lag} ({stated(lag_level)})")
    if travel == Travel():
        return camera
    sweeps = np.stack([travel.masks(bucket, step) for bucket in _buckets(camera.patterns)], axis=1)
    out, back = np.minimum(sweeps, camera.patterns.max()).reshape(
        2, *camera.patterns.shape
    ) * camera.patterns.any(-3, keepdims=True)
    return camera.replace(patterns=out, return_mask=back if travel.lag else None)


def _light(camera: Camera, capture: np.ndarray) -> np.ndarray:
    """The first bucket's light, as a sensor with even gains would see it. It is NaN where it is not known."""
    signal = camera.signal_of(capture).reshape(-1, *camera.size)[0]
    is_unknown = ~np.isfinite(signal) | (signal >= camera.saturation(capture.dtype)[0])
    if camera.bad_pixels is not None:
        is_unknown |= camera.bad_pixels
    flat = 1 if camera.flat is None else camera.flat.reshape(-1, *camera.size)[0]
    return np.where(is_unknown, np.float32("nan"), signal / flat)


def _mean(lights: Sequence[np.ndarray]) -> np.ndarray:
    return sum(lights[1:], lights[0]) / np.float32(len(lights))


def _brightest(lights: list[np.ndarray]) -> Window:
    merit = np.sqrt(np.maximum(lights[0], 0))
    return evidence.window_around(evidence.best_place(merit, _WINDOW), _WINDOW, merit.shape)


def _texture(camera: Camera, lights: list[np.ndarray], window: Window) -> Texture:
    return evidence.texture_of(_mean([light[window] for light in lights]), _SIGMA, bool(camera.bayer))


def _buckets(mask: np.ndarray) -> np.ndarray:
    return mask.reshape(-1, *mask.shape[-3:])


def _applied(found: Registration, mask: np.ndarray | None) -> np.ndarray | None:
    if mask is None:
        return None
    return found.applied(mask.reshape(-1, *mask.shape[-2:])).reshape(*mask.shape[:-2], *found.is_known.shape)
