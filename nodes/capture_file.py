"""`capture.file`: measurements from a file."""

from __future__ import annotations

from collections.abc import Iterator

from subframes.errors import blaming
from subframes.imaging.files.arrays import open_measurements
from subframes.imaging.files.camera_file import camera_for, scene_meta
from subframes.nodes.playback import Playback, PlaybackParams
from subframes.nodes.streams import MEASUREMENTS, camera_meta, camera_of
from subframes.pipeline.streams import Capture, Spec
from subframes.validation import ConfigPath


class CaptureFile(Playback):
    class Params(PlaybackParams):
        path: ConfigPath

    params: Params

    def describe(self) -> Spec:
        with blaming("path"):
            camera = camera_for(self.params.path, self.context.shared["camera"])
            stack = open_measurements(self.params.path, camera)
        meta = camera_meta(camera) | scene_meta(self.params.path)
        length = None if self.params.loop else len(stack)
        return Spec(MEASUREMENTS, camera.measurement_shape, stack.dtype.name, length=length, meta=meta)

    def start(self) -> None:
        self._camera = camera_of(self.output)
        self._stack = open_measurements(self.params.path, self._camera)

    def one_pass(self, first_sequence: int) -> Iterator[Capture]:
        for index, measurement in enumerate(self._stack):
            # On a loop, the mask's direction follows the place in the file, not the sequence number.
            yield Capture(
                measurement, notes={"cycle": index % 2} if self._camera.order == "alternate" else None
            )
