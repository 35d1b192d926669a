"""The camera model, on frames in the cell layout."""

from __future__ import annotations

import torch
from torch import Tensor

from subframes.export.network.layout import channels_last, space_to_depth
from subframes.imaging.solvers.net.settings import MOST_BOOST, PROJECTION_DAMPING


class Bucket:
    """Phi and y for one batch."""

    def __init__(
        self, measurement: Tensor, mask: Tensor, ceiling: Tensor, cell: int, summing: Tensor
    ) -> None:
        self.measurement = space_to_depth(measurement.unsqueeze(-1), cell)
        self.mask = space_to_depth(channels_last(mask), cell)
        self.subframes, self._summing = mask.shape[1], summing
        self.mask_sum, self.energy = self.sum_over_time(self.mask), self.forward(self.mask)
        # A saturated pixel gives only a lower bound, so it may not pull the frames down.
        ceiling = ceiling.reshape(-1, 1, 1, 1 if ceiling.ndim == 1 else 4)
        self.least_residual = (self.measurement < ceiling).to(mask.dtype) * -1e4

    def sum_over_time(self, frames: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return frames.unflatten(-1, (-1, self.subframes)).sum(-1)
        # Unfused, this product and its transpose run several times faster than ReduceSum and Expand.
        return frames @ self._summing

    def repeat_over_time(self, image: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return image.repeat_interleave(self.subframes, -1)
        return image @ self._summing.T

    def forward(self, frames: Tensor) -> Tensor:
        return self.sum_over_time(self.mask * frames)

    def adjoint(self, image: Tensor) -> Tensor:
        return self.mask * self.repeat_over_time(image)

    def residual(self, predicted: Tensor, trust: Tensor | None) -> Tensor:
        residual = torch.maximum(self.measurement - predicted, self.least_residual)
        return residual if trust is None else residual * trust


class OneBucket:
    def __init__(self, bucket: Bucket, subframes: int) -> None:
        """For a half-open binary mask a projection moves along the mask. A grey one varies less over time,
        so that a step along it would add brightness and hardly any motion: its variation is scaled up.
        """
        self.buckets = [bucket]
        mean = bucket.mask_sum / subframes
        steady = subframes * mean * mean
        varying = bucket.energy - steady
        steady_sum, varying_sum = (x.mean((1, 2, 3), keepdim=True) for x in (steady, varying))
        binary_ratio = (subframes + 1) / (subframes - 1)
        boost = (steady_sum / (binary_ratio * varying_sum + 1e-6)).clamp(1, MOST_BOOST)
        self._direction = boost * bucket.mask + bucket.repeat_over_time((1 - boost) * mean)
        self._inverse_gain = 1 / (steady + boost * varying + PROJECTION_DAMPING)

    def correction(self, residuals: list[Tensor]) -> Tensor:
        """What makes the frames explain the measurement. Phi Phi^T is diagonal, so each pixel is apart."""
        return self._direction * self.buckets[0].repeat_over_time(residuals[0] * self._inverse_gain)

    def directions(self) -> list[Tensor]:
        """For each bucket, the correction for a residual of 1."""
        return [self._direction * self.buckets[0].repeat_over_time(self._inverse_gain)]


class TwoBuckets:
    def __init__(self, first: Bucket, second: Bucket) -> None:
        self.buckets = [first, second]
        energies = [bucket.energy + PROJECTION_DAMPING for bucket in self.buckets]
        overlap = first.forward(second.mask)
        determinant = energies[0] * energies[1] - overlap * overlap
        self._inverse = [energies[1] / determinant, -overlap / determinant, energies[0] / determinant]

    def correction(self, residuals: list[Tensor]) -> Tensor:
        """As for one bucket, with a 2x2 system at each pixel."""
        (first, second), (a, b, c) = self.buckets, self._inverse
        one, other = residuals
        return first.adjoint(a * one + b * other) + second.adjoint(b * one + c * other)

    def directions(self) -> list[Tensor]:
        """For each bucket, the correction for a residual of 1."""
        (first, second), (a, b, c) = self.buckets, self._inverse
        return [first.adjoint(a) + second.adjoint(b), first.adjoint(b) + second.adjoint(c)]


Sensing = OneBucket | TwoBuckets
