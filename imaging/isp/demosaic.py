"""Bayer planes to RGB, by Malvar, He and Cutler's gradient-corrected 5x5 filters.

For a display, the tone curve comes before the filters. It then applies to one value a pixel instead of three,
the filters work on 16-bit integers, and their overshoot leaves no black fringe around highlights.
"""

from __future__ import annotations

import math
from functools import cache, partial
from typing import Any

import numpy as np

from subframes.imaging.camera.bayer import BayerOrder, plane_offsets
from subframes.imaging.camera.model import Camera
from subframes.imaging.isp.highlights import sample_of
from subframes.imaging.isp.srgb import SRGB_SLOPE, SRGB_TOE, Transfer, linear_to_srgb
from subframes.imaging.isp.tone_mapping import CURVE_STEPS, ToneMapper
from subframes.imaging.jit import Threads, kernel, subroutine

Tone = tuple[np.float32, ...] | None
"""The tone curve's terms, or None for linear output."""
Gains = tuple[np.float32, ...]

# In quarter levels. A filter's positive taps add up to 28 at most, so its sum fits 16 bits.
_WHITE = 4 * 255
_LEAST_PIXELS_PER_THREAD = 2**19
_ONE_THREAD = Threads(1)
# Unlike the solvers' kernels, these may meet NaN.
_kernel, _subroutine = partial(kernel, keeps_nan=True), partial(subroutine, keeps_nan=True)


class Demosaicker:
    """`demosaic` for a stream from one camera. It keeps the display, if there is one, adapted."""

    def __init__(
        self, camera: Camera, display: ToneMapper | None = None, is_deviation: bool = False, threads: int = 1
    ) -> None:
        assert camera.bayer
        self._order, self._size, self._display = camera.bayer, camera.size, display
        self._is_deviation, self._threads = is_deviation, Threads(threads)
        self._camera, self._transform = camera, camera.colour_transform

    def __call__(self, planes: np.ndarray, out: np.ndarray | None = None, adapt: bool = True) -> np.ndarray:
        """`(T, 4, H/2, W/2)` to `(T, H, W, 3)`, in the output's colours."""
        if adapt and self._display and self._display.is_adaptive:
            self._display.adapt(self.sample_of(planes))
        if not self._is_deviation:
            return demosaic(planes, self._order, self._size, out, self._display, self._threads, self._camera)
        # The filters have negative taps, and a deviation must stay positive: each cell keeps its own.
        cells = np.stack([planes[:, 0], (planes[:, 1] + planes[:, 2]) / 2, planes[:, 3]], axis=-1)
        if self._transform is not None:
            cells = np.sqrt(np.square(cells) @ np.square(self._transform).T)
        frames = cells.repeat(2, axis=1).repeat(2, axis=2)[:, : self._size[0], : self._size[1]]
        return np.positive(self._display.encode(frames) if self._display else frames, out=out)

    def sample_of(self, planes: np.ndarray) -> np.ndarray:
        """The few pixels of `(T, 4, H/2, W/2)` planes that a display adapts to, in the output's colours."""
        sample = sample_of(np.moveaxis(planes, 1, -1))
        return sample if self._transform is None else sample @ self._transform.T


def demosaic(
    planes: np.ndarray,
    order: BayerOrder,
    size: tuple[int, int],
    out: np.ndarray | None = None,
    display: ToneMapper | None = None,
    threads: Threads = _ONE_THREAD,
    camera: Camera | None = None,
) -> np.ndarray:
    """`(T, 4, H/2, W/2)` to `(T, H, W, 3)`: linear float32, or with a display uint8 in the same pass.

    `out` must be contiguous. A `camera` brings its white balance and colour matrix.
    """
    if out is None:
        out = np.empty((len(planes), *size, 3), np.uint8 if display else np.float32)
    # One signature serves arrays in read-only shared memory and writable ones, so it compiles once.
    planes = np.ascontiguousarray(planes, np.float32).view()
    planes.flags.writeable = False
    balance = np.array((camera and camera.white_balance) or (1, 1, 1), np.float32)
    scale = display.gains / CURVE_STEPS if display else np.ones(3, np.float32)
    red, tone = plane_offsets(order)[0], _curve_terms(display.transfer) if display else None
    rows, least = out.reshape(len(out), size[0], -1), 1 + _LEAST_PIXELS_PER_THREAD // math.prod(size)
    if camera and camera.colour_matrix:
        # The filters assume that the colours are alike, so the balance goes before them and the matrix after.
        matrix = tuple((scale[:, None] * np.array(camera.colour_matrix, np.float32)).ravel())
        threads.run(
            _demosaic_and_mix, len(planes), planes, red, tuple(balance), matrix, tone, rows, least=least
        )
    else:
        ring_type = np.dtype(np.int16 if display else np.float32)
        threads.run(
            _demosaic, len(planes), planes, red, tuple(balance * scale), tone, ring_type, rows, least=least
        )
    return out


