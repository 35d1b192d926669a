"""The denoisers. Each gives the change to make to the frames, in the cell layout."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from subframes.export.network.layers import Conv, FakeQuantize
from subframes.export.network.layout import channels_first, channels_last, depth_to_space
from subframes.imaging.solvers.net.settings import NetworkSettings

Features = tuple[Tensor, ...]
"""What a denoiser hands on to the next stage."""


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


class Residual(nn.ModuleDict):
    def __init__(self, width: int, second_size: int) -> None:
        # Checkpoints know the convolutions by these numbers.
        first, second = Conv(width, width, 3, gain=1.4, rectified=True), Conv(width, width, second_size, 0.2)
        super().__init__({"0": first, "2": second, "sum": FakeQuantize()})

    def forward(self, planes: Tensor) -> Tensor:
        return self["sum"](planes + self["2"](self["0"](planes)))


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
        self.upper = Conv(upper, upper, 3, gain=1, rectified=True)
        self.down = Conv(upper, lower, 2, gain=0.7, stride=2)
        self.blocks = nn.Sequential(*(Residual(lower, 3) for _ in range(settings.blocks)))
        self.up = Conv(lower, 4 * upper, 1, gain=0.3)
        self.upper_blocks = nn.Sequential(*(Residual(upper, 1) for _ in range(settings.upper_blocks)))
        self.to_change = Conv(upper, values, 1, gain=0, scale=0.125)
        self.to_trust = Conv(upper, 4, 1, gain=0) if stage == settings.stages - 1 else None
        self.ends_in_products = False
        """Set for an int8 export, whose last layers stay in float."""
        stored = ("frames", "correction", "mask", "inputs", "entering", "descended", "risen")
        self.stored = nn.ModuleDict({name: FakeQuantize() for name in stored})

    def forward(
        self, frames: Tensor, correction: Tensor, mask: Tensor, features: Features
    ) -> tuple[Tensor, Tensor | None, Features]:
        stored = self.stored
        upper = stored["inputs"](
            self.from_frames(stored["frames"](channels_first(frames)))
            + self.from_correction(stored["correction"](channels_first(correction)))
        )
        earlier = self.from_mask(stored["mask"](channels_first(mask))) if self.from_mask else features[0]
        upper = self.upper(stored["entering"](upper + earlier))
        lower = self.blocks(
            stored["descended"](self.down(upper) + features[1]) if features else self.down(upper)
        )
        risen = channels_first(depth_to_space(channels_last(self.up(lower)), 2))
        upper = self.upper_blocks(stored["risen"](upper + risen))
        if not self.to_trust:
            return channels_last(self.to_change(upper)), None, (upper, lower)
        change, trust = (
            head.as_product(upper) if self.ends_in_products else channels_last(head(upper))
            for head in (self.to_change, self.to_trust)
        )
        return change, 1.1 * torch.sigmoid(trust.to(frames.dtype) + 2), ()
