"""From an ordered stream of measurements to their subframes and sidecar notes.

Decoding has two steps. Tracking is cheap and sequential, and leaves the camera's state in a measurement's
notes. Solving takes one tracked measurement alone, so any thread, replica or machine gives the same result.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from subframes.imaging.camera.model import Camera
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.tracking.planes import channels_of, planes_of, planes_to_track
from subframes.imaging.tracking.state import CameraState, WrongMaskError
from subframes.imaging.tracking.tracker import Tracker
from subframes.process import available_cores

if TYPE_CHECKING:
    from subframes.imaging.decoding.pool import SolverPool
    from subframes.imaging.decoding.solution import Solution
    from subframes.imaging.decoding.solving import MeasurementSolver


@dataclass
class Decoded:
    """One measurement's subframes: float32, linear, and in the measurement's own units above black."""

    camera: Camera
    measurement: Measurement
    """As it was tracked: its notes hold the camera's state."""
    solved: list[np.ndarray]
    """The subframes, and their posterior deviation if it was asked for, in the camera's `solved_shape`."""
    method: str

    @property
    def notes(self) -> dict[str, Any]:
        """The measurement's line in a sidecar."""
        item = self.measurement
        clock = {"host_ns": item.host_ns} if item.host_ns else {}
        return {**item.notes, "method": self.method, "sensor_seconds": item.sensor_seconds, **clock}

    def frames(self, display: ToneMapper | None = None) -> np.ndarray:
        """`(T, H, W)`, or `(T, H, W, 3)` in colour. A display adapts to them, and gives uint8."""
        return frames_of(self.solved[0], self.camera, display)

    def deviation(self) -> np.ndarray:
        """The posterior standard deviation of each linear value in `frames`."""
        return frames_of(self.solved[1], self.camera, is_deviation=True)

    def write(self, out: np.ndarray, first: int = 0, result: int = 0) -> None:
        """Fills `out` from `solved[result]`, from subframe number `first` on, as `Solution.write` does."""
        out[...] = self.solved[result][first : first + len(out)]


def frames_of(
    solved: np.ndarray, camera: Camera, display: ToneMapper | None = None, is_deviation: bool = False
) -> np.ndarray:
    """From the camera's `solved_shape` to `(T, *frame_shape)`. It needs no solver, and suits any thread."""
    if camera.bayer:
        from subframes.imaging.isp.demosaic import Demosaicker  # Monochrome needs no numba.

        return Demosaicker(camera, display, is_deviation)(solved)
    if display:
        display.update(solved)
    return display.encode(solved) if display else solved


