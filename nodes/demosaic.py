"""`demosaic`: reconstructed Bayer planes to RGB."""

from __future__ import annotations

from typing import Literal

import numpy as np

from subframes.errors import SettingError
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.nodes import specs
from subframes.pipeline.node import Node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message, Spec


class Demosaic(Node):
    class Params(DisplaySettings):
        output: Literal["auto", "linear", "display"] = "auto"
        """`auto` gives 8-bit display values if all consumers record video, and else linear floats."""

    params: Params
    core_share = 1

    def describe(self) -> Spec:
        hints = {
            specs.MEASUREMENTS: "put `bayer_split` and `reconstruct` before this node",
            specs.MEASUREMENT_PLANES: "put `reconstruct` before this node",
            specs.SUBFRAMES: "set `bayer:` under `camera:` and add `bayer_split`, or remove this node",
        }
        specs.require_kind(self, specs.SUBFRAME_PLANES, hints=hints)
        camera = specs.camera_of(self.input)
        specs.require_shape(self, (self.input.shape[0], *camera.solved_shape[1:]))
        wanted = self.context.preferred == specs.DISPLAY_SUBFRAMES and not self.input.meta.get("is_deviation")
        for_display = self.params.output == "display" or (self.params.output == "auto" and wanted)
        if for_display and self.context.replicas > 1:
            raise SettingError(
                "replicas", "the display scale follows the stream; use one, or `output: linear`"
            )
        return self.input.replace(
            kind=specs.DISPLAY_SUBFRAMES if for_display else specs.SUBFRAMES,
            shape=(self.input.shape[0], *camera.frame_shape),
            dtype="uint8" if for_display else "float32",
            # Linear frames stay as they are, and these settings apply when a later node makes video of them.
            meta={
                **self.input.meta,
                "display": self.params.model_dump(exclude={"output"}, exclude_unset=True),
            },
        )

    def start(self) -> None:
        from subframes.imaging.isp.demosaic import Demosaicker  # Not in the supervisor, which needs no numba.

        display = specs.display_for(self.output) if self.output.kind == specs.DISPLAY_SUBFRAMES else None
        self._display: ToneMapper | None = display
        self._demosaic = Demosaicker(
            specs.camera_of(self.input), display, "is_deviation" in self.input.meta, self.context.threads
        )
        self._demosaic(np.zeros(self.input.shape, np.float32), adapt=False)
        # The scale must suit the brightest subframe, whichever part that is in, so the parts are gathered.
        gathers = display and display.is_adaptive and self.input.parts > 1
        self._gathered = np.empty((self.input.parts, *self.input.shape), np.float32) if gathers else None
        self._expected: tuple[int, int] | None = None

    def process(self, message: Message, outputs: Outputs) -> None:
        if self._gathered is None or not self._display:
            self._send(message.data, outputs, None)
            return
        sequence, part = message.header.sequence, message.header.part
        is_whole = part == 0 or self._expected == (sequence, part)
        self._gathered[part], self._expected = message.data, (sequence, part + 1) if is_whole else None
        if part == self.input.parts - 1 and not is_whole:
            outputs.drop()  # The first parts were lost in a restart.
        elif part == self.input.parts - 1:
            self._display.adapt(self._demosaic.sample_of(self._gathered.reshape(-1, *self.input.shape[1:])))
            for index, planes in enumerate(self._gathered):
                self._send(planes, outputs, index)

    def _send(self, planes: np.ndarray, outputs: Outputs, gathered_part: int | None) -> None:
        with outputs.write(part=gathered_part) as frames:
            self._demosaic(planes, frames, adapt=gathered_part is None)
            if self._display:
                outputs.note(**self._display.notes)
