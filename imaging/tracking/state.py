"""What the tracker knows of the camera at one measurement. It travels as JSON, in headers and sidecars."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from subframes.errors import InputError

STATE_NOTE, FAULT_NOTE = "camera_state", "wrong_mask"

Verdict = Literal["fits", "wrong", "unknown"]


class Pose(NamedTuple):
    """Where the mask lies on the sensor, against its calibration.

    The point at `p` from the frame's centre has moved to `shift + scale * R(rotation) p`.
    """

    shift: tuple[float, float] = (0.0, 0.0)
    """Pixels, down and to the right."""
    rotation: float = 0.0
    """Degrees, anticlockwise on the picture."""
    scale: float = 1.0
    sharpness: float = 0.0
    """How the mask is interpolated: 0 is linear, which suits hard edges, and 1 is a windowed sinc."""
    dealiasing: float = 0.0
    """The share in which a learned interpolation for sharply focused masks takes the place of that one."""

    @property
    def is_moved(self) -> bool:
        """Whether the mask lies anywhere but where it was calibrated."""
        return any(self.shift) or self.rotation != 0 or self.scale != 1


class CameraState(NamedTuple):
    """With the camera and the model, it fixes how one measurement is solved."""

    pose: Pose = Pose()
    position: int = 0
    """The place in the mask's cycle. With `order: alternate`, 1 means that the mask ran backwards."""
    black: tuple[float, ...] | None = None
    """Counts for each bucket, where the measurements show another level than the camera states."""
    white: tuple[float, ...] | None = None
    """Likewise, the counts at which each bucket clips."""
    mask: Verdict = "unknown"
    """Whether the measurements were taken through the mask."""
    cause: str | None = None
    """Why the mask is wrong, or why that cannot be told."""

    @property
    def fault(self) -> str | None:
        """The reason why no right picture can be had, if there is one."""
        return self.cause if self.mask == "wrong" else None

    def as_notes(self) -> dict[str, Any]:
        """The state as JSON values for a header or sidecar, without those that are as calibrated."""
        values = self.pose._asdict() | self._asdict()
        defaults = Pose()._asdict() | CameraState()._asdict() | {"pose": self.pose, "mask": None}
        state = {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in values.items()
            if value != defaults[key]
        }
        return {STATE_NOTE: state} | ({FAULT_NOTE: self.fault} if self.fault else {})

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> CameraState | None:
        """The inverse of `as_notes`. It is None for a measurement that has not been tracked."""
        if STATE_NOTE not in notes:
            return None
        stored = notes[STATE_NOTE].items()
        values: dict[str, Any] = {key: tuple(x) if isinstance(x, list) else x for key, x in stored}
        pose = Pose(**{key: values[key] for key in Pose._fields if key in values})
        return cls(pose, **{key: values[key] for key in cls._fields[1:] if key in values})


class WrongMaskError(InputError):
    """The measurements cannot have been taken through this mask, by this camera."""

    def __init__(self, sequence: int, cause: str) -> None:
        super().__init__(sequence, cause)  # So that it can be pickled, on the way from a cluster's worker.
        self.sequence, self.cause = sequence, cause

    def __str__(self) -> str:
        return (
            f"the mask does not fit measurement {self.sequence}: {self.cause}. "
            "To go on regardless, set `check_mask: false` (--no-check-mask)"
        )
