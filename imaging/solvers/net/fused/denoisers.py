"""The plain stages' denoisers, in float by this package's kernels, or in int8 by ONNX Runtime."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from subframes.imaging.jit import Threads
from subframes.imaging.solvers.net.fused.convolution import Pointwise, Winograd
from subframes.imaging.solvers.net.fused.graph import Graph
from subframes.imaging.solvers.net.fused.workspace import Workspace
from subframes.imaging.solvers.net.settings import NetworkSettings

FULL_TRUST = np.empty((0, 0, 4), np.float32)
Features = tuple[np.ndarray, ...]


class Denoised(NamedTuple):
    change: np.ndarray
    trust: np.ndarray
    """`(H/2, W/2, 4)` from the last stage, and else `FULL_TRUST`."""
    features: Features
    """Those of the U-net's upper and lower level, channels last."""


class FloatDenoiser:
    """One stage of `export.network.denoisers.UNetDenoiser`. It overwrites the features that it is given."""

    def __init__(self, graph: Graph, settings: NetworkSettings, stage: int, threads: Threads) -> None:
        def layer(name: str) -> tuple[np.ndarray, np.ndarray]:
            return graph.layer(f"denoisers.{stage}.{name}")

        self._threads, self._stage, self._widths = threads, stage, (settings.width, settings.lower_width)
        inputs = ("from_frames", "from_correction", "from_mask")[: 2 if stage else 3]
        self._inputs = [Pointwise.of(*layer(name)) for name in inputs]
        self._upper = Winograd(*layer("upper"), rectified=True)
        weight, bias = layer("down")
        self._down = Pointwise(weight.transpose(2, 3, 1, 0).reshape(2, 1, -1, len(bias)), bias)
        self._blocks = [
            (Winograd(*layer(f"blocks.{n}.0"), rectified=True), Winograd(*layer(f"blocks.{n}.2")))
            for n in range(settings.blocks)
        ]
        weight, bias = layer("up")
        self._up = Pointwise(weight.reshape(1, 2, len(bias) // 2, -1).swapaxes(2, 3), bias)
        self._upper_blocks = [
            (
                Winograd(*layer(f"upper_blocks.{n}.0"), rectified=True),
                Pointwise.of(*layer(f"upper_blocks.{n}.2")),
            )
            for n in range(settings.upper_blocks)
        ]
        self._to_change = Pointwise.of(*layer("to_change"))
        self._to_trust = Pointwise.of(*layer("to_trust")) if stage == settings.stages - 1 else None

    def __call__(
        self,
        frames: np.ndarray,
        correction: np.ndarray,
        mask: np.ndarray,
        features: Features,
        space: Workspace,
    ) -> Denoised:
        threads, (rows, columns, _) = self._threads, frames.shape
        # The inputs are summed into the last stage's features, so stages take turns with two buffers.
        own, spare = f"upper {self._stage % 2}", f"upper {1 - self._stage % 2}"
        upper = space(own, rows, columns, self._widths[0])
        entering, lower = features or (
            space(spare, *upper.shape),
            space("lower", rows // 2, columns // 2, self._widths[1]),
        )
        for index, (convolve, source) in enumerate(
            zip(self._inputs, (frames, correction, mask), strict=False)
        ):
            convolve(threads, source, entering, adds=bool(features or index))
        self._upper(threads, entering, upper)
        self._down(threads, upper, lower, adds=bool(features))
        hidden = space("hidden", *lower.shape)
        for first, second in self._blocks:
            second(threads, first(threads, lower, hidden), lower, adds=True)
        self._up(threads, lower, upper, adds=True)
        for first, last in self._upper_blocks:
            last(threads, first(threads, upper, entering), upper, adds=True)
        change, trust = self._to_change(threads, upper, space(spare, *frames.shape)), FULL_TRUST
        if self._to_trust:
            logits = self._to_trust(threads, upper, space("hidden", rows, columns, self._to_trust.outputs))
            trust = 0.55 + 0.55 * np.tanh(
                0.5 * np.ascontiguousarray(logits[..., :4]) + 1
            )  # 1.1 sigmoid(x + 2)
        return Denoised(change, trust, (upper, lower))

    @staticmethod
    def upper_features(features: Features) -> np.ndarray:
        return features[0]


class Int8Denoiser:
    """One stage, cut from the artifact's graph. Its features stay in uint8."""

    def __init__(self, graph: Graph, settings: NetworkSettings, stage: int, threads: Threads) -> None:
        self._is_last = stage == settings.stages - 1
        earlier, own = ([f"stage.{n}.upper", f"stage.{n}.lower"] for n in (stage - 1, stage))
        inputs = [
            f"stage.{stage}.frames",
            f"stage.{stage}.correction",
            *(earlier if stage else ["stage.0.mask"]),
        ]
        outputs = [f"stage.{stage}.change", *([f"stage.{stage}.trust"] if self._is_last else own)]
        self._part = graph.part(inputs, outputs, transposed=earlier + own)
        self._quantisation = [] if self._is_last else [graph.quantisation(name) for name in own]

    def __call__(
        self,
        frames: np.ndarray,
        correction: np.ndarray,
        mask: np.ndarray,
        features: Features,
        space: Workspace,
    ) -> Denoised:
        change, *others = self._part(frames, correction, *(features or [mask]))
        return (
            Denoised(change, others[0], ()) if self._is_last else Denoised(change, FULL_TRUST, tuple(others))
        )

    def upper_features(self, features: Features) -> np.ndarray:
        step, zero = self._quantisation[0]
        values = np.subtract(features[0], zero, dtype=np.float32)
        return np.multiply(values, step, out=values)
