"""The denoisers. Each gives the change to make to the frames, in the cell layout."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from subframes.export.network.layout import channels_first, channels_last, unfold_cells
from subframes.export.network.settings import NetworkSettings

Features = tuple[Tensor, ...]
"""What a denoiser hands on to the next stage."""


class Conv(nn.Conv2d):
    """A convolution of `x - centre` with its weights times `scale`. A scale below 1 applies to the bias too.

    The optimiser thus sees inputs and outputs of unit size, at no cost in the exported graph.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        gain: float,
        scale: float = 1,
        centre: float = 0,
        stride: int = 1,
    ) -> None:
        super().__init__(inputs, outputs, size, stride, padding=(size - 1) // 2)
        assert self.bias is not None
        nn.init.normal_(self.weight, std=gain / (inputs * size * size) ** 0.5)
        nn.init.zeros_(self.bias)
        self.scale, self.centre = scale, centre

    def forward(self, planes: Tensor) -> Tensor:
        weight, bias = self.folded()
        return functional.conv2d(planes, weight, bias, self.stride, self.padding)

    def folded(self) -> tuple[Tensor, Tensor]:
        assert self.bias is not None
        weight, bias = self.weight, self.bias
        if self.scale != 1:
            weight, bias = weight * self.scale, bias * min(self.scale, 1)
        return weight, bias - self.centre * weight.sum((1, 2, 3)) if self.centre else bias


def with_constants_folded(network: nn.Module) -> nn.Module:
    """A copy whose convolutions hold their final weights, as quantising needs."""
    network = copy.deepcopy(network)
    for module in network.modules():
        if isinstance(module, Conv):
            module.weight, module.bias = (nn.Parameter(tensor.detach()) for tensor in module.folded())
            module.scale, module.centre = 1, 0
    return network


class PaperDenoiser(nn.Module):
    """The paper's: residual blocks of five 3x3 convolutions with ReLU between them, at full resolution."""

    cell = size_multiple = 1

    def __init__(self, settings: NetworkSettings, stage: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList()
        for _ in range(settings.blocks):
            layers: list[nn.Module] = []
            for inputs in (settings.subframes, *[settings.width] * 3):
                layers += [Conv(inputs, settings.width, 3, gain=1.4), nn.ReLU()]
            self.blocks.append(
                nn.Sequential(*layers, Conv(settings.width, settings.subframes, 3, 0, scale=0.125))
            )

    def forward(
        self, frames: Tensor, correction: Tensor, mask: Tensor, features: Features
    ) -> tuple[Tensor, None, Features]:
        planes = channels_first(frames)
        change = self.blocks[0](planes)
        for block in self.blocks[1:]:
            change = change + block(planes + change)
        return channels_last(change), None, ()


class UNetDenoiser(nn.Module):
    """A two-level U-net on 2x2 cells. It also sees the last data step, and the last stage's features.

    The final stage says how far to trust each pixel of the measurement, which keeps noise out of the result.
    """

    cell, size_multiple = 2, 4

    def __init__(self, settings: NetworkSettings, stage: int) -> None:
        super().__init__()
        values, upper, lower = 4 * settings.subframes, settings.width, settings.lower_width
        self.from_frames = Conv(values, upper, 1, gain=1, scale=2, centre=0.4)
        self.from_correction = Conv(values, upper, 1, gain=0.5, scale=16)
        self.from_mask = Conv(values, upper, 1, gain=0.3, scale=2, centre=0.5) if stage == 0 else None
        self.upper = Conv(upper, upper, 3, gain=1)
        self.down = Conv(upper, lower, 2, gain=0.7, stride=2)
        self.blocks = nn.ModuleList(
            nn.Sequential(Conv(lower, lower, 3, gain=1.4), nn.ReLU(), Conv(lower, lower, 3, gain=0.2))
            for _ in range(settings.blocks)
        )
        self.up = Conv(lower, 4 * upper, 1, gain=0.3)
        self.to_change = Conv(upper, values, 1, gain=0, scale=0.125)
        self.to_trust = Conv(upper, 4, 1, gain=0) if stage == settings.stages - 1 else None

    def forward(
        self, frames: Tensor, correction: Tensor, mask: Tensor, features: Features
    ) -> tuple[Tensor, Tensor | None, Features]:
        upper = self.from_frames(channels_first(frames)) + self.from_correction(channels_first(correction))
        upper = upper + (self.from_mask(channels_first(mask)) if self.from_mask else features[0])
        upper = functional.relu(self.upper(upper))
        lower = self.down(upper) + features[1] if features else self.down(upper)
        for block in self.blocks:
            lower = lower + block(lower)
        upper = upper + channels_first(unfold_cells(channels_last(self.up(lower)), 2))
        trust = None
        if self.to_trust:
            trust = 1.1 * torch.sigmoid(channels_last(self.to_trust(upper)).to(frames.dtype) + 2)
        return channels_last(self.to_change(upper)), trust, (upper, lower)
