"""What an ONNX artifact says about itself, and how a mask is put to it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from subframes.errors import InputError
from subframes.imaging.masks import mask_digest
from subframes.imaging.solvers.settings import Precision
from subframes.imaging.temporal import knot_basis, knot_mask

FORMAT_VERSION = 1
METADATA_KEY = "subframes"


class WrongModelError(InputError):
    """The user named a model that does not exist, or is for another mask. Falling back would hide that."""


class ArtifactInfo(BaseModel):
    """Stored as JSON in the model's metadata."""

    format: int = FORMAT_VERSION
    subframes: int = Field(ge=1, le=64)
    """Frames that the network solves for."""
    size_multiple: int = Field(ge=1, le=256)
    precision: Precision
    baked_mask: str | None = None
    """The digest of the mask inside the file, if there is one."""
    network: dict[str, Any] = {}
    """The settings that it was built with. A user's own model has none."""

    @property
    def is_foreign(self) -> bool:
        return not self.network

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> ArtifactInfo:
        if METADATA_KEY not in metadata:
            raise InputError(f"{path}: was not made by `subframes export`, so its inputs are unknown")
        try:
            if (version := _Versioned.model_validate_json(metadata[METADATA_KEY]).format) > FORMAT_VERSION:
                raise InputError(f"{path}: has artifact format {version}; upgrade subframes")
            return cls.model_validate_json(metadata[METADATA_KEY])
        except ValidationError as error:
            raise InputError(f"{path}: its description is damaged; export it again") from error

    def check_serves(self, mask: np.ndarray, path: Path) -> None:
        """`mask` is `(P, B, T, H, W)`."""
        if mask.shape[1] != 1:
            raise InputError(f"{path.name} is for one bucket, but the camera has two; use method bayes")
        if self.is_foreign and mask.shape[2] != self.subframes:
            raise WrongModelError(
                f"{path} is for {self.subframes} subframes, but the mask has {mask.shape[2]}"
            )
        if self.baked_mask not in (None, mask_digest(mask)):
            raise WrongModelError(
                f"{path} has another mask or Bayer order baked in than this camera's; "
                "export it again with this mask, or with none"
            )


class _Versioned(BaseModel):
    format: int


class NetworkMask(NamedTuple):
    mask: np.ndarray
    """`(P, K, H', W')`: for the network's K frames, and padded."""
    gain: float
    """What to multiply the measurement by."""
    basis: np.ndarray
    """`(T, K)`: subframes from the network's frames."""


def network_mask(mask: np.ndarray, info: ArtifactInfo) -> NetworkMask:
    """`mask` is `(P, 1, T, H, W)`."""
    basis = knot_basis(mask.shape[2], info.subframes)
    planes, gains = zip(*(knot_mask(plane, basis) for plane in mask[:, 0]), strict=True)
    return NetworkMask(padded(np.stack(planes), info.size_multiple), gains[0], basis)


def padded(planes: np.ndarray, multiple: int) -> np.ndarray:
    """Mirroring mask and measurement alike gives a true measurement of a mirrored scene."""
    extra = [(0, -length % multiple) for length in planes.shape[-2:]]
    return np.pad(planes, [(0, 0)] * (planes.ndim - 2) + extra, "symmetric") if np.any(extra) else planes
