"""What an ONNX artifact says about itself."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from subframes.errors import InputError
from subframes.formats import check_version
from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.solvers.settings import Precision

FORMAT_VERSION = 3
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
    buckets: Literal[1, 2] = 1
    bayer: bool = False
    """It takes an RGGB mosaic, not single planes."""
    baked_mask: str | None = None
    """The digest of the mask inside the file, if there is one."""
    network: dict[str, Any] = {}
    """The settings that it was built with. A user's own model has none."""
    fused: bool = False
    """It has the names and the constants that the fused CPU path needs."""

    @property
    def is_foreign(self) -> bool:
        return not self.network

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> ArtifactInfo:
        if METADATA_KEY not in metadata:
            raise InputError(f"{path}: was not made by `subframes export`, so its inputs are unknown")
        try:
            version = _Versioned.model_validate_json(metadata[METADATA_KEY]).format
            check_version(path, "artifact", version, FORMAT_VERSION)
            return cls.model_validate_json(metadata[METADATA_KEY])
        except ValidationError as error:
            raise InputError(f"{path}: its description is damaged; export it again") from error

    def check_serves(self, mask: np.ndarray, path: Path) -> None:
        """`mask` is `(P, B, T, H, W)`."""
        if mask.shape[1] != self.buckets:
            own, cameras = ("one bucket", "two") if self.buckets == 1 else ("two buckets", "one")
            raise InputError(f"{path.name} is for {own}, but the camera has {cameras}")
        if self.bayer and len(mask) == 1:
            raise WrongModelError(f"{path} is for a Bayer camera, but this one is monochrome")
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
