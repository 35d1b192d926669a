"""`capture.simulate`: a video file, or the built-in scene, through the camera model."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from pydantic import Field

from subframes.errors import error_key
from subframes.imaging.files.camera_file import camera_for
from subframes.imaging.simulation.simulator import SensorNoise, Simulator
from subframes.nodes.capture.playback import Playback, PlaybackParams
from subframes.nodes.specs import camera_of, measurement_spec
from subframes.pipeline.streams import Capture, Spec
from subframes.settings import ConfigPath


class CaptureSimulate(Playback):
    class Params(PlaybackParams, SensorNoise):
        path: ConfigPath | None = None
        measurements: int | None = Field(default=None, ge=1)
        """The most to make in one pass."""

    params: Params

    def describe(self) -> Spec:
        camera = camera_for(None, self.context.config["camera"])
        with error_key("path" if self.params.path else "bits"):
            filming = Simulator(self.params.path, camera, self.params)
            length = filming.count_exposures(self.params.measurements)
        is_endless = self.params.loop and not (self.params.path or self.params.measurements)
        self.context.planned["pass_length"] = None if is_endless else length
        meta = {"scene_white": filming.white}
        return measurement_spec(filming.camera, self.params.dtype, None if self.params.loop else length, meta)

    def start(self) -> None:
        self._filming = Simulator(self.params.path, camera_of(self.output), self.params)
        # Opening the video or drawing the scene takes a moment, which a paced source does not have later.
        exposures = self._filming.exposures()
        self._first_pass: Iterator[np.ndarray] | None = chain([next(exposures)], exposures)

    def one_pass(self, first_sequence: int) -> Iterator[Capture]:
        exposures, self._first_pass = self._first_pass or self._filming.exposures(), None
        for index, exposure in enumerate(islice(exposures, self.context.planned["pass_length"])):
            yield Capture(self._filming.measure(exposure, first_sequence + index), index)
