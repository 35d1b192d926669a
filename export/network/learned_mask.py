"""A binary mask that is trained with the network."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

_PERIOD = 8
_OWN_WEIGHT = 0.15


class LearnedMask(nn.Module):
    """Open where a real number is positive, with the gradient passed straight through, as in the paper.

    Each pixel's number is its own plus one that all pixels share at its place in an 8x8 grid. The shared
    ones learn from every crop at once, so that a good pattern emerges in minutes.
    """

    def __init__(self, subframes: int, height: int, width: int) -> None:
        super().__init__()
        self.own = nn.Parameter(0.3 * torch.randn(subframes, height, width))
        self.shared = nn.Parameter(torch.zeros(subframes, _PERIOD, _PERIOD))

    def forward(self) -> Tensor:
        """`(T, H, W)` of 0 and 1."""
        _, height, width = self.own.shape
        shared = self.shared.repeat(1, -(-height // _PERIOD), -(-width // _PERIOD))[:, :height, :width]
        level = shared + _OWN_WEIGHT * self.own
        return (level > 0).to(level.dtype) + (level - level.detach())

    def binary(self) -> np.ndarray:
        return self().detach().cpu().numpy().astype(np.uint8)

    def windows(self, places: Tensor, side: int) -> Tensor:
        """`(N, T, side, side)`, from `(N, 2)` fractions of the size. They wrap, and keep to the grid."""
        subframes, *size = self.own.shape
        span = torch.arange(side, device=places.device)
        rows, columns = (
            ((places[:, axis, None] * length).long() // _PERIOD * _PERIOD + span)
            % max(length - length % _PERIOD, _PERIOD)
            for axis, length in enumerate(size)
        )
        pixels = rows[:, :, None] * size[1] + columns[:, None, :]
        return (
            self()
            .flatten(1)
            .index_select(1, pixels.flatten())
            .view(subframes, -1, side, side)
            .transpose(0, 1)
        )

    @torch.no_grad()
    def limit(self) -> None:
        """A number that grew without bound could never change its sign again."""
        self.own.clamp_(-1, 1)
        self.shared.clamp_(-1, 1)
