"""`reconstruct`: measurements to subframes."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from pydantic import ValidationInfo, field_validator

from subframes.imaging.mask_fit import WrongMaskError
from subframes.imaging.models import SHIPPED_MODELS
from subframes.imaging.reconstruction import Reconstructor, check_settings
from subframes.imaging.solvers.settings import SolverSettings
from subframes.nodes import streams
from subframes.pipeline.node import Node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import MAIN, Message, Spec
from subframes.validation import resolve_path

POSTERIOR = "posterior"


class Reconstruct(Node):
    class Params(SolverSettings):
        @field_validator("model")
        @classmethod
        def _relative_to_config(cls, model: str, info: ValidationInfo) -> str:
            return model if model in SHIPPED_MODELS else str(resolve_path(model, info))

    params: Params
    sheds_load = True
    core_share = 1

    def describe(self) -> dict[str, Spec]:
        camera = streams.input_camera(self)
        if camera.bayer:
            cure = "the camera has a Bayer filter, so put a `bayer_split` node before this one"
            streams.require_kind(self, streams.MEASUREMENT_PLANES, cures={streams.MEASUREMENTS: cure})
        else:
            streams.require_kind(self, streams.MEASUREMENTS, cures={})
        streams.require_shape(self, camera.planes_shape)
        check_settings(camera, self.params, posterior=POSTERIOR in self.context.taken)
        if self.params.model not in SHIPPED_MODELS and (model := Path(self.params.model)).exists():
            self.context.memo["model_changed_ns"] = (
                model.stat().st_mtime_ns
            )  # So that a reload takes a new file.
        frame_shape = camera.solved_shape[1:]
        run = streams.run_length(camera.subframes, frame_shape)
        frames = self.input.but(
            kind=streams.SUBFRAME_PLANES if camera.bayer else streams.SUBFRAMES,
            shape=(run, *frame_shape),
            dtype="float32",
            parts=camera.subframes // run,
            meta={**self.input.meta, **streams.camera_meta(camera)},
        )
        if self.context.taken - {MAIN}:  # It takes time, so it is computed only for a consumer.
            meta = {key: value for key, value in frames.meta.items() if key != "scene_white"}
            return {MAIN: frames, POSTERIOR: frames.but(meta=meta | {"is_deviation": True})}
        return {MAIN: frames}

    def start(self) -> None:
        camera, ports = streams.camera_of(self.output), self.context.outputs
        settings = self.params.model_dump() | {"threads": self.params.threads or self.context.threads}
        self._reconstructor = Reconstructor(camera, **settings)
        self._reconstructor.warm_up(posterior=POSTERIOR in ports)
        self._whole = [np.empty(camera.solved_shape, np.float32) for _ in ports if self.output.parts > 1]

    def process(self, message: Message, outputs: Outputs) -> None:
        place_in_cycle = message.header.notes.get("cycle")
        with ExitStack() as slots:
            results = self._whole or [
                slots.enter_context(outputs.write(port)) for port in self.context.outputs
            ]
            try:
                self._reconstructor.solve_into(
                    message.data, message.header.sequence, *results, cycle=place_in_cycle
                )
                outputs.report(None)
            except WrongMaskError as error:
                if not self.context.behind_live_source:
                    raise
                outputs.report(f"the mask does not fit: {error.cause}")
                outputs.note(wrong_mask=True)
            outputs.note(method=self._reconstructor.description)
        for port, whole in zip(self.context.outputs, self._whole, strict=False):
            for part, run in enumerate(np.split(whole, self.output.parts)):
                outputs.send(run, port, part)
