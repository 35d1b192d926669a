"""The simulator's loops over every pixel of every subframe."""

from __future__ import annotations

import numpy as np

from subframes.imaging.jit import kernel, subroutine


@kernel
def integrate(
    frames: np.ndarray,
    curves: np.ndarray,
    channels: np.ndarray,
    mask: np.ndarray,
    is_reversed: bool,
    light: np.ndarray,
) -> None:
    """Adds `sum_t(mask[t] * curves[t, frames[t]])` to `(H, W)` light. The mask may run in reverse.

    `frames` is uint8 `(T, H, W * C)`, and each pixel takes the channel that the 2x2 tile `channels` names.
    """
    height, width = light.shape
    depth, values = frames.shape[2] // width, np.empty(width, np.float32)
    for y in range(height):
        target = light[y]
        for t in range(len(frames)):
            row, curve, transmission = (
                frames[t, y],
                curves[t],
                mask[len(mask) - 1 - t if is_reversed else t, y],
            )
            for parity in range(2):
                source = np.uint64(parity * depth + channels[y & 1, parity])
                for x in range(parity, width, 2):
                    values[np.uint64(x)] = curve[row[source]]
                    source += np.uint64(2 * depth)
            for x in range(width):
                target[x] += transmission[x] * values[x]


@kernel
def draw_sprite(
    sprite: np.ndarray, matrix: tuple[float, ...], box: tuple[int, ...], frame: np.ndarray
) -> None:
    """Lays a sprite over a uint8 `(H, W, C)` frame, with bilinear sampling.

    The sprite is premultiplied RGBA, a uint32 a pixel, with a clear border. `matrix` takes a pixel's column,
    row and 1 to the sprite's column, and then to its row. `box` is the top, bottom, left and right to fill.
    """
    (height, width), depth, pixels = sprite.shape, frame.shape[2], sprite.reshape(-1)
    du, dv = int(65536 * matrix[0]), int(65536 * matrix[3])  # Places are in 1/65536 of a pixel.
    for y in range(max(box[0], 0), min(box[1], len(frame))):
        first_u, first_v = int(65536 * (matrix[1] * y + matrix[2])), int(65536 * (matrix[4] * y + matrix[5]))
        target = frame[y].reshape(-1)
        for x in range(max(box[2], 0), min(box[3], frame.shape[1])):
            u, v = first_u + du * x, first_v + dv * x
            if not (0 <= u >> 16 < width - 1 and 0 <= v >> 16 < height - 1):
                continue
            at = (v >> 16) * width + (u >> 16)
            a, b = np.int64(pixels[np.uint64(at)]), np.int64(pixels[np.uint64(at + 1)])
            c, d = np.int64(pixels[np.uint64(at + width)]), np.int64(pixels[np.uint64(at + width + 1)])
            if (a ^ b) | (a ^ c) | (a ^ d):
                a = _blend(_blend(a, b, u >> 8 & 255), _blend(c, d, u >> 8 & 255), v >> 8 & 255)
            if a:
                clear = 255 - (a >> 24)
                for channel in range(depth):
                    place = np.uint64(depth * x + channel)
                    under = (np.int64(target[place]) * clear * 257 + 32768) >> 16
                    target[place] = min(under + (a >> 8 * channel & 255), 255)


@subroutine
def _blend(a: int, b: int, share: int) -> int:
    """Mixes four bytes at once, as two pairs with room between them. `share` is that of `b`, in 1/256."""
    even = ((a & 0xFF00FF) * (256 - share) + (b & 0xFF00FF) * share + 0x800080) >> 8
    odd = (a >> 8 & 0xFF00FF) * (256 - share) + (b >> 8 & 0xFF00FF) * share + 0x800080
    return even & 0xFF00FF | odd & 0xFF00FF00
