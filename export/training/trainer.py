"""The training loop."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from subframes.errors import RunError
from subframes.export.checkpoint import Checkpoint, save_checkpoint
from subframes.export.training.footage import Footage
from subframes.export.training.muon import Muon
from subframes.export.training.recipe import Recipe
from subframes.export.training.samples import OwnCamera, Sample, draw_batch

_WARM_UP_STEPS = 100
_VALIDATION_SAMPLES, _VALIDATION_CROP, _VALIDATION_SEED = 48, 128, 2027
# Errors below this (43 dB) count for less and less, or blank crops would steer the training.
_ERROR_FLOOR = 5e-5


def prepare_torch(threads: int, seed: int) -> None:
    """Call before building a network, whose first weights the seed decides."""
    torch.set_num_threads(threads)
    torch.manual_seed(seed)


class Trainer:
    """Trains a checkpoint's network. Step n draws the same batch however often the run was resumed."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        recipe: Recipe,
        training: Footage,
        validation: Footage,
        camera: OwnCamera | None = None,
    ) -> None:
        self.recipe, self.camera = recipe, camera
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._network = checkpoint.network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._network.bfloat16_denoisers = _has_fast_bfloat16(self._device)
        self._training, self._validation = training, validation

        parameters = list(self._network.parameters())
        dtype = torch.bfloat16 if self._network.bfloat16_denoisers else torch.float32
        self._optimisers: list[torch.optim.Optimizer] = [
            Muon((p for p in parameters if p.ndim == 4), momentum=0.92, weight_decay=0.05, dtype=dtype),
            torch.optim.Adam((p for p in parameters if p.ndim != 4), betas=(0.9, 0.99), fused=True),
        ]
        self.steps_done = 0
        self.history: list[dict[str, float]] = []
        if checkpoint.training:
            self.steps_done, self.history = checkpoint.training["steps_done"], checkpoint.training["history"]
            for optimiser, state in zip(self._optimisers, checkpoint.training["optimisers"], strict=True):
                optimiser.load_state_dict(state)

    def step(self) -> float:
        """Learns from one batch, and returns its PSNR."""
        recipe = self.recipe
        rng = np.random.default_rng([recipe.seed, self.steps_done])
        knots = self._network.settings.subframes
        errors = self._errors(
            draw_batch(self._training, rng, recipe.batch, knots, recipe.crop, recipe.variety, self.camera)
        )
        # The mean of logarithms is the mean PSNR, so that easy and hard samples weigh alike.
        loss = (errors + _ERROR_FLOOR).log().mean()
        self._network.zero_grad()
        loss.backward()
        if not torch.nn.utils.clip_grad_norm_(self._network.parameters(), 0.3, foreach=True).isfinite():
            raise RunError(
                f"training diverged at step {self.steps_done}; resume with a lower --learning-rate"
            )
        warm_up = min(1, (self.steps_done + 1) / min(_WARM_UP_STEPS, recipe.steps / 10))
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * warm_up * (1 - self.steps_done / recipe.steps)
            optimiser.step()
        self.steps_done += 1
        return _mean_psnr(errors)

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        """PSNR on held-out footage, through the user's camera, or else clean masks and arbitrary cameras."""
        scores: dict[str, float] = {"step": self.steps_done}
        knots = self._network.settings.subframes
        for name, variety in (
            {"camera": 0.0}.items() if self.camera else {"clean": 0.0, "varied": 1.0}.items()
        ):
            rng = np.random.default_rng(_VALIDATION_SEED)
            errors = [
                self._errors(
                    draw_batch(self._validation, rng, 2, knots, _VALIDATION_CROP, variety, self.camera)
                )
                for _ in range(_VALIDATION_SAMPLES // 2)
            ]
            scores[name] = round(_mean_psnr(torch.cat(errors)), 3)
        self.history.append(scores)
        return scores

    def save(self, path: Path) -> None:
        training: dict[str, Any] = {
            "recipe": self.recipe.model_dump(),
            "steps_done": self.steps_done,
            "history": self.history,
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        save_checkpoint(path, Checkpoint(self._network, training))

    def _errors(self, batch: Sample) -> Tensor:
        """Each sample's mean squared error."""
        measurement, mask, ceiling, truth, weight = (torch.from_numpy(x).to(self._device) for x in batch)
        frames = self._network(measurement, mask, ceiling)
        return ((frames - truth).square().mean((2, 3)) * weight).sum(1)


def _mean_psnr(errors: Tensor) -> float:
    return float(-10 * errors.detach().clamp(min=1e-6).log10().mean())


def _has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()
