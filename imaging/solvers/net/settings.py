"""The shape of a network, and the constants that its PyTorch form and the fused CPU path share."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from subframes.settings import Settings

PROJECTION_DAMPING = 0.02
"""Keeps the projection from amplifying noise where the mask hardly opens."""
MOST_BOOST = 6.0
"""The limit on how far the projection scales up a grey mask's variation over time."""
EXIT_CELL = 16
"""The side of the squares for which the early exit decides."""
LEAST_EXIT_DAMPING = 0.002
MOTION_LEAD = 3.0
"""How many times the last correction is added to the frames whose motion is estimated."""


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
    aligned_stages: int = Field(default=0, ge=0, le=32)
    """Stages behind the plain ones, each of which estimates the motion anew and filters along it."""
    aligned_steps: int = Field(default=2, ge=1, le=16)
    """How often each of them filters and projects."""
    aligned_smoothing: bool = False
    """They also smooth within each frame, as far as each block needs."""
    motion_levels: int = Field(default=2, ge=1, le=4)
    """Coarser levels on which the motion is estimated first. Each doubles the speed that can be followed."""
    motion_width: int = Field(default=32, ge=1, le=1024)
    motion_blocks: int = Field(default=1, ge=1, le=32)
    mirrored: bool = False
    """The plain stages also solve the scene turned by half a circle, and the two results are averaged."""
    early_exit: bool = False
    """A head on the first stage says where nothing moves, so that a CPU can stop there."""
    still_denoiser: bool = False
    """That head also takes the noise from its still image, as the later stages would have."""

    @property
    def borrowed(self) -> float:
        """How much a pixel's first estimate takes from its cell. In a mosaic, that holds other colours."""
        return 0.06 if self.bayer else 0.5

    @property
    def can_be_fused(self) -> bool:
        """Whether the fused CPU path has kernels for this network."""
        is_usual = (self.denoiser, self.data_step, self.buckets) == ("unet", "projection", 1)
        return is_usual and self.subframes % 4 == self.width % 16 == self.lower_width % 16 == 0

    @model_validator(mode="after")
    def _parts_fit(self) -> NetworkSettings:
        if self.mirrored and self.bayer:
            raise ValueError("a mosaic cannot be mirrored, as that would change its colours")
        if self.early_exit and (self.denoiser, self.data_step, self.buckets) != ("unet", "projection", 1):
            raise ValueError("an early exit needs the unet denoiser, the projection and one bucket")
        if self.early_exit and self.stages == 1:
            raise ValueError("an early exit needs two stages or more")
        return self


ADDED_PARTS = (
    "aligned_stages",
    "aligned_steps",
    "aligned_smoothing",
    "motion_levels",
    "motion_width",
    "motion_blocks",
    "mirrored",
    "early_exit",
    "still_denoiser",
)
"""The settings that may change on a trained network, as they leave its plain stages as they are."""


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
