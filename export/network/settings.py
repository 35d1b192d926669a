"""The shape of a network. Free of torch, so that the command line can list the choices."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class NetworkSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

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


PRESETS = {
    "fast": NetworkSettings(stages=5, data_step="projection", denoiser="unet"),
    "paper": NetworkSettings(stages=39, data_step="gradient", denoiser="paper"),
}
