"""The data steps. Each gives the new frames, and the part of the step that came from the measurement."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor, nn

from subframes.export.network.sensing import Sensing
from subframes.imaging.solvers.net.settings import NetworkSettings


class GradientStep(nn.Module):
    """Lines 5 and 6 of the paper's Algorithm 1."""

    def __init__(self, subframes: int, cell: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.full((subframes,), 1 / subframes))
        self.beta = nn.Parameter(torch.tensor(0.5))
        self._pixels = cell * cell

    @staticmethod
    def start(sensing: Sensing, settings: NetworkSettings) -> tuple[Tensor, Tensor]:
        frames = _total(bucket.adjoint(bucket.measurement) for bucket in sensing.buckets)
        return frames, frames  # It is a step from zero.

    def forward(
        self, sensing: Sensing, frames: Tensor, denoised: Tensor, links: list[Tensor], trust: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        extrapolated = reduce(torch.sub, links, frames)
        gradient = _total(
            bucket.adjoint(bucket.residual(bucket.forward(extrapolated), trust)) for bucket in sensing.buckets
        )
        correction = self.alpha.repeat(self._pixels) * gradient
        return (1 - self.beta) * extrapolated + correction + self.beta * denoised, correction


class ProjectionStep(nn.Module):
    """Projects onto the frames that explain the measurement."""

    @staticmethod
    def start(sensing: Sensing, settings: NetworkSettings) -> tuple[Tensor, Tensor]:
        """A still scene. Each pixel borrows a little from its cell, which fills those that never open."""
        light = _total(bucket.measurement for bucket in sensing.buckets)
        mask_sum = _total(bucket.mask_sum for bucket in sensing.buckets)
        pixels, borrowed = light.shape[-1], settings.borrowed
        sharing = torch.eye(pixels, dtype=light.dtype, device=light.device) + borrowed / pixels
        light, mask_sum = light @ sharing, mask_sum @ sharing
        # A plain quotient would blow up the noise in a cell that stays closed.
        image = light * mask_sum / (mask_sum * mask_sum + 0.004)
        correction = sensing.correction(
            [bucket.residual(bucket.mask_sum * image, None) for bucket in sensing.buckets]
        )
        return sensing.buckets[0].repeat_over_time(image) + correction, correction

    def forward(
        self, sensing: Sensing, frames: Tensor, denoised: Tensor, links: list[Tensor], trust: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        frames = reduce(torch.sub, links, denoised)
        correction = sensing.correction(
            [bucket.residual(bucket.forward(frames), trust) for bucket in sensing.buckets]
        )
        return frames + correction, correction


def _total(parts: Iterable[Tensor]) -> Tensor:
    first, *others = parts
    return sum(others, first)
