"""Runs `export.network.early_exit.EarlyExit`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from subframes.imaging.jit import Threads
from subframes.imaging.solvers.net.fused import cells
from subframes.imaging.solvers.net.fused.convolution import Pointwise, Winograd
from subframes.imaging.solvers.net.fused.graph import Graph
from subframes.imaging.solvers.net.fused.workspace import Workspace
from subframes.imaging.solvers.net.settings import LEAST_EXIT_DAMPING, NetworkSettings
from subframes.imaging.solvers.net.stillness import code_patterns, motion_evidence, temporal_basis

Layer = Pointwise | Winograd


class EarlyExit:
    def __init__(self, graph: Graph, settings: NetworkSettings, threads: Threads) -> None:
        self._threads, self._spacing, self._basis = (
            threads,
            1 + settings.bayer,
            temporal_basis(settings.subframes),
        )
        still, score = (
            [graph.layer(f"fused.early_exit.{head}.{n}") for n in range(count)]
            for head, count in (("still", 2), ("score", 3))
        )
        self._still = [Pointwise.of(*still[0], True), Pointwise.of(*still[1])]
        self._score: list[Layer] = [
            Pointwise.of(*score[0], True),
            Winograd(*score[1], True),
            Pointwise.of(*score[2]),
        ]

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

    def patterns(self, mask: np.ndarray) -> np.ndarray:
        """What `moving_cells` needs to know of a mask `(T, H, W)`."""
        return code_patterns(mask[None], self._basis, self._spacing)

    def moving_cells(self, still: np.ndarray, patterns: np.ndarray) -> np.ndarray:
        """Which 16x16 cells need the later stages. Those with NaN do."""
        evidence = np.log(np.concatenate(motion_evidence(still[None, None], patterns, self._spacing), axis=1))
        scores = self._through(self._score, np.ascontiguousarray(evidence[0].transpose(1, 2, 0)), Workspace())
        return ~(scores[..., 0] < 0)

    def _through(self, layers: Sequence[Layer], values: np.ndarray, space: Workspace) -> np.ndarray:
        for name, layer in zip(("hidden", "upper 1", "hidden"), layers, strict=False):
            values = layer(self._threads, values, space(name, *values.shape[:2], layer.outputs))
        return values
