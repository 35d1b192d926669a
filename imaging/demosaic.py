"""Bayer planes to RGB, by Malvar, He and Cutler's gradient-corrected 5x5 filters."""

from __future__ import annotations

import numba
import numpy as np

from subframes.imaging.bayer import BayerOrder, plane_offsets
from subframes.imaging.camera import Camera
from subframes.imaging.display import CURVE_STEPS, Display


class Demosaicker:
    """`demosaic` for a stream from one camera. It keeps the display, if there is one, adapted."""

    def __init__(self, camera: Camera, display: Display | None = None, is_deviation: bool = False) -> None:
        assert camera.bayer
        self._order, self._size, self._display = camera.bayer, camera.size, display
        self._is_deviation = is_deviation

    def __call__(self, planes: np.ndarray, out: np.ndarray | None = None, adapt: bool = True) -> np.ndarray:
        if self._display and adapt:
            self._display.follow(np.moveaxis(planes, 1, -1))
        if not self._is_deviation:
            return demosaic(planes, self._order, self._size, out, self._display)
        # The filters have negative taps, and a deviation must stay positive: each cell keeps its own.
        cells = np.stack([planes[:, 0], (planes[:, 1] + planes[:, 2]) / 2, planes[:, 3]], axis=-1)
        frames = cells.repeat(2, axis=1).repeat(2, axis=2)[:, : self._size[0], : self._size[1]]
        return np.positive(self._display.encode(frames) if self._display else frames, out=out)


def demosaic(
    planes: np.ndarray,
    order: BayerOrder,
    size: tuple[int, int],
    out: np.ndarray | None = None,
    display: Display | None = None,
) -> np.ndarray:
    """`(T, 4, H/2, W/2)` to `(T, H, W, 3)`: linear float32, or with a display uint8 in the same pass."""
    if out is None:
        out = np.empty((len(planes), *size, 3), np.uint8 if display else np.float32)
    # One signature serves arrays in read-only shared memory and writable ones, so it compiles once.
    planes = np.ascontiguousarray(planes, np.float32).view()
    planes.flags.writeable = False
    red_row, red_column = plane_offsets(order)[0]
    if display:
        _demosaic(planes, red_row, red_column, display.gains, display.curve, out)
    else:
        _demosaic(planes, red_row, red_column, None, None, out)
    return out


@numba.njit(cache=True, fastmath={"contract", "reassoc"}, nogil=True)
def _demosaic(
    planes: np.ndarray,
    red_row: int,
    red_column: int,
    gains: np.ndarray | None,
    curve: np.ndarray | None,
    out: np.ndarray,
) -> None:
    height, width = out.shape[1:3]
    rows = np.empty((5, 2 * planes.shape[3] + 4), np.float32)  # A ring of mosaic rows with borders.
    line = np.empty((3, width), np.float32)
    places = np.empty((3, width), np.uint16)
    for frame in range(len(planes)):
        for row in range(-2, height + 2):
            _gather_row(planes[frame], row, red_row, red_column, rows[row % 5])
            centre = row - 2
            if centre < 0:
                continue
            # On a blue row the two colours change roles, and so do the columns.
            is_blue = (centre + red_row) & 1
            _filter_row(rows, centre, red_column ^ is_blue, line[2 * is_blue], line[1], line[2 - 2 * is_blue])
            target = out[frame, centre].reshape(-1)
            if gains is None or curve is None:
                for x in range(width):
                    target[3 * x], target[3 * x + 1], target[3 * x + 2] = line[0, x], line[1, x], line[2, x]
            else:
                for channel in range(3):
                    _place_on_curve(line[channel], gains[channel], places[channel])
                for x in range(width):
                    for channel in range(3):
                        target[3 * x + channel] = curve[places[channel, x]]


@numba.njit(cache=True, inline="always")
def _gather_row(planes: np.ndarray, row: int, red_row: int, red_column: int, target: np.ndarray) -> None:
    """Outside the frame, the nearest cell repeats."""
    first_plane, cell_row = 2 * ((row + red_row) & 1), min(max(row >> 1, 0), planes.shape[1] - 1)
    even, odd = planes[first_plane + red_column, cell_row], planes[first_plane + 1 - red_column, cell_row]
    for cell in range(len(even)):
        target[2 * cell + 2], target[2 * cell + 3] = even[cell], odd[cell]
    target[0], target[1], target[-2], target[-1] = even[0], odd[0], even[-1], odd[-1]


@numba.njit(cache=True, fastmath={"contract", "reassoc"})
def _filter_row(
    rows: np.ndarray, centre: int, own_column: int, own: np.ndarray, green: np.ndarray, other: np.ndarray
) -> None:
    """`own` is the colour that this row holds, at columns of `own_column`'s parity."""
    top, up, middle = rows[(centre - 2) % 5], rows[(centre - 1) % 5], rows[centre % 5]
    down, bottom = rows[(centre + 1) % 5], rows[(centre + 2) % 5]
    f = np.float32
    # Both cases are computed for every pixel, so that the loop has no branch and vectorises.
    for x in range(len(own)):
        here = middle[x + 2]
        beside, above = middle[x + 1] + middle[x + 3], up[x + 2] + down[x + 2]
        far_beside, far_above = middle[x] + middle[x + 4], top[x + 2] + bottom[x + 2]
        corners = up[x + 1] + up[x + 3] + down[x + 1] + down[x + 3]
        green_at_colour = f(0.5) * here + f(0.25) * (beside + above) - f(0.125) * (far_beside + far_above)
        other_at_colour = f(0.75) * here + f(0.25) * corners - f(0.1875) * (far_beside + far_above)
        shared = f(0.625) * here - f(0.125) * corners
        own_at_green = shared + f(0.5) * beside - f(0.125) * far_beside + f(0.0625) * far_above
        other_at_green = shared + f(0.5) * above - f(0.125) * far_above + f(0.0625) * far_beside
        at_colour = (x & 1) == own_column
        own[x] = here if at_colour else own_at_green
        green[x] = green_at_colour if at_colour else here
        other[x] = other_at_colour if at_colour else other_at_green


@numba.njit(cache=True, inline="always")
def _place_on_curve(values: np.ndarray, gain: np.float32, places: np.ndarray) -> None:
    for x in range(len(values)):
        place = values[x] * gain + np.float32(0.5)
        place = place if place > 0 else np.float32(0)  # NaN too, which would index outside the curve.
        places[x] = np.int32(place if place < CURVE_STEPS else np.float32(CURVE_STEPS))