@cache
def _curve_terms(transfer: Transfer) -> tuple[np.float32, ...]:
    """Where the curve's straight toe ends, its slope, and the rest as a polynomial in the value's root.

    That is within a fifth of a level, and unlike a table it vectorises.
    """
    toe, slope = (SRGB_TOE, SRGB_SLOPE) if transfer == "linear" else (1, 1)
    roots = np.interp(np.cos(np.linspace(0, np.pi, 64)), (-1, 1), (SRGB_TOE**0.5, 1))
    terms = np.polynomial.polynomial.polyfit(roots, _WHITE * linear_to_srgb(roots**2), 5)
    return tuple(np.array([toe, _WHITE * slope, *terms], np.float32))


@_kernel
def _demosaic(
    first: int,
    end: int,
    planes: np.ndarray,
    red: tuple[int, int],
    gains: Gains,
    tone: Tone,
    ring_type: np.dtype,
    out: np.ndarray,
) -> None:
    """`out` is `(T, H, 3 * W)`."""
    cells = planes.shape[3]
    # The last five rows of the mosaic: each one's red or blue, and its green, with a cell of border.
    ring, spare = np.empty((5, 2, cells + 2), ring_type), np.empty(6 * cells, out.dtype)
    _walk(planes[first:end], red[0], red[1], gains, tone, ring, spare, out[first:end])


