"""Solves one measurement. The result depends on that measurement, its camera state and the model alone."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.errors import InputError, SettingError
from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.edges import EdgeStrip
from subframes.imaging.decoding.solution import Solution, has_diverged
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.jit import kernel
from subframes.imaging.solvers.base import DeviceFrames, Solver, Tile
from subframes.imaging.solvers.registry import build_solver
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.solvers.white_level import WhiteLevel
from subframes.imaging.tracking.planes import planes_of
from subframes.imaging.tracking.sample import mask_index, patterns_of
from subframes.imaging.tracking.state import CameraState, Pose
from subframes.imaging.tracking.warp import known_area, moved
from subframes.logs import log

_NEVER_SATURATED = 1e4
# With fewer steps than this, a method may still be swinging towards its result, as the user asked.
_FEW_STEPS = 10
# In pixels. Where the mask has come in from further beyond its calibrated edge, it is not known.
_EDGE_SLACK = 0.25
_MOST_CACHED_BYTES = 2**28


class _PreparedMask(NamedTuple):
    planes: np.ndarray
    blind: np.ndarray
    """The pixels that never open, or are marked as bad. What they read says nothing of the scene."""
    white_level: WhiteLevel
    power: float
    edge: EdgeStrip | None


class MeasurementSolver:
    """A method that is prepared for one camera. Use it from one thread at a time."""

    def __init__(self, camera: Camera, settings: SolverSettings, threads: int) -> None:
        _check_can_reuse(settings)
        self._camera, self._settings, self._threads = camera, settings, threads
        self._masks: dict[int, _PreparedMask] = {}
        self._pose = Pose()
        self._mask = self._mask_for(0, self._pose)
        self._solver = build_solver(self._mask.planes, settings, threads, camera.bayer)
        self._light = np.empty(self._mask.planes[:, :, 0].shape, float32)
        flat = camera.flat
        flats = None if flat is None else np.broadcast_to(flat, (camera.buckets, *camera.size))
        self._per_flat = None if flats is None else np.ascontiguousarray(1 / _as_planes(flats, camera))
        # A solver takes one ceiling for a plane, so it is that of the pixels which saturate first.
        self._least_per_flat = 1 if self._per_flat is None else self._per_flat.min(axis=(2, 3))
        self._last: tuple[int, np.ndarray] | None = None
        self.description = self._solver.description
        """What made the latest subframes: the method, and for a network its model and provider."""

    def solve(
        self,
        counts: np.ndarray,
        state: CameraState,
        sequence: int,
        posterior: bool,
        for_display: bool = False,
    ) -> Solution:
        """`counts` is `(planes, buckets, H, W)`. `sequence` matters only to messages, and to `still`.

        With `for_display`, a GPU keeps the frames, and the caller takes them by `Solution.encoded`.
        """
        if posterior:
            _check_has_posterior(self._settings)
        camera = self._camera
        if (mask := self._mask_for(mask_index(camera, state.position), state.pose)) is not self._mask:
            self._solver.set_mask(mask.planes)
            self._mask = mask
        scaled, ceiling, white = self._scaled(counts, state, sequence)
        on_device = None
        if not for_display:
            results = _results_of(self._solver, scaled, ceiling, posterior)
        elif isinstance(found := self._solver.solve_for_display(scaled, ceiling), DeviceFrames):
            on_device, results = found, [[Tile(0, 0, 0, found.sample)]]
        else:
            results = [found]
        self.description = self._solver.description
        is_reversed = camera.order == "alternate" and state.position == 1
        solution = Solution(camera, sequence, results, white, is_reversed, self.description, on_device)
        is_cut_short = (self._settings.steps or _FEW_STEPS) < _FEW_STEPS
        if not is_cut_short and has_diverged(results[0], scaled, mask.power):
            self._solver.forget()
            if self._settings.method != "auto" or posterior:
                raise solution.diverged()
            log.warning("falling back to gap-tv", sequence=sequence, cause=f"{self.description} diverged")
            fallback = build_solver(mask.planes, SolverSettings(method="gap-tv"), self._threads)
            solution.results, solution.on_device = _results_of(fallback, scaled, ceiling, False), None
            solution.method = self.description = f"{fallback.description}, as {self.description} diverged"
            if has_diverged(solution.results[0], scaled, mask.power):
                raise solution.diverged()
        return solution

    def warm_up(self, posterior: bool, for_display: bool = False) -> None:
        """Does the one-off work of a first measurement, so that the first real one is not late."""
        grey = self._camera.counts_of(self._camera.mask.sum(axis=-3))
        counts = planes_of(grey, self._camera)
        self.solve(counts, CameraState(), 0, posterior).arrays()
        if for_display:
            self.solve(counts, CameraState(), 0, False, True).encoded(ToneMapper(DisplaySettings(), "linear"))
        self._scaled(np.zeros(counts.shape, np.uint16), CameraState(), 0)
        self._last = None

    def _mask_for(self, index: int, pose: Pose) -> _PreparedMask:
        if pose != self._pose:
            self._masks, self._pose = {}, pose
        if prepared := self._masks.get(index):
            return prepared
        planes, edge = _moved_mask(self._camera, index, pose)
        sample = planes[..., :: 1 + planes.shape[-2] // 32, :]
        power = float(np.vdot(sample, sample)) * planes.shape[2] / sample.size
        prepared = _PreparedMask(planes, np.flatnonzero(~planes.any(axis=2)), WhiteLevel(planes), power, edge)
        if not self._masks or (len(self._masks) + 1) * planes.nbytes <= _MOST_CACHED_BYTES:
            self._masks[index] = prepared
        return prepared

    def _scaled(
        self, counts: np.ndarray, state: CameraState, sequence: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The light and its ceiling `(P, B)` in units of each plane's white, and that white `(P,)`."""
        camera, light = self._camera, self._light
        top = np.iinfo(counts.dtype).max if counts.dtype.kind in "ui" else np.inf
        black, clip, gain = (
            np.full(camera.buckets, x, float32)
            for x in (state.black or camera.black, state.white or camera.white or top, camera.gain)
        )
        _to_light(_for_kernel(counts), black, self._per_flat, light)
        light.ravel()[self._mask.blind] = 0
        if self._mask.edge:
            self._mask.edge.fill(light)
        white = self._mask.white_level(light) / gain[0]
        if not np.isfinite(white).all():
            raise InputError(f"measurement {sequence} holds NaN or infinite values")
        if self._settings.still is not None:
            white = self._held_white(white, sequence)
        scale = 1 / (np.where(white > 0, np.maximum(white, float32(1e-30)), float32(1))[:, None] * gain)
        light *= scale[..., None, None]
        return light, np.minimum((clip - black) * self._least_per_flat * scale, _NEVER_SATURATED), white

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


