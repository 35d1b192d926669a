"""How the frames that a camera delivers lie against its mask: tiling, crop, mirroring and two buckets."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from subframes.errors import InputError
from subframes.imaging.camera.bayer import BayerOrder, shifted_order
from subframes.imaging.camera.masks import MAX_PATTERNS, MAX_SUBFRAMES, check_mask_shape
from subframes.settings import Settings

BucketLayout = Literal["stacked", "side-by-side", "top-bottom", "alternate-columns", "alternate-rows"]
Region = tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt]
"""Top, left, height and width."""


def split_buckets(frame: np.ndarray, layout: BucketLayout) -> np.ndarray:
    """One flat frame that holds two buckets, as `(2, H, W)`."""
    axis = int(layout in ("side-by-side", "alternate-columns"))
    if frame.shape[axis] % 2:
        raise InputError(f"a frame of {frame.shape[0]}x{frame.shape[1]} cannot hold two buckets {layout}")
    halves = [frame[::2], frame[1::2]] if axis == 0 else [frame[:, ::2], frame[:, 1::2]]
    return np.stack(halves if layout.startswith("alternate") else np.split(frame, 2, axis))


class Readout(BaseModel):
    """From a frame as it is delivered, of the whole sensor or of just the region in use, to a measurement."""

    model_config = ConfigDict(frozen=True)

    sensor: tuple[int, int]
    region: Region
    """Within a frame of the whole sensor, which may be mirrored."""
    mirror: Literal["none", "horizontal", "vertical", "both"]
    buckets: int
    layout: BucketLayout

    def frame_shape(self, whole_sensor: bool) -> tuple[int, ...]:
        height, width = self.sensor if whole_sensor else self.region[2:]
        if self.buckets == 1 or self.layout == "stacked":
            return (2, height, width)[2 - self.buckets :]
        is_wide = self.layout in ("side-by-side", "alternate-columns")
        return (height, 2 * width) if is_wide else (2 * height, width)

    def accepts(self, shape: tuple[int, ...]) -> bool:
        # A recording holds its buckets stacked, however the camera delivered them.
        return shape in (
            self.frame_shape(True),
            self.frame_shape(False),
            (2, *self.region[2:])[2 - self.buckets :],
        )

    def from_sensor(self, images: np.ndarray, key: str) -> np.ndarray:
        """The camera's array `key`, from the whole sensor, unmirrored, as measurements see it. Read-only."""
        if images.shape[-2:] != self.sensor:
            raise InputError(
                f"`{key}` has shape {images.shape}, but the sensor is {self.sensor[0]}x{self.sensor[1]}"
            )
        top, left, height, width = self.region
        images = np.ascontiguousarray(self._mirrored(images)[..., top : top + height, left : left + width])
        images.flags.writeable = False
        return images

    def on_sensor(
        self, images: np.ndarray, bayer: BayerOrder | None, outside: float = 0
    ) -> tuple[np.ndarray, BayerOrder | None]:
        """Images and their Bayer order for the whole sensor, unmirrored, with `outside` beyond the region."""
        top, left, height, width = self.region
        whole = np.full((*images.shape[:-2], *self.sensor), outside, images.dtype)
        whole[..., top : top + height, left : left + width] = images
        first_row = self.sensor[0] - 1 - top if self.mirror in ("vertical", "both") else top
        first_column = self.sensor[1] - 1 - left if self.mirror in ("horizontal", "both") else left
        return self._mirrored(whole), bayer and shifted_order(bayer, first_row, first_column)

    @property
    def geometry(self) -> dict[str, Any]:
        """The camera's keys that give this readout."""
        top, left, height, width = self.region
        top = self.sensor[0] - top - height if self.mirror in ("vertical", "both") else top
        left = self.sensor[1] - left - width if self.mirror in ("horizontal", "both") else left
        crop = None if (height, width) == self.sensor else (top, left, height, width)
        return {"crop": crop, "mirror": self.mirror, "bucket_layout": self.layout}

    def sensor_of(self, frame_shape: tuple[int, ...]) -> tuple[int, int]:
        """The height and width of a sensor that delivers such frames in this layout."""
        tall, wide = np.floor_divide(self.frame_shape(whole_sensor=True)[-2:], self.sensor)
        return int(frame_shape[-2] // tall), int(frame_shape[-1] // wide)

    def _mirrored(self, images: np.ndarray) -> np.ndarray:
        images = images[..., ::-1, :] if self.mirror in ("vertical", "both") else images
        return images[..., ::-1] if self.mirror in ("horizontal", "both") else images

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if self.buckets == 2 and frame.ndim == 2:
            frame = split_buckets(frame, self.layout)
        top, left, height, width = self.region
        return (
            frame[..., top : top + height, left : left + width] if frame.shape[-2:] == self.sensor else frame
        )


class Geometry(Settings):
    """A camera's keys that change its arrays, which are given for the whole sensor, unmirrored."""

    subframes: int | None = Field(default=None, ge=2, le=MAX_SUBFRAMES)
    """The subframes in one exposure, where the mask holds more."""
    size: tuple[PositiveInt, PositiveInt] | None = None
    """The sensor's height and width, for a mask that is a tile to be repeated."""
    crop: Region | None = None
    mirror: Literal["none", "horizontal", "vertical", "both"] = "none"
    """How the camera mirrors the frames that it delivers."""
    bucket_layout: BucketLayout = "stacked"

    def tiled(self, tile: np.ndarray) -> np.ndarray:
        """The mask for the whole sensor."""
        if not self.size:
            return tile
        height, width = self.size
        check_mask_shape((tile.shape[-3], height, width), MAX_PATTERNS)
        if height < tile.shape[-2] or width < tile.shape[-1]:
            raise InputError(
                f"`size` is smaller than the mask, {tile.shape[-2:]}; to use a part of it, set `crop`"
            )
        return tile[..., np.arange(height)[:, None] % tile.shape[-2], np.arange(width) % tile.shape[-1]]

    def arrange(
        self, mask_shape: tuple[int, ...], bayer: BayerOrder | None
    ) -> tuple[BayerOrder | None, Readout]:
        """The Bayer order as the measurements see it, and where they lie in the sensor's frames."""
        if self.bucket_layout != "stacked" and len(mask_shape) == 3:
            raise InputError("`bucket_layout` needs `buckets: 2`")
        *_, rows, columns = mask_shape
        top, left, height, width = self.crop or (0, 0, rows, columns)
        if top + height > rows or left + width > columns or min(height, width) < 2:
            raise InputError(f"`crop` is [top, left, height, width], and must lie within {rows}x{columns}")
        first_row, first_column = top, left
        if self.mirror in ("vertical", "both"):
            first_row, top = top + height - 1, rows - top - height
        if self.mirror in ("horizontal", "both"):
            first_column, left = left + width - 1, columns - left - width
        readout = Readout(
            sensor=(rows, columns),
            region=(top, left, height, width),
            mirror=self.mirror,
            buckets=len(mask_shape) - 2,
            layout=self.bucket_layout,
        )
        return bayer and shifted_order(bayer, first_row, first_column), readout
