"""`capture.genicam`: an industrial camera."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Literal

from pydantic import ConfigDict, Field

from subframes.errors import SettingError, error_key, no_such_file
from subframes.imaging.camera.model import Camera
from subframes.imaging.devices.genicam import GenicamDevice, parse_format
from subframes.imaging.devices.genicam_sdks import GenTl, Pylon
from subframes.nodes.capture.device import DeviceSource
from subframes.pipeline import node
from subframes.pipeline.streams import Spec
from subframes.settings import ConfigPath


class CaptureGenicam(DeviceSource):
    class Params(node.Params):
        model_config = ConfigDict(coerce_numbers_to_str=True)

        format: str
        producer: ConfigPath | None = None
        """A vendor's `.cti`. Without one, pylon looks for a Basler camera on `transport`."""
        transport: Literal["usb", "gige", "emulator"] = "usb"
        serial: str | None = None
        gain: float | None = Field(default=None, ge=0)
        """In decibels."""
        trigger: str | None = None
        """The source that starts each frame, such as Line1."""
        features: dict[str, bool | int | float | str] = {}  # noqa: RUF012

    params: Params

    @property
    def may_be_idle(self) -> bool:
        return self.params.trigger is not None or self.params.features.get("TriggerMode") == "On"

    def describe(self) -> Spec:
        module, extra = ("harvesters", "gentl") if self.params.producer else ("pypylon", "pylon")
        if not find_spec(module):
            raise SettingError("type", f"needs {module}; install it, or subframes with its `{extra}` extra")
        if self.params.producer and not self.params.producer.is_file():
            with error_key("producer"):
                raise no_such_file(self.params.producer)
        with error_key("format"):
            return self.spec_for(parse_format(self.params.format)[1])

    def open(self, camera: Camera) -> GenicamDevice:
        settings, features = self.params, dict[str, object]()
        if camera.exposure:
            features["ExposureTime"] = round(1e6 * camera.exposure, 3)
        if settings.gain is not None:
            features["Gain"] = settings.gain
        if settings.trigger:
            features |= {
                "TriggerSelector": "FrameStart",
                "TriggerSource": settings.trigger,
                "TriggerMode": "On",
            }
        sdk = (
            GenTl(settings.producer, settings.serial)
            if settings.producer
            else Pylon(settings.transport, settings.serial)
        )
        self._device = device = GenicamDevice(sdk)  # So that it is closed if it refuses a setting.
        device.set_up(
            settings.format, camera.readout, camera.bayer, features | settings.features, self.timing.fps
        )
        return device