def solver_mask(camera: Camera, index: int = 0) -> np.ndarray:
    """The camera's calibrated mask number `index`, as solvers take it: `(planes, buckets, T, H, W)`."""
    return _as_planes(camera.masks[index].reshape(camera.buckets, -1, *camera.size), camera)


def _moved_mask(camera: Camera, index: int, pose: Pose) -> tuple[np.ndarray, EdgeStrip | None]:
    """Only the modulator's patterns move. The sensor's bad pixels stay closed where they are."""
    if not pose.is_moved:
        return solver_mask(camera, index), None
    mask, is_known = moved(patterns_of(camera, index), pose), known_area(pose, camera.size, _EDGE_SLACK)
    rows, columns = np.nonzero(~is_known)
    # A border may be dark, so the strip is as open as the mask beside it, which `moved` has repeated there.
    for side in np.unique(sides := 4 * rows // camera.size[0] * 4 + 4 * columns // camera.size[1]):
        part = ..., rows[sides == side], columns[sides == side]
        mask[part] = mask[part].mean(axis=(1, 2), keepdims=True)
    if camera.bad_pixels is not None:
        mask[..., camera.bad_pixels] = 0
    planes = _as_planes(mask, camera)
    return planes, EdgeStrip(planes, _as_planes(is_known, camera)) if rows.size else None


def _for_kernel(counts: np.ndarray) -> np.ndarray:
    """Counts in one of two forms, so that the kernel is compiled no more often than that."""
    with np.errstate(over="ignore"):
        counts = np.ascontiguousarray(
            counts, np.uint16 if np.can_cast(counts.dtype, np.uint16) else float32
        ).view()
    counts.flags.writeable = False
    return counts


@kernel
def _to_light(counts: np.ndarray, black: np.ndarray, per_flat: np.ndarray | None, light: np.ndarray) -> None:
    for plane in range(counts.shape[0]):
        for bucket in range(counts.shape[1]):
            source, target, level = counts[plane, bucket].ravel(), light[plane, bucket].ravel(), black[bucket]
            if per_flat is None:
                for n in range(len(target)):
                    target[n] = float32(source[n]) - level
            else:
                gains = per_flat[plane, bucket].ravel()
                for n in range(len(target)):
                    target[n] = (float32(source[n]) - level) * gains[n]


def _as_planes(images: np.ndarray, camera: Camera) -> np.ndarray:
    return split_planes(images, camera.bayer) if camera.bayer else images[None]


def _results_of(solver: Solver, light: np.ndarray, ceiling: np.ndarray, posterior: bool) -> list[list[Tile]]:
    if not posterior:
        return [solver.solve_tiles(light, ceiling)]
    results = [x for x in solver.solve(light, ceiling, True) if x is not None]
    return [[Tile(plane, 0, 0, frames) for plane, frames in enumerate(x)] for x in results]


def check_settings(
    camera: Camera, settings: SolverSettings, posterior: bool = False, may_wait_for_gpu: bool = False
) -> None:
    """Raises what a `Decoder` would, as far as that can be known without preparing the method.

    With `may_wait_for_gpu`, a GPU that is missing now is no error, since it may appear later.
    """
    _check_can_reuse(settings)
    if posterior:
        _check_has_posterior(settings)
    if settings.method in ("auto", "net"):
        from subframes.imaging.solvers.auto import may_fall_back
        from subframes.imaging.solvers.net.providers import GpuMissingError, ProviderError
        from subframes.imaging.solvers.net.solver import check_network

        try:
            check_network(solver_mask(camera), settings)
        except InputError as error:
            if may_fall_back(error, settings) or (may_wait_for_gpu and isinstance(error, GpuMissingError)):
                return
            key = "provider" if isinstance(error, ProviderError) else "model"
            raise SettingError(key, str(error)) from error


def _check_can_reuse(settings: SolverSettings) -> None:
    if settings.still is not None and settings.method not in ("auto", "net"):
        raise SettingError("still", f"only a network reuses its frames, not {settings.method}")


def _check_has_posterior(settings: SolverSettings) -> None:
    if settings.method in ("net", "gap-tv"):
        raise SettingError("method", f"{settings.method} gives no posterior; use bayes or bayes-wavelet")
