"""A head on the first stage, which lets the fused CPU path stop wherever the scene stands still."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from subframes.export.network.denoisers import Features
from subframes.export.network.layers import Conv
from subframes.export.network.layout import channels_first, channels_last, depth_to_space
from subframes.export.network.sensing import Bucket
from subframes.imaging.solvers.net.settings import EXIT_CELL, LEAST_EXIT_DAMPING, NetworkSettings
from subframes.imaging.solvers.net.stillness import (
    EVIDENCE,
    NOISE_EVIDENCE,
    code_patterns,
    from_blocks,
    motion_evidence,
    noise_evidence,
    temporal_basis,
)

_WORTH_SOLVING = 1e-5  # The squared error, of white, that the later stages must take from a cell: 50 dB.
_NOISE_REMOVED = 0.15  # From a still scene they take about 0.7 dB of the first stage's error.
# A cell that is solved needlessly takes its neighbours along. One that is missed costs more, up to a limit.
_NEEDLESS_WEIGHT, _MOST_WEIGHT = 4, 200


class Exit(NamedTuple):
    still: Tensor
    """`(N, 1, H, W)`: the scene, if nothing moves."""
    denoised: Tensor
    """The same with less noise. It is what a CPU gives where it stops."""
    score: Tensor
    """`(N, 1, H/16, W/16)`: positive where the later stages are worth running."""


class EarlyExit(nn.Module):
    """It only reads the first stage, and so has no effect on how the network learns."""

    basis: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.still = nn.Sequential(
            Conv(settings.width, 16, 1, 1.4, scale=0.25, rectified=True), Conv(16, 8, 1, gain=0, scale=0.1)
        )
        self.score = nn.Sequential(
            Conv(EVIDENCE, 48, 1, 1.4, centre=-1, rectified=True),
            Conv(48, 32, 3, 1.4, rectified=True),
            Conv(32, 1, 1, 0.3, 4),
        )
        self.denoiser = None
        if settings.still_denoiser:
            self.denoiser = nn.Sequential(
                Conv(NOISE_EVIDENCE, 48, 1, 1.4, rectified=True),
                *(Conv(48, 48, 3, 1.4, rectified=True) for _ in range(2)),
                Conv(48, 16, 1, gain=0),
            )
        self._spacing = 1 + settings.bayer
        self.register_buffer("basis", torch.from_numpy(temporal_basis(settings.subframes)), persistent=False)
        self.still.get_parameter("1.bias").data[4:] = 1

    def forward(self, frames: Tensor, features: Features, bucket: Bucket) -> Exit:
        upper = features[0].detach().float()
        offset, spread = channels_last(self.still(upper)).split(4, -1)
        guess, opening = (
            bucket.sum_over_time(frames.detach()) / bucket.subframes + offset,
            bucket.mask_sum.detach(),
        )
        residual = torch.maximum(bucket.measurement.detach() - opening * guess, bucket.least_residual)
        still = guess + opening * residual / (opening * opening + spread * spread + LEAST_EXIT_DAMPING)
        still, mask = (channels_first(depth_to_space(x, 2)) for x in (still, bucket.mask.detach()))
        evidence = motion_evidence(
            still.detach(), code_patterns(mask, self.basis, self._spacing), self._spacing
        )
        return Exit(still, self._denoised(still.detach(), mask), self.score(torch.cat(evidence, 1).log()))

    def _denoised(self, still: Tensor, mask: Tensor) -> Tensor:
        if self.denoiser is None:
            return still
        evidence, unit = noise_evidence(still, mask.sum(1, keepdim=True), self._spacing)
        return still + from_blocks(
            unit * channels_last(self.denoiser(channels_first(torch.cat(evidence, -1))))
        )


def exit_loss(early: Exit, truth: Tensor, weight: Tensor) -> Tensor:
    """Least where the still image is the scene's mean, and the score's sign says if more is worth solving."""
    weight = weight[..., None, None]
    mean = (truth * weight).sum(1, keepdim=True)
    motion = functional.avg_pool2d(((truth - mean).square() * weight).sum(1, keepdim=True), EXIT_CELL)
    errors = [functional.avg_pool2d((x - mean).square(), EXIT_CELL) for x in (early.still, early.denoised)]
    gain = (motion + _NOISE_REMOVED * errors[1].detach()) / _WORTH_SOLVING - 1
    stakes = gain.clamp(0, _MOST_WEIGHT) - _NEEDLESS_WEIGHT * gain.clamp(max=0)
    deciding = functional.softplus(-gain.sign() * early.score) * stakes
    return deciding.mean() + sum((motion + x + _WORTH_SOLVING / 4).log().mean() for x in errors)
