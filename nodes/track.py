"""`track`: follows the camera for a `reconstruct` node that sees only some of the measurements."""

from __future__ import annotations

from subframes.errors import SettingError
from subframes.imaging.camera.model import Camera
from subframes.imaging.decoding.decoder import Decoder, count_of
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.tracking.planes import is_rgb
from subframes.imaging.tracking.state import CameraState
from subframes.nodes import specs
from subframes.pipeline import node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message, Spec


class Track(node.Node):
    """Passes measurements on unchanged, with the camera's state in their notes."""

    class Params(node.Params):
        track: bool = True
        check_mask: bool = True

    params: Params
    drops_when_behind = True

    def describe(self) -> Spec:
        specs.require_kind(self, specs.MEASUREMENTS, specs.MEASUREMENT_PLANES, hints={})
        camera = specs.input_camera(self)
        is_split = self.input.kind == specs.MEASUREMENT_PLANES
        if not is_rgb(self.input.shape, camera):
            specs.require_shape(self, camera.planes_shape if is_split else camera.measurement_shape)
        if self.context.replicas > 1:
            raise SettingError("replicas", "the tracker needs to see all of its measurements")
        return self.input.replace(meta={**self.input.meta, **specs.camera_meta(camera)})

    def start(self) -> None:
        settings = SolverSettings(**self.params.model_dump())
        # What a fault means for the graph is left to `reconstruct`.
        self._decoder = Decoder(specs.camera_of(self.output), settings, is_live=True)
        if self.context.behind_live_source:
            self._decoder.warm_up_tracker()

    def process(self, message: Message, outputs: Outputs) -> None:
        outputs.note(**self._decoder.track(measurement_of(message)).notes)
        outputs.send(message.data)


def measurement_of(message: Message) -> Measurement:
    """A message as `imaging.decoding` takes it."""
    sequence, _, host_ns, monotonic_ns, sensor_seconds, notes = message.header
    return Measurement(sequence, host_ns, monotonic_ns, sensor_seconds, notes, message.data)


def show_state(tracked: Measurement, camera: Camera, outputs: Outputs) -> None:
    """Puts a tracked measurement's state into the graph's status, and its fault into the graph's health."""
    state = CameraState.from_notes(tracked.notes)
    assert state
    outputs.report(state.fault and f"the mask does not fit: {state.fault}", "mask")
    pose = state.pose
    outputs.show(
        mask=state.mask,
        drift_rows=pose.shift[0],
        drift_columns=pose.shift[1],
        drift_degrees=pose.rotation or None,
        drift_scale=None if pose.scale == 1 else pose.scale,
        phase=(state.position - count_of(tracked.sequence, tracked.notes)) % camera.period
        if camera.period > 1
        else None,
        black=state.black[0] if state.black else None,
        white=state.white[0] if state.white else None,
    )