class Decoder:
    """Tracks and solves the measurements of one stream. Call it from one thread.

    A measurement's data is a frame as the camera delivers it, its Bayer planes, or RGB along a last axis. If
    it brings another camera than the present one, tracking and the method start afresh with that. Up to
    `parallel` measurements are solved at a time; by default as many as pay. The method is prepared on first
    use.

    A measurement that cannot give a right picture raises `WrongMaskError`. With `is_live` it is solved all
    the same, and its notes hold the cause.
    """

    def __init__(
        self,
        camera: Camera,
        settings: SolverSettings,
        *,
        posterior: bool = False,
        parallel: int | None = None,
        is_live: bool = False,
    ) -> None:
        self.settings, self.posterior = settings, posterior
        self.threads = settings.threads or available_cores()
        self._parallel, self._is_live = parallel, is_live
        self._pool: SolverPool | None = None
        self._tracker: Tracker | None = None
        self.camera = camera

    @property
    def description(self) -> str:
        """What made the latest subframes: the method, and for a network its model and provider."""
        return self.prepare().solvers[0].description

    @property
    def parallel(self) -> int:
        """How many measurements are solved at a time."""
        return len(self.prepare().solvers)

    def prepare(self) -> SolverPool:
        """Prepares the method now, and so raises now if the settings do not suit the camera."""
        if not self._pool:
            from subframes.imaging.decoding.pool import SolverPool, pool_size  # Tracking needs no numba.

            count = self._parallel or pool_size(self.camera, self.settings)
            self._pool = SolverPool(self.camera, self.settings, count)
        return self._pool

    def take_solvers_of(self, other: Decoder) -> None:
        """Goes on with the solvers of another decoder for the same camera, and keeps its own tracker."""
        self.close()
        self._pool = other.prepare()

    def warm_up(self, for_display: bool = False) -> None:
        """Does the one-off work of a first measurement, so that the first real one is not late."""
        for solver in self.prepare().solvers:
            solver.warm_up(self.posterior, for_display)

    def warm_up_tracker(self) -> None:
        """The same for tracking, which a decoder of tracked measurements never needs."""
        self._started_tracker().warm_up()

    def track(self, measurement: Measurement) -> Measurement:
        """Returns the measurement with the camera's state in its notes. One that has a state keeps it."""
        if camera := self._brings_camera(measurement):
            self.close()
            self.camera, self._pool, self._tracker = camera, None, None
        state = CameraState.from_notes(measurement.notes)
        if state is None:
            counts = planes_to_track(measurement.data, self.camera)
            state = self._started_tracker().update(counts, count_of(measurement.sequence, measurement.notes))
        if state.fault and not self._is_live:
            raise WrongMaskError(measurement.sequence, state.fault)
        return measurement._replace(notes=measurement.notes | state.as_notes())

    def resume(self, sequence: int, notes: Mapping[str, Any]) -> None:
        """Goes on from the sidecar line of an earlier measurement, if that holds a state."""
        if state := CameraState.from_notes(notes):
            self._started_tracker().resume(state, count_of(sequence, notes))

    def solve(self, tracked: Measurement, for_display: bool = False) -> Solution:
        """Solves in this thread, and leaves the result to be written straight to where it is wanted.

        With `for_display`, only its `encoded` may be used.
        """
        return self._solve(tracked, self.prepare().solvers[0], for_display)

    def submit(self, measurement: Measurement) -> Future[Decoded]:
        """Tracks now, and solves in another thread."""
        tracked = self.track(measurement)
        return self.prepare().submit(partial(self._decode, tracked))

    def __call__(self, measurement: Measurement) -> Decoded:
        """Tracks and solves in this thread."""
        return self._decode(self.track(measurement), self.prepare().solvers[0])

    def decode(self, stream: Iterable[Measurement]) -> Iterator[Decoded]:
        """Yields results in order, and solves the next ones while the caller deals with each."""
        pending: deque[Future[Decoded]] = deque()
        for item in stream:
            while pending and self._brings_camera(item):
                yield pending.popleft().result()
            pending.append(self.submit(item))
            if len(pending) >= 2 * self.parallel:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        """Ends its threads, and drops the work that they have not begun."""
        if self._pool:
            self._pool.close()

    def _brings_camera(self, measurement: Measurement) -> Camera | None:
        return None if measurement.camera is self.camera else measurement.camera

    def _started_tracker(self) -> Tracker:
        if not self._tracker:
            self._tracker = Tracker(self.camera, self.settings.track, self.settings.check_mask)
        return self._tracker

    def _solve(self, tracked: Measurement, solver: MeasurementSolver, for_display: bool = False) -> Solution:
        state = CameraState.from_notes(tracked.notes)
        assert state, "a measurement is tracked before it is solved"
        counts = planes_of(tracked.data, self.camera)
        return solver.solve(counts, state, tracked.sequence, self.posterior, for_display)

    def _decode(self, tracked: Measurement, solver: MeasurementSolver) -> Decoded:
        channels = channels_of(tracked.data, self.camera)
        results = [self._solve(tracked._replace(data=data), solver).arrays() for data in channels]
        solved = results[0] if len(results) == 1 else [np.stack(x, -1) for x in zip(*results, strict=True)]
        return Decoded(self.camera, tracked, solved, solver.description)


def numbered(frames: Iterable[np.ndarray], camera: Camera) -> Iterator[Measurement]:
    """Bare arrays as consecutive measurements, numbered from 0."""
    for sequence, data in enumerate(frames):
        yield Measurement(sequence, 0, 0, sequence / camera.fps, {}, data)


def count_of(sequence: int, notes: Mapping[str, Any]) -> int:
    """A number that steps with the mask's cycle. A stream that has been renumbered notes it as `cycle`."""
    return int(notes.get("cycle", sequence))
