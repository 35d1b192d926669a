"""`capture.simulate`: a video file, or a built-in scene, through a simulated rig."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from pydantic import Field, model_validator

from subframes.errors import error_key
from subframes.imaging.files.camera_file import camera_for
from subframes.imaging.simulation.rig import Rig
from subframes.imaging.simulation.settings import RigSettings, SceneName
from subframes.imaging.simulation.simulator import Simulator, build_rig
from subframes.nodes.capture.playback import Playback, PlaybackParams
from subframes.nodes.specs import camera_of, measurement_spec
from subframes.pipeline.streams import Capture, Spec
from subframes.settings import ConfigPath


class CaptureSimulate(Playback):
    """Its stream carries the camera that a perfect calibration of the rig would find, before any drift."""

    class Params(PlaybackParams, RigSettings):
        path: ConfigPath | None = None
        scene: SceneName = "landscape"
        measurements: int | None = Field(default=None, ge=1)
        """The most to make in one pass."""

        @model_validator(mode="after")
        def _check_one_source(self) -> CaptureSimulate.Params:
            if self.path and self.scene != "landscape":
                raise ValueError("give a `path` or a built-in `scene`, not both")
            return self

    params: Params

    def describe(self) -> Spec:
        params, camera = self.params, camera_for(None, self.context.config["camera"])
        with error_key("rig" if params.changes_mask else "bits"):
            rig = build_rig(camera, params)
        with error_key("path"):
            simulator = Simulator(params.path or params.scene, rig)
            length = simulator.count_measurements(params.measurements)
        is_endless = params.loop and not (params.path or params.measurements)
        self.context.planned["pass_length"] = None if is_endless else length
        meta = {"scene_white": simulator.white} | (
            {"modulator": rig.modulator} if params.changes_mask else {}
        )
        return measurement_spec(rig.camera, params.dtype, None if params.loop else length, meta)

    def start(self) -> None:
        camera = camera_of(self.output)
        rig = Rig(camera, self.params, self.output.meta.get("modulator", camera.patterns))
        self._simulator = Simulator(self.params.path or self.params.scene, rig)
        # Drawing the scene and loading the kernels take a moment, which a paced source does not have later.
        self._simulator.measure(next(self._simulator.exposures()))

    def one_pass(self, first_sequence: int) -> Iterator[Capture]:
        length = self.context.planned["pass_length"]
        exposures = self._simulator.exposures(first_sequence, rewind=length is not None)
        for index, exposure in enumerate(islice(exposures, length)):
            yield Capture(self._simulator.measure(exposure), index)
