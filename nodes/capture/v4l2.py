"""`capture.v4l2`: a Video4Linux camera."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field

from subframes.errors import RunError
from subframes.imaging.camera.bayer import shifted_order
from subframes.imaging.camera.model import Camera
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices.v4l2 import V4l2Device
from subframes.nodes.capture.device import DeviceSource
from subframes.pipeline import node
from subframes.pipeline.streams import Spec
from subframes.settings import ConfigPath


class CaptureV4l2(DeviceSource):
    class Params(node.Params):
        device: ConfigPath = Path("/dev/video0")
        format: Literal["uint8", "uint10", "uint12", "uint14", "uint16", "mipi10", "mipi12", "mipi14"]
        shift: int = Field(default=0, ge=0, le=8)
        cropped: bool = False
        controls: dict[str, int] = {}  # noqa: RUF012
        triggered: bool = False

    params: Params

    @property
    def may_be_idle(self) -> bool:
        return self.params.triggered

    def describe(self) -> Spec:
        return self.spec_for(PixelFormat(self.params.format))

    def open(self, camera: Camera) -> V4l2Device:
        settings, readout = self.params, camera.readout
        bayer = camera.bayer and (
            camera.bayer if settings.cropped else shifted_order(camera.bayer, *readout.region[:2])
        )
        size, pixels = readout.frame_shape(not settings.cropped), PixelFormat(settings.format, settings.shift)
        corner = readout.region[:2] if settings.cropped and readout.buckets == 1 else ()
        try:
            return V4l2Device(
                settings.device,
                size,
                pixels,
                bayer,
                settings.controls,
                settings.triggered,
                self.timing,
                corner,
            )
        except OSError as error:
            raise RunError(f"{settings.device}: {error.strerror}") from error
