"""The training loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from subframes.errors import RunError
from subframes.export.checkpoint import Checkpoint, save_checkpoint
from subframes.export.network.layers import calibrate_ranges, rounding_limits, roundings
from subframes.export.training.camera_augmentation import CameraDistribution, Sample, draw_batch
from subframes.export.training.cuda_graph import CudaGraphStep
from subframes.export.training.dataset import Footage
from subframes.export.training.loaders import ExactFeed, PooledFeed
from subframes.export.training.muon import Muon
from subframes.export.training.recipe import Recipe

_WARM_UP_STEPS = 100
_VALIDATION_SAMPLES, _VALIDATION_CROP, _VALIDATION_SEED = 48, 128, 2027
# Errors below this (43 dB) count for less and less, or blank crops would steer the training.
_ERROR_FLOOR = 5e-5
_MASK_RATE = 10  # Times the network's.
_CROPS_WORTH_COMPILING = 400_000


def prepare_torch(threads: int, seed: int) -> None:
    """Call before building a network, whose first weights the seed decides."""
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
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

        self._optimisers = self._make_optimisers()
        self.steps_done = 0
        self.history: list[dict[str, float]] = []
        if checkpoint.training:
            self.steps_done, self.history = checkpoint.training["steps_done"], checkpoint.training["history"]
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
        return self.steps_done / self.recipe.steps

    def step(self) -> float:
        """Learns from one batch, and returns its PSNR."""
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, self.steps_done])
        batch = [*self._feed(rng), self._places(rng, recipe.batch)]
        self._set_rounding(self.progress >= 1 - recipe.int8_share)
        warm_up = min(1, (self.steps_done + 1) / min(_WARM_UP_STEPS, recipe.steps / 10))
        self._rates.copy_(self._relative_rates * (recipe.learning_rate * warm_up * (1 - self.progress)))
        psnr = float(self._learn(*batch))
        if not math.isfinite(psnr):
            raise RunError(
                f"training diverged at step {self.steps_done}; resume with a lower --learning-rate"
            )
        self.steps_done += 1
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
            "history": self.history,
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        save_checkpoint(path, Checkpoint(self._network, training, self._mask))

    def close(self) -> None:
        self._feed.close()

    def _make_optimisers(self) -> list[torch.optim.Optimizer]:
        parameters = list(self._network.parameters())
        dtype = torch.bfloat16 if self._network.bfloat16_denoisers else torch.float32
        others = [[p for p in parameters if p.ndim != 4], *([self._mask.parameters()] if self._mask else [])]
        return [
            Muon((p for p in parameters if p.ndim == 4), momentum=0.92, weight_decay=0.05, dtype=dtype),
            *(torch.optim.Adam(group, betas=(0.9, 0.99), fused=True) for group in others),
        ]

    def _draw(self, rng: np.random.Generator, count: int) -> Sample:
        return draw_batch(self._training, rng, count, self.recipe.crop, self._cameras)

    def _make_feed(self) -> ExactFeed | PooledFeed:
        if self._device.type == "cpu":
            return ExactFeed(self._draw, self.recipe.batch)
        # Mirroring changes a mosaic's colours, and any other view changes a user's mask.
        views = 1 if self.has_one_camera and not self._mask else 2 if self._training.is_colour else 8
        seed, workers = [self.recipe.seed, self.steps_done], max(1, torch.get_num_threads() - 1)
        return PooledFeed(self._draw, self.recipe.batch, seed, workers, views, self._device)

    def _make_step(self) -> Callable[..., Tensor]:
        is_long_run = self.recipe.steps * self.recipe.batch >= _CROPS_WORTH_COMPILING
        on_gpu = self._device.type == "cuda"
        find_errors = torch.compile(self._errors, dynamic=False) if on_gpu and is_long_run else self._errors

        def learn(*batch: Tensor) -> Tensor:
            for optimiser in self._optimisers:
                optimiser.zero_grad()
            errors = find_errors(*batch)
            # The mean of logarithms is the mean PSNR, so that easy and hard samples weigh alike.
            (errors + _ERROR_FLOOR).log().mean().backward()
            norm = torch.nn.utils.clip_grad_norm_(self._network.parameters(), 0.3, foreach=True)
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
        return float(_mean_psnr(torch.cat([self._errors(*part) for part in parts])))

    def _errors(
        self,
        measurement: Tensor,
        mask: Tensor,
        ceiling: Tensor,
        truth: Tensor,
        weight: Tensor,
        places: Tensor,
    ) -> Tensor:
        """Each sample's mean squared error."""
        if self._mask:
            mask = self._mask.windows(places, truth.shape[-1])
            both = self._cameras.buckets == 2
            mask = torch.stack([mask, 1 - mask], 1) if both else mask
            measurement = measurement + (mask * (truth[:, None] if both else truth)).sum(-3)
        frames = self._network(measurement, mask, ceiling)
        return ((frames - truth).square().mean((2, 3)) * weight).sum(1)


def _mean_psnr(errors: Tensor) -> Tensor:
    return -10 * errors.detach().clamp(min=1e-6).log10().mean()


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
