"""`capture.file`: measurements from a file, a folder of images or a raw recording."""

from __future__ import annotations

from collections.abc import Iterator

from subframes.errors import error_key
from subframes.imaging.files.inputs import InputSettings, open_input
from subframes.nodes.capture.playback import Playback, PlaybackParams
from subframes.nodes.specs import camera_of, measurement_spec
from subframes.pipeline.streams import Capture, Spec
from subframes.settings import ConfigPath


class CaptureFile(Playback):
    class Params(PlaybackParams, InputSettings):
        path: ConfigPath

    params: Params

    def describe(self) -> Spec:
        with error_key("path"):
            opened = open_input(self.params.path, self.context.config["camera"], self.params, one_camera=True)
        self.context.planned["pass_length"] = opened.length
        length = None if self.params.loop else opened.length
        spec = measurement_spec(opened.camera, opened.dtype, length, opened.meta)
        return spec.replace(shape=opened.frame_shape) if opened.is_rgb else spec

    def start(self) -> None:
        self._input = open_input(self.params.path, camera_of(self.output), self.params)

    def one_pass(self, first_sequence: int) -> Iterator[Capture]:
        for item in self._input.read():
            yield Capture(item.data, item.sequence, item.sensor_seconds, item.notes, item.host_ns)