@_kernel
def _demosaic_and_mix(
    first: int,
    end: int,
    planes: np.ndarray,
    red: tuple[int, int],
    gains: Gains,
    m: tuple[np.float32, ...],
    tone: Tone,
    out: np.ndarray,
) -> None:
    """As `_demosaic`, but with the matrix `m`, given row by row, between the filters and the tone curve."""
    linear = np.empty((1, *out.shape[1:]), np.float32)
    ring, spare = np.empty((5, 2, planes.shape[3] + 2), np.float32), np.empty(6 * planes.shape[3], np.float32)
    for frame in range(first, end):
        _walk(planes[frame : frame + 1], red[0], red[1], gains, None, ring, spare, linear)
        for row in range(out.shape[1]):
            values, target = linear[0, row], out[frame, row]
            for x in range(len(values) // 3):
                r, g, b = values[3 * x], values[3 * x + 1], values[3 * x + 2]
                spare[3 * x] = m[0] * r + m[1] * g + m[2] * b
                spare[3 * x + 1] = m[3] * r + m[4] * g + m[5] * b
                spare[3 * x + 2] = m[6] * r + m[7] * g + m[8] * b
            for x in range(len(target)):
                target[x] = spare[x] if tone is None else (_curved(spare[x], tone) + 2) >> 2


@_subroutine
def _walk(
    planes: np.ndarray,
    red_row: int,
    red_column: int,
    gains: Gains,
    tone: Tone,
    ring: np.ndarray,
    spare: np.ndarray,
    out: np.ndarray,
) -> None:
    is_odd = out.shape[2] < len(spare)  # Then the last cell does not fit, so rows go through `spare`.
    for frame in range(len(planes)):
        for row in range(-2, out.shape[1] + 2):
            # Outside the frame, the nearest cell repeats.
            is_blue, cell_row = (row + red_row) & 1, min(max(row >> 1, 0), planes.shape[2] - 1)
            _load_row(planes[frame, 3 * is_blue, cell_row], gains[2 * is_blue], tone, ring[row % 5, 0])
            _load_row(planes[frame, 1 + is_blue, cell_row], gains[1], tone, ring[row % 5, 1])
            if row >= 2:
                target = out[frame, row - 2]
                _filter_row(ring, row - 2, is_blue, red_column ^ is_blue, tone, spare if is_odd else target)
                for x in range(len(target) if is_odd else 0):
                    target[x] = spare[x]


@_subroutine
def _load_row(values: np.ndarray, gain: np.float32, tone: Tone, target: np.ndarray) -> None:
    """The filters' taps are in sixteenths. Floats make up for that here, and integers in `_level`."""
    if tone is None:
        for x in range(len(values)):
            target[x + 1] = values[x] * (gain * np.float32(1 / 16))
    else:
        for x in range(len(values)):
            target[x + 1] = _curved(values[x] * gain, tone)
    target[0], target[-1] = target[1], target[-2]


@_subroutine
def _curved(value: np.float32, tone: Any) -> np.int32:
    """From a share of white to quarter levels of the display."""
    f, (toe, slope, a, b, c, d, e, g) = np.float32, tone
    value = value if value > f(0) else f(0)  # NaN too.
    value = value if value < f(1) else f(1)
    root = np.sqrt(value)
    curved = a + root * (b + root * (c + root * (d + root * (e + root * g))))
    return np.int32((curved if value > toe else slope * value) + f(0.5))


@_subroutine
def _filter_row(
    ring: np.ndarray, centre: int, is_blue: int, green_first: int, tone: Tone, target: np.ndarray
) -> None:
    """A row holds green and its `own` colour. The `other` colour lies in the rows next to it."""
    top, up, middle = ring[(centre - 2) % 5], ring[(centre - 1) % 5], ring[centre % 5]
    down, bottom = ring[(centre + 1) % 5], ring[(centre + 2) % 5]
    # Cells are unsigned, which spares the test for a negative index.
    one, left, green_left = np.uint64(1), np.uint64(green_first), np.uint64(1 - green_first)
    for x in range(len(target) // 6):
        before = np.uint64(x)
        cell, after = before + one, before + one + one
        a, b = before + left, cell + left  # In the plane that lies between: the cells on either side.
        own = middle[0, cell]
        far = _sum(middle[0, before], middle[0, after], top[0, cell], bottom[0, cell])
        near = _sum(middle[1, a], middle[1, b], up[1, cell], down[1, cell])
        corners = _sum(up[0, a], up[0, b], down[0, a], down[0, b])
        green, other = _mix(8, own, 4, near, -2, far), _mix(12, own, 4, corners, -3, far)
        at_colour = _pixel(_times(16, own), green, other, is_blue)

        a, b = before + green_left, cell + green_left
        green = middle[1, cell]
        beside, above = np.add(middle[0, a], middle[0, b]), np.add(up[0, cell], down[0, cell])
        far_beside = np.add(middle[1, before], middle[1, after])
        far_above = np.add(top[1, cell], bottom[1, cell])
        shared = np.add(_times(10, green), _times(-2, _sum(up[1, a], up[1, b], down[1, a], down[1, b])))
        own = np.add(shared, _mix(8, beside, -2, far_beside, 1, far_above))
        other = np.add(shared, _mix(8, above, -2, far_above, 1, far_beside))
        at_green = _pixel(own, _times(16, green), other, is_blue)

        pair = at_green + at_colour if green_first else at_colour + at_green
        target[6 * x], target[6 * x + 1] = _level(pair[0], tone), _level(pair[1], tone)
        target[6 * x + 2], target[6 * x + 3] = _level(pair[2], tone), _level(pair[3], tone)
        target[6 * x + 4], target[6 * x + 5] = _level(pair[4], tone), _level(pair[5], tone)


# numba's operators would widen integers to 64 bits. NumPy's functions keep the type.


@_subroutine
def _sum(a: Any, b: Any, c: Any, d: Any) -> Any:
    return np.add(np.add(a, b), np.add(c, d))


@_subroutine
def _times(tap: int, value: Any) -> Any:
    return np.multiply(type(value)(tap), value)


@_subroutine
def _mix(tap_a: int, a: Any, tap_b: int, b: Any, tap_c: int, c: Any) -> Any:
    return np.add(np.add(_times(tap_a, a), _times(tap_b, b)), _times(tap_c, c))


@_subroutine
def _pixel(own: Any, green: Any, other: Any, is_blue: int) -> tuple[Any, Any, Any]:
    return (other, green, own) if is_blue else (own, green, other)


@_subroutine
def _level(value: Any, tone: Tone) -> Any:
    if tone is None:
        return value
    n = np.int16  # Rounded, from sixteenths of quarter levels.
    return np.uint8(min(max(n(n(value + n(32)) >> n(6)), n(0)), n(255)))
