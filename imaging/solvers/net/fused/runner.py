"""Runs an unrolled network on the CPU, as `BoundRunner` runs its whole graph, but faster."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from subframes.imaging.jit import Threads
from subframes.imaging.solvers.net.artifact import ArtifactInfo
from subframes.imaging.solvers.net.fused import cells
from subframes.imaging.solvers.net.fused.aligned_stages import AlignedStages
from subframes.imaging.solvers.net.fused.denoisers import Features, FloatDenoiser, Int8Denoiser
from subframes.imaging.solvers.net.fused.early_exit import EarlyExit
from subframes.imaging.solvers.net.fused.graph import Graph
from subframes.imaging.solvers.net.fused.workspace import Workspace
from subframes.imaging.solvers.net.settings import (
    EXIT_CELL,
    MOST_BOOST,
    PROJECTION_DAMPING,
    NetworkSettings,
)
from subframes.imaging.solvers.net.windows import Box, area, covering_boxes, dilated, scaled

# Around what moves, the later stages see one cell more, and the outer half of that is thrown away.
_RIM = EXIT_CELL // 2
_WINDOW_COST = 48 * 48  # The calls for one window take as long as this many pixels.
_MOST_SHARE, _FEW_CELLS = 0.8, 0.05
_FREE_AFTER_FIRST_STAGE = ("upper 1", "hidden", "plane 0", "plane 1", "plane 2", "statistics")


@dataclass
class _Image:
    """An image or a window of one, as planes, and the plain stages' state on it, as `cells` lays it out."""

    measurement: np.ndarray
    planar_mask: np.ndarray
    projection: np.ndarray
    ceiling: np.ndarray
    pixels: np.ndarray
    mask: np.ndarray
    frames: np.ndarray
    correction: np.ndarray
    directions: np.ndarray
    space: Workspace
    features: Features = ()
    stages_done: int = 0

    def window(self, box: Box, space: Workspace) -> _Image:
        half = scaled(box, 1 / 2)
        parts: dict[str, Any] = {
            name: space.copy(name, getattr(self, name)[half])
            for name in ("pixels", "mask", "frames", "correction")
        }
        parts |= {
            name: space.copy(name, getattr(self, name)[(..., *box)])
            for name in ("measurement", "planar_mask", "projection")
        }
        directions = space("directions", len(self.directions), *parts["frames"].shape)
        directions[: self.stages_done] = self.directions[(slice(self.stages_done), *half)]
        features = self.features[0][half].copy(), self.features[1][scaled(box, 1 / 4)].copy()
        return replace(self, **parts, directions=directions, features=features, space=space)


