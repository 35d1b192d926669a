"""`capture.simulate`: a video file, or the built-in scene, through the camera model."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

from pydantic import Field

from subframes.errors import blaming
from subframes.imaging.files.camera_file import camera_for
from subframes.imaging.simulation import BUILT_IN_EXPOSURES, Filming, SensorNoise
from subframes.nodes.playback import Playback, PlaybackParams
from subframes.nodes.streams import MEASUREMENTS, camera_meta, camera_of
from subframes.pipeline.streams import Capture, Spec
from subframes.validation import ConfigPath


class CaptureSimulate(Playback):
    class Params(PlaybackParams, SensorNoise):
        path: ConfigPath | None = None
        measurements: int | None = Field(default=None, ge=1)
        """The most to make in one pass."""

    params: Params

    def describe(self) -> Spec:
        camera = camera_for(None, self.context.shared["camera"])
        with blaming("path" if self.params.path else "bits"):
            filming = Filming(self.params.path, camera, self.params)
            length = filming.count_exposures(self.params.measurements)
        return Spec(
            MEASUREMENTS,
            camera.measurement_shape,
            self.params.dtype,
            length=None if self.params.loop else length,
            meta=camera_meta(filming.camera) | {"scene_white": filming.white},
        )

    def start(self) -> None:
        self._filming = Filming(self.params.path, camera_of(self.output), self.params)
        # Opening the video or drawing the scene takes a moment, which a paced source does not have later.
        exposures = self._filming.exposures()
        self._first_pass = chain([next(exposures)], exposures)

    def one_pass(self, first_sequence: int) -> Iterator[Capture]:
        exposures = self._filming.exposures() if first_sequence else self._first_pass
        most = self.params.measurements or (
            None if self.params.path or self.params.loop else BUILT_IN_EXPOSURES
        )
        for sequence, exposure in enumerate(islice(exposures, most), first_sequence):
            yield Capture(self._filming.measure(exposure, sequence))
