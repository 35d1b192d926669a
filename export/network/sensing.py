"""The camera model and the data steps, on frames in the cell layout."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor, nn

from subframes.export.network.layout import channels_last, fold_cells

# Keeps the projection from amplifying noise where the mask hardly opens.
_PROJECTION_DAMPING = 0.02
_MOST_BOOST = 6.0


class Sensing:
    """Phi and y for one batch."""

    def __init__(
        self, measurement: Tensor, mask: Tensor, ceiling: Tensor, cell: int, summing: Tensor
    ) -> None:
        self.measurement = fold_cells(measurement.unsqueeze(-1), cell)
        self.mask = fold_cells(channels_last(mask), cell)
        self._summing = summing
        # A saturated pixel gives only a lower bound, so it may not pull the frames down.
        self._least_residual = (self.measurement < ceiling.reshape(-1, 1, 1, 1)).to(mask.dtype) * -1e4

    @cached_property
    def projector(self) -> tuple[Tensor, Tensor]:
        """The direction in which a projection moves each pixel's frames, and 1 over its gain in Phi.

        For a half-open binary mask the direction is the mask. A grey one varies less over time, so that
        a step along it would add brightness and hardly any motion: its variation is scaled up to match.
        """
        subframes = self._summing.shape[0] // self._summing.shape[1]
        mean, energy = self.sum_over_time(self.mask) / subframes, self.forward(self.mask)
        steady = subframes * mean * mean
        steady_sum, varying_sum = (x.mean((1, 2, 3), keepdim=True) for x in (steady, energy - steady))
        binary_ratio = (subframes + 1) / (subframes - 1)
        boost = (steady_sum / (binary_ratio * varying_sum + 1e-6)).clamp(1, _MOST_BOOST)
        direction = boost * self.mask + self.repeat_over_time((1 - boost) * mean)
        return direction, 1 / (steady + boost * (energy - steady) + _PROJECTION_DAMPING)

    def sum_over_time(self, frames: Tensor) -> Tensor:
        # As matrix products, this and its transpose run several times faster than ReduceSum and Expand.
        return frames @ self._summing

    def repeat_over_time(self, image: Tensor) -> Tensor:
        return image @ self._summing.T

    def forward(self, frames: Tensor) -> Tensor:
        return self.sum_over_time(self.mask * frames)

    def adjoint(self, image: Tensor) -> Tensor:
        return self.mask * self.repeat_over_time(image)

    def residual(self, frames: Tensor) -> Tensor:
        return torch.maximum(self.measurement - self.forward(frames), self._least_residual)


class GradientStep(nn.Module):
    """Lines 5 and 6 of the paper's Algorithm 1."""

    def __init__(self, subframes: int, cell: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.full((subframes,), 1 / subframes))
        self.beta = nn.Parameter(torch.tensor(0.5))
        self._pixels = cell * cell

    @staticmethod
    def start(sensing: Sensing) -> tuple[Tensor, Tensor]:
        frames = sensing.adjoint(sensing.measurement)
        return frames, frames  # It is a step from zero.

    def forward(
        self, sensing: Sensing, frames: Tensor, denoised: Tensor, links: list[Tensor], trust: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        extrapolated = _minus(frames, links)
        residual = sensing.residual(extrapolated)
        correction = self.alpha.repeat(self._pixels) * sensing.adjoint(_weighted(residual, trust))
        return (1 - self.beta) * extrapolated + correction + self.beta * denoised, correction


class ProjectionStep(nn.Module):
    """Projects onto the frames that explain the measurement, pixel by pixel, as Phi Phi^T is diagonal."""

    @staticmethod
    def start(sensing: Sensing) -> tuple[Tensor, Tensor]:
        """A still scene. Each pixel borrows a little from its cell, which fills those that never open."""
        openness, measurement = sensing.sum_over_time(sensing.mask), sensing.measurement
        pixels = measurement.shape[-1]
        sharing = torch.eye(pixels, dtype=measurement.dtype, device=measurement.device) + 0.5 / pixels
        light, openness = measurement @ sharing, openness @ sharing
        # A plain quotient would blow up the noise in a cell that stays closed.
        still = sensing.repeat_over_time(light * openness / (openness * openness + 0.004))
        return _project(sensing, still, None)

    def forward(
        self, sensing: Sensing, frames: Tensor, denoised: Tensor, links: list[Tensor], trust: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        return _project(sensing, _minus(denoised, links), trust)


def _project(sensing: Sensing, frames: Tensor, trust: Tensor | None) -> tuple[Tensor, Tensor]:
    direction, inverse_gain = sensing.projector
    correction = direction * sensing.repeat_over_time(
        _weighted(sensing.residual(frames) * inverse_gain, trust)
    )
    return frames + correction, correction


def _minus(frames: Tensor, links: list[Tensor]) -> Tensor:
    for link in links:
        frames = frames - link
    return frames


def _weighted(residual: Tensor, trust: Tensor | None) -> Tensor:
    return residual if trust is None else residual * trust
