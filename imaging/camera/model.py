"""The one description of a camera that simulation, solvers and recordings share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError, model_validator

from subframes.errors import InputError
from subframes.imaging.camera.bayer import BayerOrder, mosaic_of, plane_size
from subframes.imaging.camera.geometry import Geometry, Readout
from subframes.imaging.camera.masks import MAX_SUBFRAMES, normalise_mask, patterns_in_use, real_array
from subframes.imaging.isp.srgb import Transfer
from subframes.settings import Settings, problems

PerBucket = float | tuple[float, float]
MatrixRow = tuple[float, float, float]

ARRAY_KEYS = ("mask", "return_mask", "flat", "bad_pixels")
"""The keywords of `Camera` that are arrays."""

_FLAT_LEVELS = 0.1, 10  # Beyond these, a flat field's peak is in counts or in percent.


class SizeMismatchError(InputError):
    """Measurements of this `shape` do not fit the camera's mask."""

    def __init__(self, message: str, shape: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.shape = shape


@contextmanager
def own_errors(subject: str, keys: Iterable[str]) -> Iterator[None]:
    """Turns pydantic's complaints about keywords into one `InputError`. `keys` are the known ones."""
    try:
        yield
    except ValidationError as error:
        found = problems(error, keys).items()
        raise InputError(
            "; ".join(": ".join([subject, *map(str, key), text]) for key, text in found)
        ) from error


def _bayer_name(value: object) -> object:
    if not isinstance(value, str):
        return value
    return None if value.strip().lower() in ("", "none", "mono") else value.strip().upper()


class SensorSettings(Settings):
    """Everything about a camera but its arrays and its geometry."""

    bayer: Annotated[BayerOrder | None, BeforeValidator(_bayer_name)] = None
    fps: float = Field(default=30, gt=0)
    exposure: float | None = Field(default=None, gt=0)
    """Seconds; the whole frame time if left out."""
    black: PerBucket = 0
    white: PerBucket | None = None
    gain: PerBucket = 1
    noise: float | None = Field(default=None, ge=0)
    """The standard deviation of a dark pixel, in counts. A simulation adds it."""
    buckets: Literal[1, 2] = 1
    order: Literal["forward", "alternate", "cycle"] = "forward"
    phase: int = Field(default=0, ge=0)
    """The first measurement's place in the cycle. With `alternate`, 1 means that it ran in reverse."""
    transfer: Transfer = "linear"
    white_balance: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    """The gains for red, green and blue that make a grey card grey."""
    colour_matrix: tuple[MatrixRow, MatrixRow, MatrixRow] | None = None
    """From the sensor's balanced colours to linear sRGB: `rgb = colour_matrix @ (white_balance * raw)`."""


class Camera(SensorSettings):
    """A coded-exposure camera: `measurement = black + gain * flat * sum_t(mask_t * subframe_t)`.

    The mask is `(T, H, W)`. With two buckets it is `(2, T, H, W)`, or `(T, H, W)` and its complement.
    It may be longer than the exposure if `subframes` gives T: then the first T patterns are used, or with
    `order: cycle` each exposure takes the next T.

    The patterns belong to the modulator, which may drift. `flat` and `bad_pixels` belong to the sensor.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    subframes: int
    patterns: np.ndarray = Field(repr=False)
    """The modulator's float32 transmission, `(C * T, H, W)` or `(2, C * T, H, W)`, for a cycle of C masks."""
    return_mask: np.ndarray | None = Field(repr=False)
    """With `order: alternate`, the patterns on the way back if they differ, in the order of `patterns`."""
    flat: np.ndarray | None = Field(repr=False)
    """Each pixel's relative response, as float32 `(H, W)`, or `(2, H, W)` if the buckets differ."""
    bad_pixels: np.ndarray | None = Field(repr=False)
    """`(H, W)`, true at each pixel to be ignored."""
    readout: Readout = Field(repr=False)

    def __init__(
        self,
        mask: np.ndarray,
        bad_pixels: np.ndarray | None = None,
        *,
        flat: np.ndarray | None = None,
        return_mask: np.ndarray | None = None,
        **settings: Any,
    ) -> None:
        """The keywords are those of `SensorSettings` and `Geometry`. The latter are applied to the arrays."""
        with own_errors("camera", [*SensorSettings.model_fields, *Geometry.model_fields, *ARRAY_KEYS]):
            keys = Geometry.model_fields
            geometry = Geometry(**{key: value for key, value in settings.items() if key in keys})
            sensor = SensorSettings(**{key: value for key, value in settings.items() if key not in keys})
            mask = normalise_mask(mask)
            buckets = 2 if mask.ndim == 4 and "buckets" not in settings else sensor.buckets

            def arranged(patterns: np.ndarray) -> np.ndarray:
                patterns = patterns_in_use(patterns, geometry.subframes, buckets, sensor.order == "cycle")
                return geometry.tiled(patterns)

            mask = arranged(mask)
            bayer, readout = geometry.arrange(mask.shape, sensor.bayer)
            arrays = {
                "patterns": mask,
                "return_mask": None if return_mask is None else arranged(normalise_mask(return_mask)),
                "flat": None if flat is None else _checked_flat(flat, buckets),
                "bad_pixels": None if bad_pixels is None else real_array(bad_pixels, "`bad_pixels`") != 0,
            }
            fields: dict[str, Any] = sensor.model_dump(exclude_unset=True)
            fields |= {"bayer": bayer, "buckets": buckets}
            fields |= {name: x if x is None else readout.from_sensor(x, name) for name, x in arrays.items()}
            fields |= {"subframes": geometry.subframes or mask.shape[-3], "readout": readout}
            super().__init__(**fields)

    @model_validator(mode="after")
    def _check_consistency(self) -> Camera:
        if self.subframes > MAX_SUBFRAMES:
            raise ValueError(
                f"the mask has {self.subframes} patterns, but an exposure has at most {MAX_SUBFRAMES}; "
                "set `subframes` (-T), and give arrays time first, as (T, H, W)"
            )
        if self.buckets == 1 and any(isinstance(x, tuple) for x in (self.black, self.white, self.gain)):
            raise ValueError("a pair of levels or gains needs `buckets: 2`")
        if self.white is not None and np.any(np.less_equal(self.white, self.black)):
            raise ValueError(f"white ({self.white}) must lie above black ({self.black})")
        if np.any(np.less_equal(self.gain, 0)):
            raise ValueError(f"gain must be above 0, not {self.gain}")
        if self.exposure is not None and self.exposure * self.fps > 1.02:  # 1/30 is often typed as 0.0334.
            raise ValueError(f"an exposure of {self.exposure} seconds does not fit into 1/{self.fps:g} s")
        if self.phase and self.order == "forward":
            raise ValueError(f"`phase: {self.phase}` needs `order: alternate` or `order: cycle`")
        if self.phase >= self.period:
            raise ValueError(f"phase must be below {self.period}, the length of the cycle, not {self.phase}")
        if self.return_mask is not None and (
            self.order != "alternate" or self.return_mask.shape != self.patterns.shape
        ):
            raise ValueError("`return_mask` needs `order: alternate`, and the shape of `mask`")
        if self.bad_pixels is not None and self.bad_pixels.ndim != 2:
            raise ValueError(f"`bad_pixels` is one image, but has shape {self.bad_pixels.shape}")
        if (self.white_balance or self.colour_matrix) and not self.bayer:
            raise ValueError("`white_balance` and `colour_matrix` need a colour sensor; set `bayer`")
        if self.colour_matrix and np.linalg.cond(self.colour_matrix) > 1e3:
            raise ValueError("`colour_matrix` is singular; give three rows, for red, green and blue")
        return self

    @property
    def settings(self) -> dict[str, Any]:
        """All but the arrays and the readout, as JSON values. Colour keys appear only if they are set."""
        keys = set(SensorSettings.model_fields) | ({"subframes"} if self.order == "cycle" else set())
        unset = {key for key in ("white_balance", "colour_matrix") if getattr(self, key) is None}
        return self.model_dump(mode="json", include=keys - unset)

    def replace(self, **fields: Any) -> Camera:
        """A copy with other values in some fields, such as `patterns` or `black`. They are not checked."""
        camera = self.model_copy(update=fields)
        if fields.keys() & {"patterns", "return_mask", "bad_pixels", "subframes"}:
            camera.__dict__.pop("masks", None)
        return camera

    def with_white(self, white: float | None) -> Camera:
        """The camera with `white` where its pixel format ends, unless it is known to saturate sooner."""
        if white is None or self.white is not None:
            return self
        if np.max(self.black) >= white:
            raise InputError(f"black ({self.black}) must lie below the highest count, {white}")
        return self.replace(white=float(white))

    @cached_property
    def masks(self) -> tuple[np.ndarray, ...]:
        """Each different mask that an exposure can have, with the bad pixels closed. See `mask_index`."""
        masks = np.split(self.patterns, self.patterns.shape[-3] // self.subframes, axis=-3)
        masks += [] if self.return_mask is None else [self.return_mask]
        if self.bad_pixels is not None and self.bad_pixels.any():
            masks = [mask * ~self.bad_pixels for mask in masks]
        masks = [np.ascontiguousarray(mask).view() for mask in masks]
        for mask in masks:
            mask.flags.writeable = False  # Solvers derive tables from it once.
        return tuple(masks)

    @property
    def mask(self) -> np.ndarray:
        """The first of `masks`, and for most cameras the only one: float32 `(T, H, W)` or `(2, T, H, W)`."""
        return self.masks[0]

    @property
    def period(self) -> int:
        """The number of exposures after which the modulator repeats itself."""
        return 2 if self.order == "alternate" else self.patterns.shape[-3] // self.subframes

    def mask_index(self, sequence: int) -> int:
        """Which of `masks` measurement number `sequence` was taken through."""
        is_shared = self.order == "alternate" and self.return_mask is None
        return 0 if is_shared else (sequence + self.phase) % self.period

    def is_reversed(self, sequence: int) -> bool:
        """Whether its mask ran backwards during measurement number `sequence`."""
        return self.order == "alternate" and (sequence + self.phase) % 2 == 1

    def mask_at(self, sequence: int) -> np.ndarray:
        """The mask of measurement number `sequence`, in the order of time."""
        mask = self.masks[self.mask_index(sequence)]
        return np.flip(mask, -3) if self.is_reversed(sequence) else mask

    @property
    def colour_transform(self) -> np.ndarray | None:
        """The `(3, 3)` matrix from the sensor's raw colours to the output's, or None if they are the same."""
        if not (self.white_balance or self.colour_matrix):
            return None
        return (np.array(self.colour_matrix or np.eye(3)) * (self.white_balance or 1)).astype(np.float32)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        return self.patterns.shape[-2], self.patterns.shape[-1]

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

    def raw_frames(self, frames: np.ndarray, is_whole: bool = True) -> np.ndarray:
        """`(T, H, W)` as the sensor's pixels respond to it: RGB frames become a mosaic of its own colours.

        Unless `is_whole` is false, they must be one exposure's subframes.
        """
        if frames.ndim == 4 and self.bayer:
            if (transform := self.colour_transform) is not None:
                frames = frames @ np.linalg.inv(transform).T
            frames = mosaic_of(frames, self.bayer)
        if is_whole and frames.shape != (shape := (self.subframes, *self.size)):
            raise InputError(f"the mask is {shape}, but the frames are {frames.shape}")
        return frames

    def forward(self, frames: np.ndarray, sequence: int = 0) -> np.ndarray:
        """Phi: `(T, H, W)` subframes, or RGB ones for a Bayer camera, to `flat * sum_t(mask_t * x_t)`."""
        light = np.einsum("...thw,thw->...hw", self.mask_at(sequence), self.raw_frames(frames))
        return light if self.flat is None else light * self.flat

    def adjoint(self, light: np.ndarray, sequence: int = 0) -> np.ndarray:
        """Phi^T: light above black to `(T, H, W)`, which for a Bayer camera is a mosaic."""
        masks = self.mask_at(sequence).reshape(self.buckets, self.subframes, *self.size)
        light = light.reshape(self.buckets, *self.size)
        return np.einsum("bthw,bhw->thw", masks, light if self.flat is None else light * self.flat)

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
        hint = "use the mask that it was taken with, or let `subframes calibrate` fit this one to the sensor"
        if shape == self.measurement_shape[::-1]:
            hint = "one of them is transposed"
        elif shape == (2, *self.size):
            hint = "for a two-bucket sensor, set `buckets: 2`"
        elif shape in ((self.size[0], 2 * self.size[1]), (2 * self.size[0], self.size[1])):
            hint = "for a two-bucket sensor, set `buckets: 2` and `bucket_layout`"
        elif max(self.size) <= 64:
            hint += ", or if it is a tile to be repeated, set the camera's `size`"
        wanted = _sized(self.readout.frame_shape(whole_sensor=True))
        raise SizeMismatchError(f"{source} is {_sized(shape)}, but the mask is for {wanted}; {hint}", shape)


def split_camera(camera: Camera) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The whole camera, as JSON values and named arrays. `join_camera` is the reverse.

    The arrays are `mask`, and `return_mask`, `flat` and `bad_pixels` if the camera has them. They are the
    camera's own, not copies. All but `readout` are keywords of `Camera`, with crop and mirroring applied.
    """
    arrays = {"mask": camera.patterns} | {name: getattr(camera, name) for name in ARRAY_KEYS[1:]}
    values = camera.settings | {"readout": camera.readout.model_dump(mode="json")}
    return values, {name: array for name, array in arrays.items() if array is not None}


def join_camera(values: Mapping[str, Any], arrays: Mapping[str, np.ndarray], check: bool = True) -> Camera:
    """The camera that `split_camera` took apart. Without `readout`, its frames are the size of its mask.

    With `check=False` the arrays are neither copied nor read, which suits shared memory. They must then be
    exactly what `split_camera` gave.
    """
    values = dict(values)
    readout = values.pop("readout", None)
    if check:
        camera = Camera(**values, **arrays)
        # A grey mask that was cropped after it was normalised must not be scaled again.
        is_grey = arrays["mask"].dtype == np.float32 and arrays["mask"].shape == camera.patterns.shape
        return camera.replace(
            patterns=arrays["mask"] if is_grey else camera.patterns,
            readout=Readout(**readout) if readout else camera.readout,
        )
    patterns = arrays["mask"]
    return Camera.model_construct(
        None,
        patterns=patterns,
        subframes=values.pop("subframes", patterns.shape[-3]),
        readout=Readout(**readout),
        **{name: arrays.get(name) for name in ARRAY_KEYS[1:]},
        **dict(SensorSettings(**values)),
    )


def _checked_flat(flat: np.ndarray, buckets: int) -> np.ndarray:
    flat = real_array(flat, "`flat`")
    if flat.shape[:-2] not in ((), (2,) * (buckets - 1)):
        raise InputError(f"`flat` is one image, or one for each of two buckets, but has shape {flat.shape}")
    flat = flat.astype(np.float32)
    if not (np.isfinite(flat).all() and flat.min() > 0 and _FLAT_LEVELS[0] < flat.max() < _FLAT_LEVELS[1]):
        raise InputError(
            "`flat` is each pixel's relative response, above 0 and around 1; "
            "`subframes calibrate --flat` makes it from captured frames"
        )
    return flat


def _by_bucket(value: PerBucket) -> np.ndarray:
    return np.array(value, np.float32).reshape((2, 1, 1) if isinstance(value, tuple) else ())


def _sized(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
