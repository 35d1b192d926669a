"""The shape of a network. Free of torch, so that the command line can list the choices."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from subframes.settings import Settings


class NetworkSettings(Settings):
    subframes: int = Field(default=8, ge=2, le=64)
    stages: int = Field(ge=1, le=100)
    history: int = Field(default=2, ge=0, le=10)
    """The paper's m: how many earlier steps each stage extrapolates along."""
    data_step: Literal["gradient", "projection"]
    denoiser: Literal["paper", "unet"]
    width: int = Field(default=64, ge=1, le=1024)
    """Channels of the paper's denoiser, or of the U-net's upper level."""
    lower_width: int = Field(default=64, ge=1, le=1024)
    blocks: int = Field(default=2, ge=1, le=32)
    """Residual blocks per stage."""
    upper_blocks: int = Field(default=0, ge=0, le=32)
    """Those on the U-net's upper level, after the lower one has joined it."""
    buckets: Literal[1, 2] = 1
    bayer: bool = False
    """It takes a whole RGGB mosaic, and so solves the four planes jointly."""


_UNET = {"data_step": "projection", "denoiser": "unet"}
PRESETS = {
    name: NetworkSettings.model_validate(settings)
    for name, settings in {
        "fast": _UNET | {"stages": 5},
        "fast-long": _UNET | {"stages": 5, "subframes": 16, "width": 128, "lower_width": 96},
        "best": _UNET | {"stages": 8, "width": 128, "lower_width": 128, "blocks": 1, "upper_blocks": 1},
        "paper": {"stages": 39, "data_step": "gradient", "denoiser": "paper"},
    }.items()
}
