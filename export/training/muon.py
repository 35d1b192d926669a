"""Muon: momentum whose update is made orthogonal, for convolution weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, takes 4-D weights, and orthogonalises all of one shape in one batch."""

    def __init__(
        self, weights: Iterable[Tensor], momentum: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        defaults = {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__([{"params": group} for group in by_shape.values()], defaults)
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradient = torch.stack([weight.grad.permute(0, 2, 3, 1) for weight in weights])
            state = self.state[weights[0]]
            velocity = state.setdefault("velocity", torch.zeros_like(gradient))
            velocity.lerp_(gradient, 1 - group["momentum"])
            update = orthogonalise(gradient.lerp(velocity, group["momentum"]).flatten(2).to(self._dtype))
            # This gives every shape an update of about Adam's size, so that one learning rate serves.
            size = 0.2 * max(update.shape[1:]) ** 0.5
            changes = (update.float() * (group["lr"] * size)).reshape(gradient.shape).permute(0, 1, 4, 2, 3)
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, changes.unbind())


def orthogonalise(matrices: Tensor) -> Tensor:
    """Brings the singular values of each matrix near 1, by Muon's five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
