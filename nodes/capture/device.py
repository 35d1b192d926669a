"""What the sources that read a device share. After an unplug they fail, and are started again."""

from __future__ import annotations

import time
from collections.abc import Iterator

from subframes.errors import RunError, SettingError
from subframes.imaging.camera.model import Camera
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices.base import Device, Timing
from subframes.imaging.files.camera_file import camera_for
from subframes.nodes.specs import camera_of, measurement_spec
from subframes.pipeline.node import Source
from subframes.pipeline.streams import Capture, Spec

_POLL_SECONDS = 0.2
_STALL_SECONDS, _STALL_FRAMES = 5.0, 10


class DeviceSource(Source):
    _device: Device | None = None
    depends_on_meta = False

    @property
    def live(self) -> bool:
        return True

    @property
    def is_reopened_when_silent(self) -> bool:
        return not self.may_be_idle

    @property
    def timing(self) -> Timing:
        return Timing(*self.context.planned["timing"])

    def open(self, camera: Camera) -> Device:
        raise NotImplementedError

    def spec_for(self, pixels: PixelFormat, needs_flat_frames: bool = True) -> Spec:
        camera = camera_for(None, stated := self.context.config["camera"]).with_white(pixels.white)
        if needs_flat_frames and len(camera.readout.frame_shape(whole_sensor=True)) == 3:
            raise SettingError("type", "a frame holds both buckets, so set the camera's `bucket_layout`")
        # A reload opens the device again only if one of these changes, and so not for a new mask or level.
        self.context.planned |= {
            "readout": camera.readout.model_dump(mode="json"),
            "bayer": camera.bayer,
            "timing": [camera.fps if "fps" in stated else None, camera.exposure],
        }
        return measurement_spec(camera, pixels.dtype)

    def start(self) -> None:
        self._camera = camera_of(self.output)
        self._device = self.open(self._camera)

    def read(self) -> Iterator[Capture]:
        assert self._device
        self._device.start()
        self.outputs.report("; ".join(self._device.problems) or None, "device")
        patience, last_frame_at = max(_STALL_SECONDS, _STALL_FRAMES / self._camera.fps), time.monotonic()
        while True:
            self.wait(0)
            try:
                frame = self._device.next_frame(_POLL_SECONDS)
            except EOFError:
                return
            if frame and frame.counts is not None:
                last_frame_at = time.monotonic()
                yield Capture(
                    self._camera.readout(frame.counts),
                    frame.number,
                    frame.sensor_seconds,
                    host_ns=frame.host_ns,
                )
            elif self.is_reopened_when_silent and time.monotonic() - last_frame_at > patience:
                raise RunError(f"no whole frame has come for {patience:g} s")

    def close(self) -> None:
        if self._device:
            self._device.close()
