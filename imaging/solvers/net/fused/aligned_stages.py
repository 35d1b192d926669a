"""Runs `export.network.aligned_stages.AlignedStages`, with only the motion networks left to ONNX Runtime."""

from __future__ import annotations

import numpy as np

from subframes.imaging.jit import Threads
from subframes.imaging.solvers.net.fused import alignment, smoothing
from subframes.imaging.solvers.net.fused.graph import Graph, Part
from subframes.imaging.solvers.net.fused.workspace import Workspace
from subframes.imaging.solvers.net.settings import MOTION_LEAD, NetworkSettings


class AlignedStages:
    def __init__(self, graph: Graph, settings: NetworkSettings, threads: Threads) -> None:
        self._threads, self._levels = threads, settings.motion_levels
        self._links, self._leads = (graph.constant(f"fused.aligned_{name}") for name in ("links", "leads"))
        self._parts: list[Part] = []
        heads = ["weights", "trust", *["gates"] * settings.aligned_smoothing]
        for n in range(self._levels + settings.aligned_stages):
            earlier, own = ([f"motion.{x}.flow", f"motion.{x}.features"] for x in (n - 1, n))
            inputs = [f"motion.{n}.statistics", *(earlier[::-1] if n else [])]
            filters = [f"motion.{n}.{head}" for head in heads if n >= self._levels]
            self._parts.append(graph.part(inputs, own + filters, transposed=[earlier[0], own[0], *filters]))

    def __call__(
        self, frames: np.ndarray, mask: np.ndarray, projection: np.ndarray, space: Workspace
    ) -> None:
        """Refines contiguous frames `(T, H, W)` in place. `projection` is `(2, H, W)`, as in `cells`."""
        run, (count, height, width) = self._threads.run, frames.shape
        rows = height // 4
        # These take the memory of the plain stages, which have finished.
        warped, step, ahead = (space(name, *frames.shape) for name in ("upper 1", "directions", "correction"))
        pyramid = [frames]
        for level in range(self._levels):
            halved = space(f"level {level}", count, *(length // 2 for length in pyramid[-1].shape[1:]))
            run(alignment.halve, halved.shape[1], pyramid[-1], halved, least=32)
            # A window may end in the middle of a coarse block.
            missing = [(0, 0), *((0, -length % 4) for length in halved.shape[1:])]
            pyramid.append(np.pad(halved, missing, "edge") if np.any(missing) else halved)
        flow = features = None
        for part, coarse in zip(self._parts, pyramid[:0:-1], strict=False):
            statistics = space("statistics", 4 * count, coarse.shape[1] // 4, coarse.shape[2] // 4)
            flow, features = self._estimate(part, coarse, flow, features, statistics, space)

        statistics, remaining = (
            space("statistics", 4 * count + 1, rows, width // 4),
            space("remaining", height, width),
        )
        statistics[-1] = 0
        # What the next filter looks at, as a multiple of the correction. Nothing follows the last.
        leads, steps = np.append(self._leads.ravel()[1:], np.float32(0)), self._links.shape[1]
        seen = source = frames
        for stage, part in enumerate(self._parts[self._levels :]):
            flow, features, weights, trust, *gates = self._estimate(
                part, seen, flow, features, statistics, space
            )
            for index in range(stage * steps, (stage + 1) * steps):
                run(alignment.filter_along_motion, rows, frames, source, flow, weights, warped)
                link = self._links.flat[index] if index else np.float32(0)
                if gates:
                    run(smoothing.smooth, rows, frames, source, gates[0], link, step)
                ends_stage = index % steps == steps - 1 and index < len(leads) - 1
                seen = space("frames", *frames.shape) if ends_stage else ahead[:0]
                factors = np.array([1 if gates else link, leads[index], MOTION_LEAD], np.float32)
                state = frames, step, remaining, ahead, seen, statistics[-1]
                run(
                    alignment.return_and_project,
                    rows,
                    warped,
                    flow,
                    trust,
                    mask,
                    projection,
                    factors,
                    index == 0,
                    *state,
                )
                source = ahead

    def _estimate(
        self,
        part: Part,
        frames: np.ndarray,
        flow: np.ndarray | None,
        features: np.ndarray | None,
        statistics: np.ndarray,
        space: Workspace,
    ) -> list[np.ndarray]:
        rows, columns, earlier = frames.shape[1] // 4, frames.shape[2] // 4, []
        if flow is not None and features is not None:
            flow, features = map(np.ascontiguousarray, (flow[:rows, :columns], features[:, :rows, :columns]))
            self._threads.run(
                alignment.warp, rows, frames, flow, warped := space("upper 1", *frames.shape), least=16
            )
            frames, earlier = warped, [features, flow]
        self._threads.run(alignment.motion_statistics, rows, frames, statistics, least=16)
        return part(statistics, *earlier, channel_axes=(0, 0))
