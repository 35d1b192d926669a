"""A built-in scene of small, bright, fast objects on a dark ground."""

from __future__ import annotations

import numpy as np

from subframes.imaging.isp.srgb import linear_to_srgb

_GROUND = 0.02
_SAMPLES = 4


class Sparks:
    """Discs of 2 to 9 pixels that cross 6 to 24 pixels in an exposure, and rebound from the frame's edges.

    `shutter` is how long each frame lasts, in exposures. The objects are blurred along their path by that.
    """

    def __init__(self, size: tuple[int, int], colour: bool, shutter: float = 0, seed: int = 0) -> None:
        rng, count = np.random.default_rng(seed), int(np.clip(size[0] * size[1] // 4000, 3, 40))
        self._size, self._shutter = np.array(size), shutter
        self._starts, self._radii = rng.random((count, 2)) * size, rng.uniform(1, 4.5, count)
        angles = rng.uniform(0, 2 * np.pi, count)
        self._velocities = rng.uniform(6, 24, (count, 1)) * np.stack([np.sin(angles), np.cos(angles)], axis=1)
        warmth = rng.uniform(0, 1, (count, 1)) * ([0, 0.5, 0.9] if colour else [0.5])
        self._lights = 0.95 * (1 - warmth)
        rows, columns = np.ogrid[: size[0], : size[1]]
        ground = _GROUND * (1 + 0.4 * np.sin(rows / 19) * np.cos(columns / 27))
        self._ground = np.repeat(_encoded(ground)[..., None], warmth.shape[1], axis=-1)

    def places(self, time: float) -> np.ndarray:
        """`(count, 2)`: the row and column of each object after `time` exposures."""
        last = self._size - 1
        return last - np.abs((self._starts + self._velocities * time) % (2 * last) - last)

    def at(self, time: float, out: np.ndarray | None = None) -> np.ndarray:
        """The uint8 sRGB frame after `time` exposures."""
        frame = np.empty_like(self._ground) if out is None else out.reshape(self._ground.shape)
        frame[:] = self._ground
        instants = time + self._shutter * ((np.arange(_SAMPLES) + 0.5) / _SAMPLES - 0.5)
        paths = np.stack([self.places(instant) for instant in instants], axis=1)
        for path, radius, light in zip(paths, self._radii, self._lights, strict=True):
            top, left = np.maximum(path.min(axis=0) - radius - 1, 0).astype(int)
            bottom, right = np.minimum(path.max(axis=0) + radius + 2, self._size).astype(int)
            rows, columns = np.arange(top, bottom)[:, None, None], np.arange(left, right)[:, None]
            cover = (
                (radius + 0.5 - np.hypot(rows - path[:, 0], columns - path[:, 1])).clip(0, 1).mean(axis=-1)
            )
            patch = frame[top:bottom, left:right]
            np.maximum(patch, _encoded(cover[..., None] * light), out=patch)
        return frame if frame.shape[2] == 3 else frame[..., 0]


def _encoded(light: np.ndarray) -> np.ndarray:
    return np.rint(255 * linear_to_srgb(light)).astype(np.uint8)
