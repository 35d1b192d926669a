"""The unrolled network: each stage denoises, extrapolates along its last m steps, and steps to the data."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from subframes.export.network.data_steps import GradientStep, ProjectionStep
from subframes.export.network.denoisers import Features, PaperDenoiser, UNetDenoiser
from subframes.export.network.layout import channels_first, depth_to_space
from subframes.export.network.sensing import Bucket, OneBucket, Sensing, TwoBuckets
from subframes.export.network.settings import NetworkSettings


class UnrolledNetwork(nn.Module):
    """Measurement `(N, H, W)`, mask `(N, T, H, W)` and saturation level `(N,)` to frames `(N, T, H, W)`.

    With two buckets, each input has a second axis of 2. For a mosaic, the level has a last axis of 4, by
    plane. The scene's white is about 1, and H and W are multiples of `size_multiple`.
    """

    summing: Tensor

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = settings
        denoiser = PaperDenoiser if settings.denoiser == "paper" else UNetDenoiser
        self.cell, self.size_multiple = denoiser.cell, denoiser.size_multiple
        self.denoisers = nn.ModuleList(denoiser(settings, stage) for stage in range(settings.stages))
        self.steps = nn.ModuleList(
            GradientStep(settings.subframes, self.cell)
            if settings.data_step == "gradient"
            else ProjectionStep()
            for _ in range(settings.stages)
        )
        self.anderson = nn.Parameter(torch.zeros(settings.stages, settings.history))
        summing = torch.eye(self.cell**2).repeat_interleave(settings.subframes, dim=0)
        self.register_buffer("summing", summing, persistent=False)
        self.bfloat16_denoisers = False
        """Set while training. The data steps stay in float32 regardless."""

    def forward(self, measurement: Tensor, mask: Tensor, ceiling: Tensor) -> Tensor:
        sensing = self._sensing(measurement, mask, ceiling)
        start = GradientStep.start if self.settings.data_step == "gradient" else ProjectionStep.start
        frames, correction = start(sensing, self.settings)
        features: Features = ()
        directions: list[Tensor] = []  # Newest first.
        for stage, (denoiser, step) in enumerate(zip(self.denoisers, self.steps, strict=True)):
            with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.bfloat16_denoisers):
                change, trust, features = denoiser(frames, correction, sensing.buckets[0].mask, features)
            links = [self.anderson[stage, age] * direction for age, direction in enumerate(directions)]
            stepped, correction = step(sensing, frames, frames + change.to(frames.dtype), links, trust)
            directions = [stepped - frames, *directions][: self.settings.history]
            frames = stepped
        return channels_first(depth_to_space(frames, self.cell))

    def _sensing(self, *inputs: Tensor) -> Sensing:
        def bucket(measurement: Tensor, mask: Tensor, ceiling: Tensor) -> Bucket:
            return Bucket(measurement, mask, ceiling, self.cell, self.summing)

        if self.settings.buckets == 1:
            return OneBucket(bucket(*inputs), self.settings.subframes)
        return TwoBuckets(*(bucket(*(part[:, index] for part in inputs)) for index in range(2)))
