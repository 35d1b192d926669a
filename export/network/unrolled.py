"""The unrolled network: each stage denoises, extrapolates along its last m steps, and steps to the data."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from subframes.export.network.aligned_stages import AlignedStages
from subframes.export.network.alignment import BLOCK
from subframes.export.network.boundaries import named
from subframes.export.network.data_steps import GradientStep, ProjectionStep
from subframes.export.network.denoisers import Features, PaperDenoiser, UNetDenoiser
from subframes.export.network.early_exit import EarlyExit, Exit
from subframes.export.network.layout import channels_first, depth_to_space
from subframes.export.network.sensing import Bucket, OneBucket, Sensing, TwoBuckets
from subframes.imaging.solvers.net.settings import EXIT_CELL, NetworkSettings


class Outputs(NamedTuple):
    frames: Tensor
    flows: list[Tensor]
    """Each estimate of the motion, from the coarsest on."""
    early: Exit | None = None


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
        self.cell, self._plain_multiple = denoiser.cell, denoiser.size_multiple
        self.denoisers = nn.ModuleList(denoiser(settings, stage) for stage in range(settings.stages))
        self.steps = nn.ModuleList(
            GradientStep(settings.subframes, self.cell)
            if settings.data_step == "gradient"
            else ProjectionStep()
            for _ in range(settings.stages)
        )
        self.anderson = nn.Parameter(torch.zeros(settings.stages, settings.history))
        self.aligned = AlignedStages(settings) if settings.aligned_stages else None
        self.early_exit = EarlyExit(settings) if settings.early_exit else None
        summing = torch.eye(self.cell**2).repeat_interleave(settings.subframes, dim=0)
        self.register_buffer("summing", summing, persistent=False)
        self.bfloat16_denoisers = False
        """Set while training. The data steps stay in float32 regardless."""

    @property
    def size_multiple(self) -> int:
        settings = self.settings
        coarsest = BLOCK << (settings.motion_levels + settings.bayer) if self.aligned else 1
        return max(self._plain_multiple, coarsest, EXIT_CELL if self.early_exit else 1)

    def forward(self, measurement: Tensor, mask: Tensor, ceiling: Tensor) -> Tensor:
        return self.outputs(measurement, mask, ceiling, with_exit=False).frames

    def outputs(self, measurement: Tensor, mask: Tensor, ceiling: Tensor, with_exit: bool = True) -> Outputs:
        """The frames, and what else training needs."""
        frames, early = self.plain(measurement, mask, ceiling, with_exit)
        return self.refine(frames, mask)._replace(early=early)

    def plain(
        self, measurement: Tensor, mask: Tensor, ceiling: Tensor, with_exit: bool = False
    ) -> tuple[Tensor, Exit | None]:
        """The plain stages' frames."""
        if not self.settings.mirrored:
            return self._plain_stages(self._sensing(measurement, mask, ceiling), with_exit)
        both = (torch.cat([x, x.flip(-2, -1)]) for x in (measurement, mask))
        frames, early = self._plain_stages(self._sensing(*both, torch.cat([ceiling, ceiling])), with_exit)
        upright, turned = frames.reshape(2, -1, *frames.shape[1:]).unbind()
        return 0.5 * (upright + turned.flip(-2, -1)), early and Exit(*(x[: len(upright)] for x in early))

    def refine(self, frames: Tensor, mask: Tensor) -> Outputs:
        """Runs the aligned stages, if there are any, on the plain stages' frames."""
        if self.aligned is None:
            return Outputs(frames, [])
        unused = mask[..., 0, :, :]
        sensing = self._sensing(unused, mask, unused[..., 0, 0])
        masks = [self.images(x) for x in ([mask] if self.settings.buckets == 1 else mask.unbind(1))]
        directions = [self.images(self._planes(direction)) for direction in sensing.directions()]
        frames, flows = self.aligned(self.images(frames), masks, directions)
        if self.settings.bayer:
            planes = frames.reshape(-1, 4, *frames.shape[1:]).transpose(1, 2)
            frames = functional.pixel_shuffle(
                planes.reshape(-1, 4 * self.settings.subframes, *frames.shape[2:]), 2
            )
        return Outputs(frames, flows)

    def images(self, frames: Tensor) -> Tensor:
        """What the aligned stages work on. A mosaic cannot be warped, so each of its planes is an image."""
        if not self.settings.bayer:
            return frames.contiguous()
        count, subframes, height, width = frames.shape
        planes = frames.reshape(count, subframes, height // 2, 2, width // 2, 2).permute(0, 3, 5, 1, 2, 4)
        return planes.reshape(-1, self.settings.subframes, height // 2, width // 2)

    def fused_constants(self) -> dict[str, Tensor]:
        """What the fused CPU path needs beside the graph."""
        constants = {"anderson": self.anderson.data} | (
            self.aligned.fused_constants() if self.aligned else {}
        )
        if self.early_exit:
            constants |= self.early_exit.state_dict(prefix="early_exit.")
        return constants

    def first_stage(self, measurement: Tensor, mask: Tensor, ceiling: Tensor) -> Outputs:
        """All that the early exit needs."""
        frames, early = self._plain_stages(self._sensing(measurement, mask, ceiling), True, stages=1)
        return Outputs(frames, [], early)

    def _plain_stages(
        self, sensing: Sensing, with_exit: bool, stages: int | None = None
    ) -> tuple[Tensor, Exit | None]:
        def name(values: Tensor, part: str) -> Tensor:
            return named(values, f"stage.{part}") if self.settings.can_be_fused else values

        start = GradientStep.start if self.settings.data_step == "gradient" else ProjectionStep.start
        frames, correction = start(sensing, self.settings)
        mask, early = sensing.buckets[0].mask, None
        features: Features = ()
        directions: list[Tensor] = []  # Newest first.
        for stage, (denoiser, step) in enumerate(
            islice(zip(self.denoisers, self.steps, strict=True), stages)
        ):
            with torch.autocast(frames.device.type, torch.bfloat16, enabled=self.bfloat16_denoisers):
                inputs = name(frames, f"{stage}.frames"), name(correction, f"{stage}.correction")
                change, trust, features = denoiser(*inputs, mask if stage else name(mask, "0.mask"), features)
            change, trust = (
                name(change, f"{stage}.change"),
                None if trust is None else name(trust, f"{stage}.trust"),
            )
            features = tuple(
                name(x, f"{stage}.{level}") for x, level in zip(features, ("upper", "lower"), strict=False)
            )
            links = [self.anderson[stage, age] * direction for age, direction in enumerate(directions)]
            stepped, correction = step(sensing, frames, frames + change.to(frames.dtype), links, trust)
            directions = [stepped - frames, *directions][: self.settings.history]
            frames = stepped
            if with_exit and self.early_exit and stage == 0:
                early = self.early_exit(frames, features, sensing.buckets[0])
        return self._planes(frames), early

    def _planes(self, cells: Tensor) -> Tensor:
        return channels_first(depth_to_space(cells, self.cell))

    def _sensing(self, *inputs: Tensor) -> Sensing:
        def bucket(measurement: Tensor, mask: Tensor, ceiling: Tensor) -> Bucket:
            return Bucket(measurement, mask, ceiling, self.cell, self.summing)

        if self.settings.buckets == 1:
            return OneBucket(bucket(*inputs), self.settings.subframes)
        return TwoBuckets(*(bucket(*(part[:, index] for part in inputs)) for index in range(2)))
