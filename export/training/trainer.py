"""The training loop."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from subframes.errors import InputError, RunError
from subframes.export.checkpoint import Checkpoint, save_checkpoint
from subframes.export.network.aligned_stages import alignment_loss
from subframes.export.network.early_exit import exit_loss
from subframes.export.network.layers import calibrate_ranges, in_float, rounding_limits, roundings
from subframes.export.network.unrolled import Outputs
from subframes.export.training.camera_augmentation import CameraDistribution, Sample, draw_batch
from subframes.export.training.cuda_graph import CudaGraphStep
from subframes.export.training.dataset import Footage
from subframes.export.training.loaders import ExactFeed, PooledFeed, ReplayFeed
from subframes.export.training.muon import Muon
from subframes.export.training.recipe import Recipe

_WARM_UP_STEPS = 100
_VALIDATION_SAMPLES, _VALIDATION_CROP, _VALIDATION_SEED = 48, 128, 2027
# Errors below this (43 dB) count for less and less, or blank crops would steer the training.
_ERROR_FLOOR = 5e-5
_ALIGNMENT_WEIGHT = 0.03
_MASK_RATE = 10  # Times the network's.
_CROPS_WORTH_COMPILING = 400_000


def prepare_torch(threads: int, seed: int) -> None:
    """Call before building a network, whose first weights the seed decides."""
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)  # Closed gates leave gradients so small that a CPU would crawl.
    torch.backends.cudnn.benchmark = True


class Trainer:
    """Trains a checkpoint's network, and its mask if it has one.

    `own_masks` is `(planes, buckets, T, H, W)` of a camera to fine-tune to.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        recipe: Recipe,
        training: Footage,
        validation: Footage,
        own_masks: np.ndarray | None = None,
    ) -> None:
        self.recipe, settings = recipe, checkpoint.network.settings
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._network = checkpoint.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._network.bfloat16_denoisers = _has_fast_bfloat16(self._device)
        self._mask = checkpoint.mask.to(self._device) if checkpoint.mask else None
        if self._mask:  # Samples then bring only noise, to which the light through the learned mask is added.
            own_masks = np.zeros((1, settings.buckets, settings.subframes, 1, 1), np.float32)
        self._cameras = CameraDistribution(settings.subframes, settings.buckets, recipe, own_masks)
        self._training, self._validation = training, validation
        self._validation_sets: dict[str, Sample] = {}

        self._learning = self._choose_part()
        self._optimisers = self._make_optimisers()
        self.steps_done, self.seconds = 0, 0.0
        self.history: list[dict[str, float]] = []
        if checkpoint.training:
            self.steps_done, self.history = checkpoint.training["steps_done"], checkpoint.training["history"]
            self.seconds = checkpoint.training.get("seconds", 0.0)
            for optimiser, state in zip(self._optimisers, checkpoint.training["optimisers"], strict=True):
                optimiser.load_state_dict(state)
        # As tensors, the rates can change under a recorded step.
        self._rates = torch.zeros(len(self._optimisers), device=self._device)
        self._relative_rates = torch.tensor([1, 1, _MASK_RATE][: len(self._rates)], device=self._device)
        for optimiser, rate in zip(self._optimisers, self._rates, strict=True):
            for group in optimiser.param_groups:
                group.update(lr=rate, capturable=self._device.type == "cuda")
        self._feed, self._learn = self._make_feed(), self._make_step()
        self._is_rounding = bool(rounding_limits(self._network))

    @property
    def has_one_camera(self) -> bool:
        return self._cameras.own_masks is not None

    @property
    def progress(self) -> float:
        """From 0 to 1, where the run ends."""
        minutes = self.recipe.minutes
        return min(1, self.seconds / (60 * minutes) if minutes else self.steps_done / self.recipe.steps)

    def step(self) -> float:
        """Learns from one batch, and returns its PSNR."""
        recipe, start = self.recipe, time.monotonic()
        rng = np.random.default_rng([recipe.seed, self.steps_done])
        batch = [*self._feed(rng, self.steps_done), self._places(rng, recipe.batch)]
        if recipe.trains == "all":
            self._set_rounding(self.progress >= 1 - recipe.int8_share)
        warm_up = min(1, (self.steps_done + 1) / min(_WARM_UP_STEPS, recipe.steps / 10))
        self._rates.copy_(self._relative_rates * (recipe.learning_rate * warm_up * (1 - self.progress)))
        psnr = float(self._learn(*batch))
        if not math.isfinite(psnr):
            raise RunError(
                f"training diverged at step {self.steps_done}; resume with a lower --learning-rate"
            )
        self.steps_done += 1
        self.seconds += time.monotonic() - start
        return psnr

    def validate(self) -> dict[str, float]:
        """PSNR on held-out footage, through the user's camera, or else clean masks and arbitrary cameras."""
        scores: dict[str, float] = {"step": self.steps_done}
        for name, variety in ({"camera": 0} if self.has_one_camera else {"clean": 0, "varied": 1}).items():
            if name not in self._validation_sets:
                cameras = self._cameras._replace(recipe=self.recipe.model_copy(update={"variety": variety}))
                rng = np.random.default_rng(_VALIDATION_SEED)
                self._validation_sets[name] = draw_batch(
                    self._validation, rng, _VALIDATION_SAMPLES, _VALIDATION_CROP, cameras
                )
            scores[name] = round(self._score(self._validation_sets[name]), 3)
        self.history.append(scores)
        return scores

    def save(self, path: Path) -> None:
        training = {
            "recipe": self.recipe.model_dump(),
            "steps_done": self.steps_done,
            "seconds": self.seconds,
            "history": self.history,
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        save_checkpoint(path, Checkpoint(self._network, training, self._mask))

    def close(self) -> None:
        self._feed.close()

    def _choose_part(self) -> torch.nn.Module:
        """Freezes all but the part that the recipe trains."""
        network, trains = self._network, self.recipe.trains
        part = {"all": network, "aligned": network.aligned, "exit": network.early_exit}[trains]
        if part is None:
            needed = "--aligned-stages" if trains == "aligned" else "--early-exit"
            raise InputError(f"--trains {trains}: this network has no such part; add {needed}")
        if self._mask and part is not network:
            raise InputError("a mask is learned with the whole network; leave out --trains")
        network.requires_grad_(False)
        return part.requires_grad_(True)

    def _frozen_solver(self) -> Callable[..., Tensor]:
        plain = in_float(self._network).requires_grad_(False)
        return lambda *inputs: plain.plain(*inputs)[0]

    def _make_optimisers(self) -> list[torch.optim.Optimizer]:
        parameters = list(self._learning.parameters())
        dtype = torch.bfloat16 if self._network.bfloat16_denoisers else torch.float32
        others = [[p for p in parameters if p.ndim != 4], *([self._mask.parameters()] if self._mask else [])]
        return [
            Muon((p for p in parameters if p.ndim == 4), momentum=0.92, weight_decay=0.05, dtype=dtype),
            *(torch.optim.Adam(group, betas=(0.9, 0.99), fused=True) for group in others),
        ]

    def _draw(self, rng: np.random.Generator, count: int) -> Sample:
        side = self.recipe.crop + -self.recipe.crop % self._network.size_multiple
        return draw_batch(self._training, rng, count, side, self._cameras)

    def _make_feed(self) -> ExactFeed | PooledFeed | ReplayFeed:
        if self.recipe.trains == "aligned":
            recipe = self.recipe
            return ReplayFeed(
                self._draw, self._frozen_solver(), recipe.batch, recipe.reuse, recipe.seed, self._device
            )
        if self._device.type == "cpu":
            return ExactFeed(self._draw, self.recipe.batch)
        # Mirroring changes a mosaic's colours, and any other view changes a user's mask.
        views = 1 if self.has_one_camera and not self._mask else 2 if self._training.is_colour else 8
        seed, workers = [self.recipe.seed, self.steps_done], max(1, torch.get_num_threads() - 1)
        return PooledFeed(self._draw, self.recipe.batch, seed, workers, views, self._device)

    def _make_step(self) -> Callable[..., Tensor]:
        is_long_run = self.recipe.steps * self.recipe.batch >= _CROPS_WORTH_COMPILING
        on_gpu = self._device.type == "cuda"
        find_loss = torch.compile(self._loss, dynamic=False) if on_gpu and is_long_run else self._loss
        # The early exit has a loss of its own, which must not take a share of the others' gradient.
        head = self._network.early_exit
        apart = {*head.parameters()} if head else set()
        groups = [
            [p for p in self._learning.parameters() if (p in apart) == wanted] for wanted in (False, True)
        ]

        def learn(*batch: Tensor) -> Tensor:
            for optimiser in self._optimisers:
                optimiser.zero_grad()
            loss, errors = find_loss(*batch)
            loss.backward()
            norm = sum(torch.nn.utils.clip_grad_norm_(group, 0.3, foreach=True) for group in groups if group)
            for optimiser in self._optimisers:
                optimiser.step()
            if self._mask:
                self._mask.limit()
            return _mean_psnr(errors) + 0 * norm  # NaN if the gradients are, with no wait for the device.

        return CudaGraphStep(learn) if on_gpu else learn

    def _set_rounding(self, wanted: bool) -> None:
        if wanted == self._is_rounding:
            return
        for rounding in roundings(self._network).values():
            rounding.limits = None
        if wanted:
            samples = self._draw(np.random.default_rng(self.recipe.seed), 4 * _VALIDATION_SAMPLES)
            calibrate_ranges(self._network, lambda: self._score(samples))
        self._is_rounding, self._learn = wanted, self._make_step()

    def _places(self, rng: np.random.Generator, count: int) -> Tensor:
        """Where in a learned mask each crop lies."""
        return torch.from_numpy(rng.random((count, 2), np.float32)).to(self._device)

    @torch.no_grad()
    def _score(self, samples: Sample) -> float:
        places = self._places(np.random.default_rng(_VALIDATION_SEED), len(samples.truth))
        fields = [*(torch.from_numpy(field).to(self._device) for field in samples), places]
        parts = zip(*(field.split(8) for field in fields), strict=True)
        return float(_mean_psnr(torch.cat([self._solve(*part)[1] for part in parts])))

    def _loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and each sample's mean squared error."""
        first, mask, ceiling, truth, weight, _ = batch
        if self.recipe.trains == "aligned":  # The feed has run the plain stages.
            outputs = self._network.refine(first, mask)
            errors = _errors(outputs.frames, truth, weight)
        elif self.recipe.trains == "exit":
            outputs = self._network.first_stage(first, mask, ceiling)
            errors = _errors(outputs.frames, truth, weight)
        else:
            outputs, errors = self._solve(*batch)
        # The mean of logarithms is the mean PSNR, so that easy and hard samples weigh alike.
        loss = (errors + _ERROR_FLOOR).log().mean()
        if outputs.flows:
            # The coarse estimates have no other teacher. The later ones learn what best serves the frames.
            taught = outputs.flows[: self._network.settings.motion_levels + 1]
            loss = loss + _ALIGNMENT_WEIGHT * alignment_loss(taught, self._network.images(truth))
        if outputs.early:
            loss = loss + exit_loss(outputs.early, truth, weight)
        return loss, errors

    def _solve(
        self,
        measurement: Tensor,
        mask: Tensor,
        ceiling: Tensor,
        truth: Tensor,
        weight: Tensor,
        places: Tensor,
    ) -> tuple[Outputs, Tensor]:
        if self._mask:
            mask = self._mask.windows(places, truth.shape[-1])
            both = self._cameras.buckets == 2
            mask = torch.stack([mask, 1 - mask], 1) if both else mask
            measurement = measurement + (mask * (truth[:, None] if both else truth)).sum(-3)
        outputs = self._network.outputs(measurement, mask, ceiling)
        return outputs, _errors(outputs.frames, truth, weight)


def _errors(frames: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    return ((frames - truth).square().mean((2, 3)) * weight).sum(1)


def _mean_psnr(errors: Tensor) -> Tensor:
    return -10 * errors.detach().clamp(min=1e-6).log10().mean()


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
