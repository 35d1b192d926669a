"""The learned motion estimate: a Lucas-Kanade step, which a small network weighs, corrects and smooths."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from subframes.export.network.layers import Conv
from subframes.imaging.solvers.net.settings import NetworkSettings

_FAINT = (
    0.008  # The square of a third of an 8-bit step, in the statistics' units. Less contrast says nothing.
)


class Motion(NamedTuple):
    flow: Tensor
    """`(N, 2T, h, w)`: each block's shift in each frame, from its mean place."""
    features: Tensor


def _linear(values: Tensor, matrix: Tensor) -> Tensor:
    return functional.conv2d(values, matrix[..., None, None])


def _solved(xx: Tensor, xy: Tensor, yy: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Applies the inverse of `[[xx, xy], [xy, yy]]` to each pair of channels of x and y."""
    return torch.cat([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)


def _lucas_kanade(moments: Tensor, pairs: int) -> Tensor:
    """The damped least-squares shift between each pair of frames, in pixels."""
    trace = moments[:, :1] + moments[:, 2:3] + 160 * _FAINT
    xx, xy, yy, xt, yt = (moments / trace).split([1, 1, 1, pairs, pairs], 1)
    return _solved(xx + 0.03, xy, yy + 0.03, xt, yt).clamp(-2, 2)


class MotionEstimator(nn.Module):
    """Improves a flow from the `motion_statistics` of the frames that it has aligned."""

    velocity: Tensor
    centring: Tensor
    over_time: Tensor

    def __init__(self, settings: NetworkSettings, is_first: bool, more_energies: int = 0) -> None:
        super().__init__()
        subframes, width = settings.subframes, settings.motion_width
        self._pairs = pairs = subframes - 1
        inputs = 4 * subframes + 2 + more_energies + (0 if is_first else 3)
        self.from_statistics = Conv(inputs, width, 1, gain=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(Conv(width, width, 3, 1.4, rectified=True), Conv(width, width, 3, 0.3, dilation=2))
            for _ in range(settings.motion_blocks)
        )
        self.to_flow = Conv(width, 2 * subframes + 2, 1, gain=0, scale=0.25)
        self.to_gates = Conv(width, 4, 1, gain=0, scale=2)

        # Summed over time, the steps give a flow. Its steady part is more certain than the rest.
        time = torch.arange(subframes) - pairs / 2
        summing = (torch.arange(subframes)[:, None] > torch.arange(pairs)).float()
        summing, slope = summing - summing.mean(0), time[None] / time.square().sum()
        steady = time[:, None] @ slope @ summing
        self.integrate = nn.Parameter(
            -torch.cat([_for_x_and_y(2.4 * steady), _for_x_and_y(0.8 * (summing - steady))])
        )
        constants = {
            "velocity": _for_x_and_y(slope),
            # A shift that all frames share would let the flow hide in a blank part of the scene.
            "centring": torch.cat(
                [_for_x_and_y(torch.eye(subframes) - 1 / subframes), _for_x_and_y(time[:, None])], 1
            ),
            "over_time": torch.block_diag(torch.eye(3), _for_x_and_y(torch.full((1, pairs), 1 / pairs))),
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, statistics: Tensor, earlier: Motion | None) -> Motion:
        pairs, split = self._pairs, 3 + 2 * self._pairs
        moments, energies = statistics[:, :split], statistics[:, split:]
        steps = _lucas_kanade(functional.avg_pool2d(moments, 3, 1, 1) + 0.25 * moments, pairs)
        own_step = _lucas_kanade(_linear(moments, self.over_time), 1)
        xx, xy, yy = moments[:, :3].split(1, 1)
        trace = xx + yy + _FAINT
        orientation, level = torch.cat([xx - yy, xy + xy], 1) / trace, 0.4 * trace.log()
        inputs = [
            3 * torch.cat([steps, own_step], 1),
            orientation,
            level,
            0.5 * ((energies + _FAINT) / trace).log() + 0.5,
        ]
        if earlier:
            velocity = _linear(earlier.flow, self.velocity)
            around = functional.avg_pool2d(velocity, 5, 1, 2, count_include_pad=False)
            speed = (velocity * velocity).sum(1, keepdim=True)
            inputs += [0.4 * (speed + 0.01).log(), torch.tanh(4 * (velocity - around))]

        features = self.from_statistics(_concatenated(inputs))
        features = features + earlier.features if earlier else features
        for block in self.blocks:
            features = features + block(features)

        of_steady, of_rest, confidence, smoothing = self.to_gates(features).split(1, 1)
        steady, rest = _linear(steps, self.integrate).split(2 * pairs + 2, 1)
        flow = torch.sigmoid(of_steady) * steady + torch.sigmoid(of_rest) * rest
        flow = _linear(functional.pad(flow, (0, 0, 0, 0, 0, 2)) + self.to_flow(features), self.centring)
        flow = flow + earlier.flow if earlier else flow
        smoothed = _smoothed(flow, orientation, torch.sigmoid(confidence + 0.75 * level - 1.5) + 1e-3)
        return Motion(flow + torch.sigmoid(smoothing) * (smoothed - flow), features)


def _smoothed(flow: Tensor, orientation: Tensor, confidence: Tensor) -> Tensor:
    """A weighted mean over 5x5 blocks. A block that holds an edge has a say only on the shift across it."""
    subframes = int(flow.shape[1]) // 2
    difference, xy = (orientation * (0.85 * confidence)).split(1, 1)
    xx, yy, (x, y) = confidence + difference, confidence - difference, flow.split(subframes, 1)
    sums = functional.avg_pool2d(_concatenated([xx, xy, yy, xx * x + xy * y, xy * x + yy * y]), 5, 1, 2)
    return _solved(*sums.split([1, 1, 1, subframes, subframes], 1))


def _for_x_and_y(matrix: Tensor) -> Tensor:
    return torch.block_diag(matrix, matrix)


def _concatenated(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1).contiguous(memory_format=torch.channels_last)
