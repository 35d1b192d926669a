"""The one description of a camera that simulation, solvers and recordings share."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from subframes.errors import InputError
from subframes.imaging.camera.bayer import BayerOrder, mosaic_of, plane_size
from subframes.imaging.camera.geometry import Geometry, Readout
from subframes.imaging.camera.masks import normalise_mask
from subframes.imaging.isp.srgb import Transfer
from subframes.settings import Settings

PerBucket = float | tuple[float, float]


def _upper_case(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


class SensorSettings(Settings):
    """Everything about a camera but its mask."""

    bayer: Annotated[BayerOrder | None, BeforeValidator(_upper_case)] = None
    fps: float = Field(default=30, gt=0)
    exposure: float | None = Field(default=None, gt=0)
    """Seconds; the whole frame time if left out."""
    black: PerBucket = 0
    white: PerBucket | None = None
    gain: PerBucket = 1
    noise: float | None = Field(default=None, ge=0)
    """The standard deviation of a dark pixel, in counts. A simulation adds it."""
    buckets: Literal[1, 2] = 1
    order: Literal["forward", "alternate"] = "forward"
    phase: Literal[0, 1] = 0
    """With `alternate`, 1 means that the first measurement saw the mask in reverse."""
    transfer: Transfer = "linear"


class Camera(SensorSettings):
    """A coded-exposure camera: `measurement = black + gain * sum_t(mask_t * subframe_t)`.

    The mask is `(T, H, W)`. With two buckets it is `(2, T, H, W)`, or `(T, H, W)` and its complement.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    mask: np.ndarray = Field(repr=False)
    readout: Readout = Field(repr=False)

    def __init__(self, mask: np.ndarray, bad_pixels: np.ndarray | None = None, **settings: Any) -> None:
        """The keywords are those of `SensorSettings` and `Geometry`. The latter are folded into the mask."""
        geometry = Geometry(**{key: settings.pop(key) for key in Geometry.model_fields if key in settings})
        mask = normalise_mask(mask)
        if mask.ndim == 4:
            settings.setdefault("buckets", 2)
            if len(mask) != 2 or settings["buckets"] != 2:
                raise InputError(f"a mask of shape {mask.shape} must be (2, T, H, W), with `buckets: 2`")
        elif settings.get("buckets") == 2:
            mask = np.stack([mask, np.maximum(1 - mask, 0)])
        mask, settings["bayer"], readout = geometry.arrange(
            mask, SensorSettings(**settings).bayer, bad_pixels
        )
        super().__init__(mask=mask, readout=readout, **settings)  # type: ignore[call-arg]

    @model_validator(mode="after")
    def _check_consistency(self) -> Camera:
        if self.buckets == 1 and any(isinstance(x, tuple) for x in (self.black, self.white, self.gain)):
            raise ValueError("a pair of levels or gains needs `buckets: 2`")
        if self.white is not None and np.any(np.less_equal(self.white, self.black)):
            raise ValueError(f"white ({self.white}) must lie above black ({self.black})")
        if np.any(np.less_equal(self.gain, 0)):
            raise ValueError(f"gain must be above 0, not {self.gain}")
        if self.exposure is not None and self.exposure * self.fps > 1.02:  # 1/30 is often typed as 0.0334.
            raise ValueError(f"an exposure of {self.exposure} seconds does not fit into 1/{self.fps:g} s")
        if self.phase and self.order == "forward":
            raise ValueError("`phase: 1` needs `order: alternate`")
        return self

    @field_validator("mask")
    @classmethod
    def _read_only(cls, mask: np.ndarray) -> np.ndarray:
        mask.flags.writeable = False  # Solvers derive tables from it once.
        return mask

    @property
    def settings(self) -> dict[str, Any]:
        """All but the mask, as JSON values."""
        return self.model_dump(mode="json", exclude={"mask", "readout"})

    def with_white(self, white: float | None) -> Camera:
        """Where its pixel format ends, unless it saturates sooner."""
        if white is None or self.white is not None:
            return self
        if np.max(self.black) >= white:
            raise InputError(f"black ({self.black}) must lie below the highest count, {white}")
        return self.model_copy(update={"white": float(white)})

    @property
    def subframes(self) -> int:
        return self.mask.shape[-3]

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.mask.shape[-2], self.mask.shape[-1]

    @property
    def measurement_shape(self) -> tuple[int, ...]:
        return self.size if self.buckets == 1 else (2, *self.size)

    @property
    def planes_shape(self) -> tuple[int, ...]:
        """A measurement as solvers take it: for a Bayer camera, split into four planes."""
        return (
            (4, *self.measurement_shape[:-2], *plane_size(*self.size))
            if self.bayer
            else self.measurement_shape
        )

    @property
    def solved_shape(self) -> tuple[int, ...]:
        """Subframes as solvers give them: for a Bayer camera, not yet demosaicked."""
        return (self.subframes, 4, *plane_size(*self.size)) if self.bayer else (self.subframes, *self.size)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return (*self.size, 3) if self.bayer else self.size

    @property
    def timing(self) -> dict[str, Any]:
        """For sidecars: subframe t of a measurement starts `t * subframe_seconds` into its exposure."""
        seconds = (self.exposure or 1 / self.fps) / self.subframes
        return {"subframes": self.subframes, "subframe_seconds": seconds, "camera": self.settings}

    def is_reversed(self, sequence: int) -> bool:
        """Whether the mask ran backwards during measurement number `sequence`."""
        return self.order == "alternate" and (sequence + self.phase) % 2 == 1

    def forward(self, frames: np.ndarray, sequence: int = 0) -> np.ndarray:
        """Phi: `(T, H, W)` subframes, or RGB ones for a Bayer camera, to light above black."""
        if frames.ndim == 4 and self.bayer:
            frames = mosaic_of(frames, self.bayer)
        if frames.shape != self.mask.shape[-3:]:
            raise InputError(f"the mask is {self.mask.shape[-3:]}, but the frames are {frames.shape}")
        return np.einsum("...thw,thw->...hw", self._mask_at(sequence), frames)

    def adjoint(self, light: np.ndarray, sequence: int = 0) -> np.ndarray:
        """Phi^T: light above black to `(T, H, W)`, which for a Bayer camera is a mosaic."""
        masks = self._mask_at(sequence).reshape(self.buckets, self.subframes, *self.size)
        return np.einsum("bthw,bhw->thw", masks, light.reshape(self.buckets, *self.size))

    def counts_of(self, light: np.ndarray) -> np.ndarray:
        """Sensor counts, clipped at `white` but not rounded."""
        counts = light * _by_bucket(self.gain) + _by_bucket(self.black)
        return counts if self.white is None else np.minimum(counts, _by_bucket(self.white))

    def signal_of(self, counts: np.ndarray) -> np.ndarray:
        """The inverse of `counts_of`, as float32. With two buckets, theirs is the third axis from the end."""
        return ((counts - _by_bucket(self.black)) / _by_bucket(self.gain)).astype(np.float32, copy=False)

    def saturation(self, dtype: np.dtype) -> np.ndarray:
        """The light at which each bucket saturates: at `white`, else where an integer type ends."""
        white = (
            self.white if self.white is not None else np.iinfo(dtype).max if dtype.kind in "ui" else np.inf
        )
        return self.signal_of(np.broadcast_to(_by_bucket(white), (self.buckets, 1, 1))).ravel()

    def check_measurement_shape(self, shape: tuple[int, ...], source: object = "the measurement") -> None:
        if self.readout.accepts(shape):
            return
        hint = "use the mask that it was taken with"
        if shape == self.measurement_shape[::-1]:
            hint = "one of them is transposed"
        elif shape == (2, *self.size):
            hint = "for a two-bucket sensor, set `buckets: 2`"
        elif shape in ((self.size[0], 2 * self.size[1]), (2 * self.size[0], self.size[1])):
            hint = "for a two-bucket sensor, set `buckets: 2` and `bucket_layout`"
        elif max(self.size) <= 64:
            hint += ", or if it is a tile to be repeated, set the camera's `size`"
        wanted = _sized(self.readout.frame_shape(whole_sensor=True))
        raise InputError(f"{source} is {_sized(shape)}, but the mask is for {wanted}; {hint}")

    def _mask_at(self, sequence: int) -> np.ndarray:
        return np.flip(self.mask, -3) if self.is_reversed(sequence) else self.mask


def _by_bucket(value: PerBucket) -> np.ndarray:
    return np.array(value, np.float32).reshape((2, 1, 1) if isinstance(value, tuple) else ())


def _sized(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
