"""The stages that follow motion. They refine what the plain stages have found."""

from __future__ import annotations

from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from subframes.export.network.alignment import (
    BLOCK,
    LEVELS,
    Alignment,
    enlarged,
    motion_statistics,
    statistics_kernels,
)
from subframes.export.network.boundaries import named
from subframes.export.network.layers import Conv
from subframes.export.network.motion import Motion, MotionEstimator
from subframes.export.network.smoothing import GATES, blur_kernels, smoothing_change
from subframes.imaging.solvers.net.settings import MOTION_LEAD, NetworkSettings

_LEAD_SCALE = 8  # The optimiser sees numbers near 1.


class AlignedStages(nn.Module):
    """Each stage improves the flow F, predicts weights w and a trust g for each block, and then repeats:

        change = warp(sum_s w[t, s] (warp(x + lead c, F)[s] - warp(x, F)[t]), -F) + smoothing + link d
        r = Phi (x0 - x - change);   d = change + g D r;   x = x + d;   c = D r - mean_t(D r)

    x0 is the plain stages' result, and D r projects. So the stages keep to `Phi x0`, from which noise and
    saturation have been taken. Only a small share of a moving texture's error shows in r. Summed along the
    motion, c recovers that share, and `lead` scales it up. `link` is the Anderson weight of the last step.
    The smoothing works within each frame, by gates for each block, and serves where no motion fits.
    """

    kernels: Tensor
    blurs: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        subframes, stages = settings.subframes, range(settings.aligned_stages)
        self.levels = nn.ModuleList(MotionEstimator(settings, n == 0) for n in range(settings.motion_levels))
        self.stages = nn.ModuleList(MotionEstimator(settings, False, more_energies=1) for _ in stages)
        self.to_filter = nn.ModuleList(
            Conv(settings.motion_width, subframes**2 + 1, 1, 0.1, 2) for _ in stages
        )
        for head in self.to_filter:  # At first they change little.
            head.get_parameter("bias").data[:-1] = -2.5
        self.to_smoothing = nn.ModuleList(
            Conv(settings.motion_width, GATES, 1, 0.1, 2) for _ in stages if settings.aligned_smoothing
        )
        for head in self.to_smoothing:
            head.get_parameter("bias").data[:] = -3.5
        self.links = nn.Parameter(torch.zeros(len(stages), settings.aligned_steps))
        self.leads = nn.Parameter(torch.full_like(self.links, 1.25))
        self.register_buffer("kernels", statistics_kernels(subframes), persistent=False)
        self.register_buffer("blurs", blur_kernels(), persistent=False)

    def fused_constants(self) -> dict[str, Tensor]:
        """What the fused CPU path needs beside the graph."""
        return {"aligned_links": self.links.data, "aligned_leads": _LEAD_SCALE * self.leads.data}

    def forward(
        self, frames: Tensor, masks: list[Tensor], directions: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the frames and each estimate of the flow. All inputs are `(N, T, H, W)`, one per bucket."""
        motion, flows = self._coarse_motion(frames.detach())
        codes = [direction - direction.mean(1, keepdim=True) for direction in directions]
        residuals: list[Tensor] = []
        remaining: list[Tensor] = []
        step, correction, alignment = None, None, Alignment(motion.flow)
        for index, (estimate, to_filter) in enumerate(zip(self.stages, self.to_filter, strict=True)):
            with torch.no_grad():
                seen = frames if correction is None else frames + MOTION_LEAD * correction
                statistics = motion_statistics(alignment.warp(seen), self.kernels)
                misfit = (
                    LEVELS**2 * functional.avg_pool2d(_dot(residuals, residuals), BLOCK)
                    if residuals
                    else 0 * statistics[:, :1]
                )
            name = f"motion.{len(flows)}"
            motion = _named(
                estimate(named(torch.cat([statistics, misfit], 1), f"{name}.statistics"), motion), name
            )
            flows.append(motion.flow)
            weights, trust = torch.sigmoid(to_filter(motion.features)).split(
                [int(frames.shape[1]) ** 2, 1], 1
            )
            weights = named(weights * (2 / int(frames.shape[1])), f"{name}.weights")
            trust, alignment = enlarged(named(2 * trust, f"{name}.trust"), BLOCK), Alignment(motion.flow)
            gates = None
            if self.to_smoothing:
                gates = named(torch.sigmoid(self.to_smoothing[index](motion.features)), f"{name}.gates")
            for link, lead in zip(self.links[index], _LEAD_SCALE * self.leads[index], strict=True):
                ahead = frames if correction is None else frames + lead * correction
                change = alignment.warp(alignment.filter(frames, ahead, weights), back=True)
                if gates is not None:
                    change = change + smoothing_change(frames, ahead, gates, self.blurs)
                change = change if step is None else change + link * step
                seen_change = [(mask * change).sum(1, keepdim=True) for mask in masks]
                if step is None:
                    residuals = [-seen for seen in seen_change]
                else:
                    residuals = [rest - seen for rest, seen in zip(remaining, seen_change, strict=True)]
                trusted = [trust * residual for residual in residuals]
                remaining = [residual - used for residual, used in zip(residuals, trusted, strict=True)]
                step, correction = change + _dot(directions, trusted), _dot(codes, residuals)
                frames = frames + step
            # Each estimate learns from its own stage, as later ones would hide its errors.
            motion = motion._replace(flow=motion.flow.detach())
        return frames, flows

    def _coarse_motion(self, frames: Tensor) -> tuple[Motion, list[Tensor]]:
        pyramid = [frames := functional.avg_pool2d(frames, 2) for _ in self.levels]
        motion, flows = None, list[Tensor]()
        for estimate, coarse in zip(self.levels, reversed(pyramid), strict=True):
            name = f"motion.{len(flows)}"
            statistics = motion_statistics(
                Alignment(motion.flow).warp(coarse) if motion else coarse, self.kernels
            )
            flow, features = estimate(named(statistics, f"{name}.statistics"), motion)
            flows.append(flow)
            finer = functional.interpolate(2 * flow.detach(), scale_factor=2.0, mode="bilinear")
            motion = _named(Motion(finer, enlarged(features, 2)), name)
        assert motion is not None
        return motion, flows


def alignment_loss(flows: list[Tensor], truth: Tensor) -> Tensor:
    """How much the true frames still vary once each flow has aligned them: the mean logarithm, by block."""
    losses = []
    for flow in flows:
        factor = truth.shape[-1] // (BLOCK * flow.shape[-1])
        aligned = Alignment(flow).warp(functional.avg_pool2d(truth, factor) if factor > 1 else truth)
        variance = (aligned - aligned.mean(1, keepdim=True)).square().mean(1, keepdim=True)
        losses.append((functional.avg_pool2d(variance, BLOCK) + 1e-4).log().mean())
    return torch.stack(losses).sum()


def _named(motion: Motion, name: str) -> Motion:
    return Motion(named(motion.flow, f"{name}.flow"), named(motion.features, f"{name}.features"))


def _dot(left: list[Tensor], right: list[Tensor]) -> Tensor:
    return reduce(torch.add, (a * b for a, b in zip(left, right, strict=True)))
