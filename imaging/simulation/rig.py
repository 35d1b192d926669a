"""A simulated rig: from the light of each subframe to the sensor's counts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera.bayer import mosaic_of
from subframes.imaging.camera.model import Camera
from subframes.imaging.camera.piezo import piezo_positions
from subframes.imaging.simulation.settings import RigSettings

# Each use of the seed draws from a stream of its own. A measurement's noise has only two numbers.
_GAINS, _HOT_PIXELS, _LOSSES = (0, 1), (0, 2), (0, 3)
_DRIFT_STEP = 1 / 32  # Pixels. A drifting mask is drawn again only once it has moved this far.
_LEAST_NORMAL_ELECTRONS = 30  # Above this, shot noise is as good as Gaussian.
_STILL_LEVEL = 0.8  # Of saturation.


class Rig:
    """A camera with the imperfections of `settings`. `Rig.of` makes one from the camera as it is designed.

    `camera` is what a perfect calibration finds before any drift, and `modulator` holds the patterns as
    they were designed, `(N, H, W)` or `(2, N, H, W)`.
    """

    def __init__(self, camera: Camera, settings: RigSettings, modulator: np.ndarray) -> None:
        self.camera, self.settings, self.modulator = camera, settings, modulator
        self._response = camera.flat
        if camera.bad_pixels is not None:
            self._response = ~camera.bad_pixels * (np.float32(1) if camera.flat is None else camera.flat)
        self._hot = _hot_pixels(camera.size, settings)
        self._drawn: dict[int, tuple[float, np.ndarray]] = {}

    @classmethod
    def of(cls, camera: Camera, settings: RigSettings) -> Rig:
        """The rig whose modulator shows the camera's mask."""
        if settings.step and camera.order == "cycle":
            raise InputError("a piezo moves one pattern to and fro, so it cannot have `order: cycle`")
        if settings.changes_mask and camera.return_mask is not None:
            raise InputError("a simulated rig makes its own way back, so leave `return_mask` out")
        if settings.step:
            camera = camera.replace(order="alternate")
        if settings.vignetting or settings.gain_spread:
            flat = _flat_field(camera.size, settings)
            camera = camera.replace(flat=flat if camera.flat is None else flat * camera.flat)
        if settings.hot_pixels:
            is_bad = np.zeros(camera.size, bool) if camera.bad_pixels is None else camera.bad_pixels.copy()
            is_bad.flat[_hot_pixels(camera.size, settings)[0]] = True
            camera = camera.replace(bad_pixels=is_bad)
        rig = cls(camera, settings, camera.patterns)
        if settings.changes_mask:
            # In the even light of a calibration, stray light cannot be told from a leak.
            indices = range(2 if settings.lag else len(camera.masks))
            masks = [np.minimum(rig._draw(index, 0) + np.float32(settings.stray), 1) for index in indices]
            way_back = masks.pop() if settings.lag else None
            rig.camera = camera.replace(patterns=np.concatenate(masks, axis=-3), return_mask=way_back)
        return rig

    def delivered(self) -> Iterator[int]:
        """The numbers of the exposures that are not lost."""
        if isinstance(self.settings.lost, list):
            lost = set(self.settings.lost)
            return (exposure for exposure in count() if exposure not in lost)
        rng, share = np.random.default_rng([self.settings.seed, *_LOSSES]), self.settings.lost
        blocks = (first + np.flatnonzero(rng.random(1024) >= share) for first in count(0, 1024))
        return (exposure for block in blocks for exposure in block.tolist())

    def mask_at(self, exposure: int) -> np.ndarray:
        """The mask that the light of this exposure really meets, in the order of time."""
        camera, settings = self.camera, self.settings
        if not settings.changes_mask:
            return camera.mask_at(exposure)
        index, progress = camera.mask_index(exposure), self.drift_progress(exposure)
        if index not in self._drawn or self._drawn[index][0] != progress:
            self._drawn[index] = progress, self._draw(index, progress)
        return np.flip(self._drawn[index][1], -3) if camera.is_reversed(exposure) else self._drawn[index][1]

    def drift_progress(self, exposure: int) -> float:
        """The share of the drift that has happened by this exposure."""
        settings = self.settings
        turn = abs(math.radians(settings.drift_rotation)) + abs(settings.drift_scale - 1)
        steps = math.ceil(
            (math.hypot(*settings.drift) + turn * math.hypot(*self.camera.size) / 2) / _DRIFT_STEP
        )
        progress = min(max((exposure - settings.drift_start) / settings.drift_over, 0), 1)
        return round(progress * steps) / steps if steps else 0

    def brightness(self, exposure: int) -> np.ndarray:
        """`(T,)`: the flickering light in each subframe, as a share of its peak."""
        camera, depth, cycles = self.camera, self.settings.flicker, 2 * self.settings.mains
        seconds = (camera.exposure or 1 / camera.fps) / camera.subframes
        middles = exposure / camera.fps + (np.arange(camera.subframes) + 0.5) * seconds
        ripple = np.sinc(cycles * seconds) * np.cos(2 * np.pi * cycles * middles)
        return ((1 + depth * ripple) / (1 + depth)).astype(np.float32)

    def measure(self, frames: np.ndarray, exposure: int, white: float) -> np.ndarray:
        """The counts from `(T, H, W)` or `(T, H, W, 3)` light, before its flicker.

        Noise is relative to `white`, the light of a white subframe. It depends on the seed and the number of
        the exposure alone.
        """
        frames = self.camera.raw_frames(frames.astype(np.float32, copy=False))
        if self.settings.flicker:
            frames = frames * self.brightness(exposure)[:, None, None]
        light = np.einsum("...thw,thw->...hw", self.mask_at(exposure), frames)
        if self.settings.stray:
            light += self.settings.stray * _plane_means(frames.sum(axis=0), self.camera)
        return self._sense(light, white, [exposure])

    def measure_encoded(
        self, frames: np.ndarray, curve: np.ndarray, exposure: int, white: float
    ) -> np.ndarray:
        """`measure(curve[frames], ...)` for uint8 frames, without ever holding them as floats."""
        from subframes.imaging.simulation.kernels import integrate

        camera = self.camera
        if camera.colour_transform is not None:
            return self.measure(curve.take(frames), exposure, white)
        is_rgb = camera.bayer and frames.ndim == 4
        channels = mosaic_of(np.broadcast_to(np.arange(3) * bool(is_rgb), (2, 2, 3)), camera.bayer or "RGGB")
        curves, mask = curve * self.brightness(exposure)[:, None], self.mask_at(exposure)
        light = np.zeros(camera.measurement_shape, np.float32)
        rows, is_reversed = (
            np.ascontiguousarray(frames).reshape(*frames.shape[:2], -1),
            camera.is_reversed(exposure),
        )
        buckets = (np.flip(mask, -3) if is_reversed else mask).reshape(-1, *mask.shape[-3:])
        for bucket, target in zip(buckets, light.reshape(-1, *camera.size), strict=True):
            integrate(rows, curves, channels, bucket, is_reversed, target)
        if self.settings.stray:
            step = 1 + 2 * (min(camera.size) // 128)  # It is odd, so that every colour is met.
            sample = camera.raw_frames(curve.take(frames[:, ::step, ::step]), is_whole=False)
            light += self.settings.stray * _plane_means(
                np.tensordot(self.brightness(exposure), sample, 1), camera
            )
        return self._sense(light, white, [exposure])

    def stills(self, white: float, frames: int) -> Iterator[np.ndarray]:
        """Calibration frames in even, white light: the dark, the flat, and then each pattern held still."""
        camera, settings = self.camera, self.settings
        held = camera.patterns
        if settings.changes_mask:
            masks = range(1 if settings.step else len(camera.masks))
            held = (
                np.concatenate([self._draw(index, 0, is_held=True) for index in masks], -3) + settings.stray
            )
        lamp = camera.raw_frames(np.ones((1, *camera.frame_shape), np.float32), is_whole=False)[0]
        saturation = float(np.min(camera.saturation(np.dtype(settings.dtype))))
        brightest = float(np.max(lamp * (1 if camera.flat is None else camera.flat)))
        lamp *= _STILL_LEVEL * (saturation if saturation < np.inf else camera.subframes * white) / brightest
        shape = camera.measurement_shape
        for number, transmission in enumerate([np.zeros(shape), np.ones(shape), *np.moveaxis(held, -3, 0)]):
            light = (lamp * transmission).astype(np.float32)
            yield np.stack([self._sense(light, white, [frame, 4 + number]) for frame in range(frames)])

    def _draw(self, index: int, progress: float, is_held: bool = False) -> np.ndarray:
        """One of the camera's masks as the sensor sees it, once that share of the drift has happened."""
        from subframes.imaging.camera.relay import Relay

        settings, subframes, size = self.settings, self.camera.subframes, self.camera.size
        # The mask's rows and columns fall on whole pixels if they can, as on a rig that was aligned.
        aligned = (np.array(size) * (settings.element - 1) / 2 + 0.5) % 1 - 0.5
        scale = 1 + progress * (settings.drift_scale - 1)
        rows, columns = aligned + progress * np.array(settings.drift)
        rotation = settings.rotation + progress * settings.drift_rotation
        relay = Relay(settings.element * scale, rotation, (rows, columns), settings.defocus)
        buckets = self.modulator.reshape(-1, *self.modulator.shape[-3:])
        if settings.step:
            places = piezo_positions(subframes, *(0, 0) if is_held else (settings.lag, settings.smear))[index]
            masks = [relay.project(bucket[:1], size, list(settings.step * places)) for bucket in buckets]
        else:
            masks = [relay.project(x[index * subframes : (index + 1) * subframes], size) for x in buckets]
        mask = np.stack(masks) if len(masks) == 2 else masks[0]
        mask *= (1 - settings.stray) * (1 - settings.leak)
        mask += (1 - settings.stray) * settings.leak
        return mask

    def _sense(self, light: np.ndarray, white: float, stream: list[int]) -> np.ndarray:
        """The sensor: from the light that falls on it to its counts."""
        camera, settings = self.camera, self.settings
        light = light if self._response is None else light * self._response
        places, levels = self._hot
        if len(places):
            light.reshape(camera.buckets, -1)[:, places] += camera.subframes * white * levels
        rng = np.random.default_rng([settings.seed, *stream])
        variance = np.float32(
            (settings.noise * white) ** 2 + ((camera.noise or 0) / np.mean(camera.gain)) ** 2
        )
        if settings.photons:
            electron, light = np.float32(white / settings.photons), np.maximum(light, 0)
            shot, dim = light * electron, np.flatnonzero(light < _LEAST_NORMAL_ELECTRONS * electron)
            light.flat[dim], shot.flat[dim] = rng.poisson(light.flat[dim] / electron) * electron, 0
            variance = shot + variance
        if settings.photons or variance:
            light = light + np.sqrt(variance) * rng.standard_normal(light.shape, dtype=np.float32)
        counts = camera.counts_of(light)
        if settings.bits:
            np.clip(np.rint(counts, out=counts), 0, 2**settings.bits - 1, out=counts)
        return counts.astype(settings.dtype, copy=False)


def _flat_field(size: tuple[int, int], settings: RigSettings) -> np.ndarray:
    """The light falls off with the square of the distance from the centre."""
    rows, columns = (np.arange(length, dtype=np.float32) - (length - 1) / 2 for length in size)
    radius = rows[:, None] ** 2 + columns**2
    gains = (
        np.random.default_rng([settings.seed, *_GAINS]).standard_normal(size, dtype=np.float32).clip(-4, 4)
    )
    return (1 - settings.vignetting * radius / radius.max()) * (1 + settings.gain_spread * gains)


def _hot_pixels(size: tuple[int, int], settings: RigSettings) -> tuple[np.ndarray, np.ndarray]:
    """Their places in the flattened frame, and their signals as shares of a white exposure."""
    rng, pixels = np.random.default_rng([settings.seed, *_HOT_PIXELS]), math.prod(size)
    places = rng.choice(pixels, round(settings.hot_pixels * pixels), replace=False)
    return places, rng.uniform(0.1, 1, len(places)).astype(np.float32)


def _plane_means(image: np.ndarray, camera: Camera) -> np.ndarray:
    """An image's mean, at the camera's size. On a Bayer sensor, each pixel gets that of its own colour."""
    if not camera.bayer:
        return image.mean()
    means = np.array([[image[row::2, column::2].mean() for column in (0, 1)] for row in (0, 1)])
    return np.tile(means, [(length + 1) // 2 for length in camera.size])[: camera.size[0], : camera.size[1]]