class FusedRunner:
    """Takes arrays as `Layout` gives them. With an early exit, still regions get only the first stage."""

    def __init__(self, model: Path, info: ArtifactInfo, threads: int, masks: np.ndarray) -> None:
        self._settings = settings = NetworkSettings.model_validate(info.network)
        self._threads, graph = Threads(threads), Graph(model, threads)
        self.window_multiple = min(EXIT_CELL, info.size_multiple)
        """Windows may be finer than whole images, as the coarse levels of the motion pad themselves."""
        denoiser = Int8Denoiser if info.precision == "int8" else FloatDenoiser
        self._denoisers = [
            denoiser(graph, settings, stage, self._threads) for stage in range(settings.stages)
        ]
        self._links = graph.constant("fused.anderson")
        self._aligned = AlignedStages(graph, settings, self._threads) if settings.aligned_stages else None
        self._early_exit = EarlyExit(graph, settings, self._threads) if settings.early_exit else None
        self._space = Workspace()
        self._window_space = Workspace(self._space, _FREE_AFTER_FIRST_STAGE)
        self._frames = np.empty(masks.shape, np.float32)
        self.solved_share = 1.0
        """How much of the latest measurement went through all stages."""
        self.set_masks(masks)
        # This opens the sessions and compiles the kernels, also those that a still scene would not reach.
        side, still = slice(0, self.window_multiple), 0.5 * masks[0].sum(axis=0)
        self.run_window(0, (side, side), still, np.array(1e4))

    def set_masks(self, masks: np.ndarray) -> None:
        self._masks, self._projections = masks, [_projection(mask) for mask in masks]
        self._patterns: dict[int, np.ndarray] = {}

    def __call__(self, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        """Returns `(N, K, H, W)`, which the next call overwrites."""
        self.solved_share = float(
            np.mean([self._solve(n, measurement[n], ceiling[n]) for n in range(len(ceiling))])
        )
        return self._frames

    def run_window(self, image: int, box: Box, measurement: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        """Solves a rectangle of one image, through all stages."""
        planes = measurement, self._masks[image], self._projections[image]
        measurement, mask, projection = (np.ascontiguousarray(x[(..., *box)]) for x in planes)
        self._finish(
            self._started(measurement, mask, projection, ceiling, self._space), out := np.empty_like(mask)
        )
        return out

    def _solve(self, index: int, measurement: np.ndarray, ceiling: np.ndarray) -> float:
        """Returns the share of the image that went through all stages."""
        image = self._started(measurement, self._masks[index], self._projections[index], ceiling, self._space)
        self._advance(image, 1)
        boxes = self._moving_boxes(image, index, out := self._frames[index])
        if boxes is None:
            self._finish(image, out)
            return 1
        for box in boxes:
            window = image.window(box, self._window_space)
            self._finish(window, frames := window.space("out", *window.planar_mask.shape))
            inner = [
                slice(_RIM if side.start else 0, -_RIM if side.stop < length else None)
                for side, length in zip(box, measurement.shape, strict=True)
            ]
            out[(..., *box)][(..., *inner)] = frames[(..., *inner)]
        return sum(map(area, boxes)) / measurement.size

    def _started(
        self,
        measurement: np.ndarray,
        mask: np.ndarray,
        projection: np.ndarray,
        ceiling: np.ndarray,
        space: Workspace,
    ) -> _Image:
        count, height, width = mask.shape
        shape = height // 2, width // 2, 4 * count
        pixels, directions = (
            space("pixels", *shape[:2], 4, 4),
            space("directions", self._settings.history, *shape),
        )
        in_cells, frames, correction = (space(name, *shape) for name in ("mask", "frames", "correction"))
        ceilings, borrowed = np.full(4, ceiling, np.float32), np.float32(self._settings.borrowed / 4)
        state = pixels, in_cells, frames, correction
        self._threads.run(cells.start, shape[0], measurement, ceilings, mask, projection, borrowed, *state)
        return _Image(measurement, mask, projection, ceiling, *state, directions, space)

    def _advance(self, image: _Image, end: int) -> None:
        history = self._settings.history
        for stage in range(image.stages_done, end):
            denoise = self._denoisers[stage]
            change, trust, image.features = denoise(
                image.frames, image.correction, image.mask, image.features, image.space
            )
            # The directions lie in a ring, and the weights go by their age.
            links = np.array(
                [self._links[stage, (stage - 1 - n) % history] for n in range(min(stage, history))],
                np.float32,
            )
            newest = stage % history if history and stage < len(self._denoisers) - 1 else -1
            state = links, newest, image.directions, image.frames, image.correction
            self._threads.run(cells.step, len(change), image.pixels, image.mask, change, trust, *state)
        image.stages_done = end

    def _finish(self, image: _Image, out: np.ndarray) -> None:
        self._plain_frames(image, out)
        if self._settings.mirrored:
            planes = [image.measurement, image.planar_mask, image.projection]
            measurement, mask, projection = (np.ascontiguousarray(x[..., ::-1, ::-1]) for x in planes)
            turned = self._started(measurement, mask, projection, image.ceiling, image.space)
            self._plain_frames(turned, other := image.space("upper 1", *out.shape))
            out += other[:, ::-1, ::-1]
            out *= 0.5
        if self._aligned and self._settings.bayer:
            for row, column in np.ndindex(2, 2):
                planes = [x[:, row::2, column::2] for x in (out, image.planar_mask, image.projection)]
                frames, mask, projection = (image.space.copy(f"plane {n}", x) for n, x in enumerate(planes))
                self._aligned(frames, mask, projection, image.space)
                planes[0][...] = frames
        elif self._aligned:
            self._aligned(out, image.planar_mask, image.projection, image.space)

    def _plain_frames(self, image: _Image, out: np.ndarray) -> None:
        self._advance(image, len(self._denoisers))
        self._threads.run(cells.to_planes, len(image.frames), image.frames, out)

    def _moving_boxes(self, image: _Image, index: int, out: np.ndarray) -> list[Box] | None:
        """The windows that need the later stages, or None if the whole image is as quick.

        With windows, `out` has been filled with the still image.
        """
        if self._early_exit is None:
            return None
        features = self._denoisers[0].upper_features(image.features)
        still = self._early_exit.still_image(features, image.pixels, image.mask, image.frames, image.space)
        if index not in self._patterns:
            self._patterns[index] = self._early_exit.patterns(image.planar_mask)
        moving = self._early_exit.moving_cells(still, self._patterns[index])
        # A small thing has all its error near the window's edge, and a wider window costs it little.
        reach = 2 if moving.mean() < _FEW_CELLS else 1
        boxes = covering_boxes(dilated(moving, reach), EXIT_CELL, self.window_multiple)
        if sum(area(box) + _WINDOW_COST for box in boxes) > _MOST_SHARE * still.size:
            return None
        out[...] = self._early_exit.denoised(still, image.planar_mask, image.space)
        return boxes


def _projection(mask: np.ndarray) -> np.ndarray:
    """`(2, H, W)`: the a and b with which `export.network.sensing.OneBucket` corrects by `(a mask + b) r`."""
    count, mean = len(mask), mask.mean(axis=0)
    steady = count * mean * mean
    varying = np.einsum("thw,thw->hw", mask, mask) - steady
    boost = float(np.clip(steady.mean() / ((count + 1) / (count - 1) * varying.mean() + 1e-6), 1, MOST_BOOST))
    inverse_gain = 1 / (steady + boost * varying + PROJECTION_DAMPING)
    return np.stack([boost * inverse_gain, (1 - boost) * mean * inverse_gain])
