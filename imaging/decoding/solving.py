"""Solves one measurement. The result depends on that measurement, its camera state and the model alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from subframes.errors import InputError, SettingError
from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.camera.model import Camera
from subframes.imaging.solvers.registry import build_solver
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.solvers.white_level import WhiteLevel
from subframes.imaging.tracking.state import CameraState

_NEVER_SATURATED = 1e4


@dataclass
class Solution:
    """A result that still lies in its solver's buffers, and so is valid only until that solves again."""

    camera: Camera
    results: list[np.ndarray]
    white: np.ndarray
    is_reversed: bool
    method: str

    def write(self, out: np.ndarray, first: int = 0, result: int = 0) -> np.ndarray:
        """Fills `out` with the subframes from number `first` on. Result 1 is their posterior deviation."""
        # A video run backwards is still a video, so one mask serves both directions.
        source = self.results[result][:, ::-1] if self.is_reversed else self.results[result]
        by_plane = out.swapaxes(0, 1) if self.camera.bayer else out[None]
        np.multiply(source[:, first : first + len(out)], self.white[:, None, None, None], out=by_plane)
        return out

    def arrays(self) -> list[np.ndarray]:
        """Each result as a new array of the camera's `solved_shape`."""
        shape = self.camera.solved_shape
        return [self.write(np.empty(shape, np.float32), 0, index) for index in range(len(self.results))]


class MeasurementSolver:
    """A method that is prepared for one camera. Use it from one thread at a time."""

    def __init__(self, camera: Camera, settings: SolverSettings, threads: int) -> None:
        _check_can_reuse(settings)
        self._camera, self._settings = camera, settings
        mask = solver_mask(camera)
        # What a pixel reads that never opens, or is marked as bad, says nothing of the scene.
        self._blind = np.nonzero(~mask.any(axis=2))
        self._white_level = WhiteLevel(mask)
        self._last: tuple[int, np.ndarray] | None = None
        self._solver = build_solver(mask, settings, threads, camera.bayer)

    @property
    def description(self) -> str:
        """What made the latest subframes: the method, and for a network its model and provider."""
        return self._solver.description

    def solve(self, counts: np.ndarray, state: CameraState, sequence: int, posterior: bool) -> Solution:
        """`counts` is `(planes, buckets, H, W)`. `sequence` matters only to messages, and to `still`."""
        if posterior:
            _check_has_posterior(self._settings)
        light = self._camera.signal_of(counts)
        light[self._blind] = 0
        white = self._white_level(light)
        if not np.isfinite(white).all():
            raise InputError(f"measurement {sequence} holds NaN or infinite values")
        if self._settings.still is not None:
            white = self._held_white(white, sequence)
        divisor = np.where(white > 0, white, 1)[:, None]
        ceiling = np.minimum(self._camera.saturation(counts.dtype) / divisor, _NEVER_SATURATED)
        scaled = np.ascontiguousarray(light / divisor[..., None, None])
        results = [x for x in self._solver.solve(scaled, ceiling, posterior) if x is not None]
        is_reversed = self._camera.order == "alternate" and state.position == 1
        return Solution(self._camera, results, white, is_reversed, self.description)

    def warm_up(self, posterior: bool) -> None:
        """Does the one-off work of a first measurement, so that the first real one is not late."""
        grey = self._camera.counts_of(self._camera.mask.sum(axis=-3))
        self.solve(planes_of(grey, self._camera), CameraState(), 0, posterior).arrays()
        self._last = None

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


def planes_of(measurement: np.ndarray, camera: Camera) -> np.ndarray:
    """A frame as the camera delivers it, or its Bayer planes, as `(planes, buckets, H, W)`."""
    if measurement.shape != camera.planes_shape:
        camera.check_measurement_shape(measurement.shape)
        measurement = camera.readout(measurement)
        measurement = split_planes(measurement, camera.bayer) if camera.bayer else measurement
    return measurement.reshape(-1, camera.buckets, *measurement.shape[-2:])


def solver_mask(camera: Camera) -> np.ndarray:
    """The calibrated mask as solvers take it: `(planes, buckets, T, H, W)`."""
    mask = camera.mask.reshape(camera.buckets, camera.subframes, *camera.size)
    return split_planes(mask, camera.bayer) if camera.bayer else mask[None]


def check_settings(
    camera: Camera, settings: SolverSettings, posterior: bool = False, needs_provider: bool = True
) -> None:
    """Raises what a `Decoder` would, as far as that can be known without preparing the method.

    Without `needs_provider`, a GPU that is missing now is no error, since it may appear later.
    """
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
            lacks_provider = isinstance(error, ProviderError)
            if not may_fall_back(error, settings) and (needs_provider or not lacks_provider):
                raise SettingError("provider" if lacks_provider else "model", str(error)) from error


def _check_can_reuse(settings: SolverSettings) -> None:
    if settings.still is not None and settings.method not in ("auto", "net"):
        raise SettingError("still", f"only a network reuses its frames, not {settings.method}")


def _check_has_posterior(settings: SolverSettings) -> None:
    if settings.method in ("net", "gap-tv"):
        raise SettingError("method", f"{settings.method} gives no posterior; use bayes or bayes-wavelet")
