"""The settings of a training run."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, model_validator

from subframes.settings import Settings


class Recipe(Settings):
    steps: int = Field(default=60_000, ge=1)
    minutes: float | None = Field(default=None, gt=0)
    """Ends the run by the clock, in place of `steps`. Such a run is not repeatable."""
    trains: Literal["all", "aligned", "exit"] = "all"
    """The whole network, or only its aligned stages or its early exit."""
    reuse: int = Field(default=12, ge=1, le=1000)
    """With `trains: aligned`, how often each crop is learned from once the plain stages have solved it."""
    batch: int = Field(default=8, ge=1, le=1024)
    crop: int = Field(default=64, ge=16, le=1024, multiple_of=8)
    learning_rate: float = Field(default=1.5e-3, gt=0)
    variety: float = Field(default=0.35, ge=0, le=1)
    """The share of samples with a grey or unevenly open mask, noise or saturation."""
    other_lengths: float = Field(default=0.2, ge=0, le=1)
    """The share whose T is not the network's own, but lies between `shortest` and `longest`."""
    shortest: int = Field(default=2, ge=2, le=64)
    longest: int = Field(default=34, ge=2, le=64)
    fast_scenes: float = Field(default=0.2, ge=0, le=1)
    """About the share that show plain objects in fast motion."""
    still_grounds: float = Field(default=0, ge=0, le=1)
    """The share that show a fixed camera's scene, beside those that do by chance."""
    optical_masks: float = Field(default=0, ge=0, le=1)
    """The share whose mask is seen through a lens, beside those of `variety`."""
    sparse_masks: float = Field(default=0, ge=0, le=1)
    """The share whose mask is one-hot, or opens a quarter of the time at most."""
    int8_share: float = Field(default=0.1, ge=0, le=1)
    """The last part of the run, in which the denoisers round as in int8."""
    validate_every: int = Field(default=1000, ge=1)
    seed: int = Field(default=0, ge=0)
    noise: float = Field(default=0, ge=0, le=1)
    """With a user's camera: its noise, as a fraction of a subframe's white."""
    mask_digest: str | None = None
    """Names that camera's mask, so that a run does not resume with another."""

    @model_validator(mode="after")
    def _lengths_are_in_order(self) -> Recipe:
        if self.shortest > self.longest:
            raise ValueError("shortest must not exceed longest")
        return self
