"""From a camera's measurements to its subframes. The graph and the command line both run this."""

from __future__ import annotations

from typing import Any

import numpy as np

from subframes.errors import InputError, SettingError
from subframes.imaging.analysis.mask_check import MaskMonitor
from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.camera.model import Camera
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.imaging.solvers.registry import build_solver
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.solvers.white_level import WhiteLevel
from subframes.process import available_cores

_NEVER_SATURATED = 1e4


class Reconstructor:
    """Prepares a method for one camera, then turns measurements into subframes. Use it from one thread.

    The keywords are those of `SolverSettings`. Subframes are float32 and linear, in the measurement's own
    units above black.
    """

    def __init__(self, camera: Camera, **settings: Any) -> None:
        self.camera = camera
        self.settings = SolverSettings(**settings)
        mask = solver_mask(camera)
        self._planes_shape = (len(mask), camera.buckets, *mask.shape[-2:])
        self._mask_monitor = MaskMonitor(camera) if self.settings.check_mask else None
        # What a pixel reads that never opens, or is marked as bad, says nothing of the scene.
        self._blind = np.nonzero(~mask.any(axis=2))
        self._white_level = WhiteLevel(mask)
        self._last: tuple[int, np.ndarray] | None = None
        _check_can_reuse(self.settings)
        self._solver = build_solver(
            mask, self.settings, self.settings.threads or available_cores(), camera.bayer
        )

    @property
    def description(self) -> str:
        """What made the latest subframes: the method, and for a network its model and provider."""
        return self._solver.description

    def __call__(
        self,
        measurement: np.ndarray,
        sequence: int = 0,
        display: ToneMapper | None = None,
        cycle: int | None = None,
    ) -> np.ndarray:
        """One measurement to `(T, H, W)`, or to `(T, H, W, 3)` for a Bayer camera; with a display, as uint8.

        `sequence` is the measurement's number, which matters only with `order: alternate` and `still`.
        """
        return self.frames_of(self.solve(measurement, sequence, False, cycle)[0], display)

    def with_posterior(
        self,
        measurement: np.ndarray,
        sequence: int = 0,
        display: ToneMapper | None = None,
        cycle: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The subframes, and the posterior standard deviation of each of their linear values."""
        solved, deviation = self.solve(measurement, sequence, True, cycle)
        return self.frames_of(solved, display), self.frames_of(deviation, None, is_deviation=True)

    def solve_into(
        self,
        counts: np.ndarray,
        sequence: int,
        out: np.ndarray,
        deviation: np.ndarray | None = None,
        *,
        cycle: int | None = None,
    ) -> None:
        """The step that the graph runs: from the camera's `planes_shape` to its `solved_shape`.

        If the mask does not fit, it raises `WrongMaskError`, though only once it has filled `out`.

        `cycle` is the place in the mask's cycle, where that does not follow from `sequence`.
        """
        if deviation is not None:
            _check_has_posterior(self.settings)
        light = self.camera.signal_of(counts.reshape(self._planes_shape))
        light[self._blind] = 0
        white = self._white_level(light)
        if not np.isfinite(white).all():
            raise InputError(f"measurement {sequence} holds NaN or infinite values")
        if self.settings.still is not None:
            white = self._held_white(white, sequence)
        divisor = np.where(white > 0, white, 1)[:, None]
        ceiling = np.minimum(self.camera.saturation(counts.dtype) / divisor, _NEVER_SATURATED)
        scaled = np.ascontiguousarray(light / divisor[..., None, None])
        estimate = self._solver.solve(scaled, ceiling, posterior=deviation is not None)
        for source, target in zip(estimate, (out, deviation), strict=True):
            if source is not None and target is not None:
                # A video run backwards is still a video, so one mask serves both directions.
                target = (
                    target[::-1] if self.camera.is_reversed(sequence if cycle is None else cycle) else target
                )
                by_plane = target.swapaxes(0, 1) if self.camera.bayer else target[None]
                np.multiply(source, white[:, None, None, None], out=by_plane)
        if self._mask_monitor:
            self._mask_monitor.check(light[:, 0], sequence)

    def _held_white(self, white: np.ndarray, sequence: int) -> np.ndarray:
        """Earlier frames serve only at the same scale, and never across a gap."""
        if (
            self._last
            and self._last[0] + 1 == sequence
            and np.allclose(white, self._last[1], rtol=0.15, atol=0)
        ):
            white = self._last[1]
        else:
            self._solver.forget()
        self._last = sequence, white
        return white

    def warm_up(self, posterior: bool = False) -> None:
        """Does the one-off work of a first measurement, so that the first real one is not late."""
        grey = self.camera.counts_of(self.camera.mask.sum(axis=-3))
        self.solve(grey, 0, posterior, None)
        self._last = None
        if self._mask_monitor:
            self._mask_monitor.reset()

    def solve(
        self, measurement: np.ndarray, sequence: int, posterior: bool, cycle: int | None
    ) -> list[np.ndarray]:
        """The first half of a call: subframes, and perhaps their deviation, in the `solved_shape`."""
        camera, measurement = self.camera, np.asarray(measurement)
        camera.check_measurement_shape(measurement.shape)
        measurement = camera.readout(measurement)
        counts = split_planes(measurement, camera.bayer) if camera.bayer else measurement
        results = [np.empty(camera.solved_shape, np.float32) for _ in range(1 + posterior)]
        self.solve_into(counts, sequence, *results, cycle=cycle)
        return results

    def frames_of(
        self, solved: np.ndarray, display: ToneMapper | None, is_deviation: bool = False
    ) -> np.ndarray:
        """The second half, which needs no solver and so is safe beside one in another thread."""
        if self.camera.bayer:
            from subframes.imaging.isp.demosaic import Demosaicker  # Monochrome needs no numba.

            return Demosaicker(self.camera, display, is_deviation)(solved)
        if display:
            display.update(solved)
        return display.encode(solved) if display else solved


def reconstruct(measurements: np.ndarray, camera: Camera, **settings: Any) -> np.ndarray:
    """One measurement, or N along a first axis, to `(N*T, H, W)` or `(N*T, H, W, 3)`."""
    measurements = np.asarray(measurements)
    if measurements.ndim <= 2 or camera.readout.accepts(measurements.shape):
        measurements = measurements[None]
    camera.check_measurement_shape(measurements.shape[1:])
    reconstructor = Reconstructor(camera, **settings)
    frames = np.empty((len(measurements), camera.subframes, *camera.frame_shape), np.float32)
    for sequence, measurement in enumerate(measurements):
        frames[sequence] = reconstructor(measurement, sequence)
    return frames.reshape(-1, *camera.frame_shape)


def check_settings(camera: Camera, settings: SolverSettings, posterior: bool = False) -> None:
    """Raises what a `Reconstructor` would, as far as that can be known without preparing the method."""
    _check_can_reuse(settings)
    if posterior:
        _check_has_posterior(settings)
    if settings.method in ("auto", "net"):
        from subframes.imaging.solvers.auto import may_fall_back
        from subframes.imaging.solvers.net.providers import ProviderError
        from subframes.imaging.solvers.net.solver import check_network

        try:
            check_network(solver_mask(camera), settings)
        except InputError as error:
            if not may_fall_back(error, settings):
                raise SettingError(
                    "provider" if isinstance(error, ProviderError) else "model", str(error)
                ) from error


def _check_can_reuse(settings: SolverSettings) -> None:
    if settings.still is not None and settings.method not in ("auto", "net"):
        raise SettingError("still", f"only a network reuses its frames, not {settings.method}")


def _check_has_posterior(settings: SolverSettings) -> None:
    if settings.method in ("net", "gap-tv"):
        raise SettingError("method", f"{settings.method} gives no posterior; use bayes or bayes-wavelet")


def solver_mask(camera: Camera) -> np.ndarray:
    """The mask as solvers take it: `(planes, buckets, T, H, W)`."""
    mask = camera.mask.reshape(camera.buckets, camera.subframes, *camera.size)
    return split_planes(mask, camera.bayer) if camera.bayer else mask[None]
