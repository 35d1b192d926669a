"""Runs `export.network.early_exit.EarlyExit`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from subframes.imaging.jit import Threads
from subframes.imaging.solvers.net.fused import cells
from subframes.imaging.solvers.net.fused.convolution import Pointwise, Winograd
from subframes.imaging.solvers.net.fused.graph import Graph
from subframes.imaging.solvers.net.fused.workspace import Workspace
from subframes.imaging.solvers.net.settings import LEAST_EXIT_DAMPING, NetworkSettings
from subframes.imaging.solvers.net.stillness import (
    code_patterns,
    from_blocks,
    motion_evidence,
    noise_evidence,
    temporal_basis,
)

Layer = Pointwise | Winograd


def _layers(parameters: list[tuple[np.ndarray, np.ndarray]]) -> list[Layer]:
    """All but the last are rectified."""
    return [
        (Winograd if weight.shape[-1] == 3 else Pointwise.of)(weight, bias, index < len(parameters))
        for index, (weight, bias) in enumerate(parameters, 1)
    ]


class EarlyExit:
    def __init__(self, graph: Graph, settings: NetworkSettings, threads: Threads) -> None:
        self._threads, self._spacing, self._basis = (
            threads,
            1 + settings.bayer,
            temporal_basis(settings.subframes),
        )
        still, score, denoiser = (
            [graph.layer(f"fused.early_exit.{head}.{n}") for n in range(count)]
            for head, count in (("still", 2), ("score", 3), ("denoiser", 4 * settings.still_denoiser))
        )
        self._still, self._score, self._denoiser = map(_layers, (still, score, denoiser))

    def still_image(
        self, features: np.ndarray, pixels: np.ndarray, mask: np.ndarray, frames: np.ndarray, space: Workspace
    ) -> np.ndarray:
        """`(H, W)`: the scene if nothing moves, from the state after the first stage."""
        head, out = (
            self._through(self._still, features, space),
            space("still", 2 * len(frames), 2 * frames.shape[1]),
        )
        self._threads.run(
            cells.still_scene, len(head), pixels, mask, frames, head, np.float32(LEAST_EXIT_DAMPING), out
        )
        return out

    def denoised(self, still: np.ndarray, mask: np.ndarray, space: Workspace) -> np.ndarray:
        """The still image with less noise. The mask is `(T, H, W)`."""
        if not self._denoiser:
            return still
        evidence, unit = noise_evidence(still[None, None], mask.sum(axis=0)[None, None], self._spacing)
        change = self._through(self._denoiser, np.concatenate(evidence, axis=-1)[0], space)
        return still + from_blocks(unit * change)[0, 0]

    def patterns(self, mask: np.ndarray) -> np.ndarray:
        """What `moving_cells` needs to know of a mask `(T, H, W)`."""
        return code_patterns(mask[None], self._basis, self._spacing)

    def moving_cells(self, still: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """Which 16x16 cells need the later stages. Those with NaN do."""
        evidence = np.log(np.concatenate(motion_evidence(still[None, None], patterns, self._spacing), axis=1))
        scores = self._through(self._score, np.ascontiguousarray(evidence[0].transpose(1, 2, 0)), Workspace())
        return ~(scores[..., 0] < 0)

    def _through(self, layers: Sequence[Layer], values: np.ndarray, space: Workspace) -> np.ndarray:
        for name, layer in zip(cycle(("hidden", "upper 1")), layers, strict=False):
            values = layer(self._threads, values, space(name, *values.shape[:2], layer.outputs))
        return values
