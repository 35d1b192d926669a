"""`reconstruct`: measurements to subframes."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationInfo, field_validator

from subframes.errors import SettingError
from subframes.imaging.analysis.mask_check import WrongMaskError
from subframes.imaging.models import SHIPPED_MODELS
from subframes.imaging.solvers.pool import ReconstructorPool, pool_size
from subframes.imaging.solvers.reconstructor import Reconstructor, check_settings
from subframes.imaging.solvers.settings import SolverSettings
from subframes.nodes import specs
from subframes.pipeline.node import Node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import MAIN, Message, Spec
from subframes.settings import resolve_path

POSTERIOR = "posterior"


class Reconstruct(Node):
    class Params(SolverSettings):
        @field_validator("model")
        @classmethod
        def _relative_to_config(cls, model: str, info: ValidationInfo) -> str:
            return model if model in SHIPPED_MODELS else str(resolve_path(model, info))

    params: Params
    drops_when_behind = True
    core_share = 1

    def describe(self) -> dict[str, Spec]:
        camera = specs.input_camera(self)
        if camera.bayer:
            hint = "the camera has a Bayer filter, so put a `bayer_split` node before this one"
            specs.require_kind(self, specs.MEASUREMENT_PLANES, hints={specs.MEASUREMENTS: hint})
        else:
            specs.require_kind(self, specs.MEASUREMENTS, hints={})
        specs.require_shape(self, camera.planes_shape)
        if self.params.still is not None and self.context.replicas > 1:
            raise SettingError("still", "reuses earlier measurements, which replicas do not share")
        check_settings(camera, self.params, posterior=POSTERIOR in self.context.connected_outputs)
        if self.params.model not in SHIPPED_MODELS and (model := Path(self.params.model)).exists():
            self.context.planned["model_changed_ns"] = (
                model.stat().st_mtime_ns
            )  # So that a reload takes a new file.
        frame_shape = camera.solved_shape[1:]
        part_length = specs.part_length(camera.subframes, frame_shape)
        frames = self.input.replace(
            kind=specs.SUBFRAME_PLANES if camera.bayer else specs.SUBFRAMES,
            shape=(part_length, *frame_shape),
            dtype="float32",
            parts=camera.subframes // part_length,
            meta={**self.input.meta, **specs.camera_meta(camera)},
        )
        if self.context.connected_outputs - {MAIN}:  # It takes time, so it is computed only for a consumer.
            meta = {key: value for key, value in frames.meta.items() if key != "scene_white"}
            return {MAIN: frames, POSTERIOR: frames.replace(meta=meta | {"is_deviation": True})}
        return {MAIN: frames}

    def start(self) -> None:
        camera, threads = specs.camera_of(self.output), self.params.threads or self.context.threads
        settings = self.params.model_copy(update={"threads": threads})
        # A live source's next measurement is seldom there yet, so all threads share the present one.
        count = 1 if self.context.behind_live_source else pool_size(camera, settings)
        self._pool = ReconstructorPool(camera, settings, count)
        for reconstructor in self._pool.reconstructors:
            reconstructor.warm_up(posterior=POSTERIOR in self.context.outputs)
        self._ahead: deque[Future[tuple[list[np.ndarray], dict[str, Any]]]] = deque()

    def look_ahead(self, message: Message) -> None:
        if len(self._pool.reconstructors) > 1:
            self._ahead.append(self._pool.submit(partial(self._solve, message)))

    def process(self, message: Message, outputs: Outputs) -> None:
        results, notes = (
            self._ahead.popleft().result()
            if self._ahead
            else self._solve(message, self._pool.reconstructors[0])
        )
        outputs.report(notes.get("wrong_mask") and f"the mask does not fit: {notes['wrong_mask']}")
        outputs.note(**notes)
        for port, whole in zip(self.context.outputs, results, strict=True):
            for part, frames in enumerate(np.split(whole, self.output.parts)):
                outputs.send(frames, port, part)

    def _solve(
        self, message: Message, reconstructor: Reconstructor
    ) -> tuple[list[np.ndarray], dict[str, Any]]:
        results = [np.empty(reconstructor.camera.solved_shape, np.float32) for _ in self.context.outputs]
        header, notes = message.header, {}
        try:
            reconstructor.solve_into(message.data, header.sequence, *results, cycle=header.notes.get("cycle"))
        except WrongMaskError as error:
            if not self.context.behind_live_source:
                raise
            notes["wrong_mask"] = error.cause
        return results, {"method": reconstructor.description, **notes}
