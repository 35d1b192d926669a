"""The settings of a training run."""

from __future__ import annotations

from pydantic import BaseModel, ConfigDict, Field


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    steps: int = Field(default=60_000, ge=1)
    batch: int = Field(default=8, ge=1, le=1024)
    crop: int = Field(default=64, ge=16, le=1024, multiple_of=8)
    learning_rate: float = Field(default=1.5e-3, gt=0)
    variety: float = Field(default=0.35, ge=0, le=1)
    """The share of samples with another T, a grey mask, noise or saturation."""
    validate_every: int = Field(default=1000, ge=1)
    seed: int = Field(default=0, ge=0)
    noise: float = Field(default=0, ge=0, le=1)
    """With a user's camera: its noise, as a fraction of a subframe's white."""
    mask_digest: str | None = None
    """Names that camera's mask, so that a run does not resume with another."""


FINE_TUNING = {"steps": 3000, "learning_rate": 3e-4}
