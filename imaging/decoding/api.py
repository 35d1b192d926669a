"""The Python API's two ways to decode: `reconstruct` for a whole stack, and `Reconstructor` for a stream."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.decoder import Decoded, Decoder, numbered
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.tracking.planes import is_rgb
from subframes.settings import problems


class Reconstructor:
    """Prepares a method for one camera, then turns its measurements into subframes. Use it from one thread.

    The keywords are the `reconstruct` node's keys. Subframes are float32 and linear, in the measurement's
    own units above black. The camera's drift, phase and levels are followed from one call to the next.
    """

    def __init__(self, camera: Camera, **settings: Any) -> None:
        self.camera, self.settings = _checked_camera(camera), _checked_settings(settings)
        self.notes: dict[str, Any] = {}
        """What a sidecar would say of the latest measurement, such as its `camera_state`."""
        self._decoder = Decoder(camera, self.settings, parallel=1)
        self._decoder.prepare()
        self._next = 0

    @property
    def description(self) -> str:
        """What made the latest subframes: the method, and for a network its model and provider."""
        return self._decoder.description

    def __call__(
        self, measurement: ArrayLike, sequence: int | None = None, display: ToneMapper | None = None
    ) -> np.ndarray:
        """One measurement to `(T, H, W)`, or to `(T, H, W, 3)` in colour; with a display, as uint8.

        `sequence` is the measurement's number, by default the next. It tells of gaps in the stream.
        """
        return self._decode(measurement, sequence, False).frames(display)

    def with_posterior(
        self, measurement: ArrayLike, sequence: int | None = None, display: ToneMapper | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The subframes, and the posterior standard deviation of each of their linear values."""
        decoded = self._decode(measurement, sequence, True)
        return decoded.frames(display), decoded.deviation()

    def warm_up(self, posterior: bool = False) -> None:
        """Does the one-off work of a first measurement, so that the first real one is not late."""
        self._decoder.posterior = posterior
        self._decoder.warm_up()

    def _decode(self, measurement: ArrayLike, sequence: int | None, posterior: bool) -> Decoded:
        if sequence is None:
            sequence = self._next
        if not isinstance(sequence, int | np.integer):
            raise InputError(f"sequence: should be a whole number, not `{sequence}`")
        self._next, self._decoder.posterior = int(sequence) + 1, posterior
        data = _numbers(measurement)
        decoded = self._decoder(Measurement(int(sequence), 0, 0, sequence / self.camera.fps, {}, data))
        self.notes = decoded.notes
        return decoded


def reconstruct(measurements: Any, camera: Camera | None = None, **settings: Any) -> np.ndarray:
    """One measurement, N along a first axis, or a recording, to `(N*T, H, W)` or `(N*T, H, W, 3)`.

    A recording brings its own camera. The keywords are the `reconstruct` node's keys.
    """
    stream: Iterable[Measurement]
    if hasattr(measurements, "read") and hasattr(measurements, "camera"):
        stream, count = measurements.read(), len(measurements)
        if camera is not None and camera is not measurements.camera:
            stream = (item._replace(camera=None) for item in stream)
        camera = _checked_camera(camera or measurements.camera)
    else:
        camera, stack = _checked_camera(camera), _numbers(measurements)
        if stack.ndim <= 2 or camera.readout.accepts(stack.shape) or is_rgb(stack.shape, camera):
            stack = stack[None]
        if not is_rgb(stack.shape[1:], camera):
            camera.check_measurement_shape(stack.shape[1:])
        stream, count = numbered(stack, camera), len(stack)
    with closing(Decoder(camera, _checked_settings(settings), parallel=1 if count < 2 else None)) as decoder:
        results = (decoded.frames() for decoded in decoder.decode(stream))
        if (first := next(results, None)) is None:
            return np.empty((0, *camera.frame_shape), np.float32)
        frames = np.fromiter(chain([first], results), np.dtype((np.float32, first.shape)))
    return frames.reshape(-1, *first.shape[1:])


def _checked_settings(keywords: dict[str, Any]) -> SolverSettings:
    try:
        return SolverSettings(**keywords)
    except ValidationError as error:
        found = problems(error, SolverSettings.model_fields).items()
        raise InputError("\n".join(f"{keys[0]}: {text}" if keys else text for keys, text in found)) from None


def _checked_camera(camera: object) -> Camera:
    if not isinstance(camera, Camera):
        raise InputError(f"camera: should be a `subframes.Camera(mask)`, not {type(camera).__name__}")
    return camera


def _numbers(measurements: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(measurements)
    except InputError:
        raise
    except ValueError as error:
        raise InputError("the measurements should be an array, or arrays that all have one shape") from error
    if array.dtype.kind not in "buif":
        raise InputError(f"the measurements should be an array of real numbers, not of {array.dtype}")
    return array
