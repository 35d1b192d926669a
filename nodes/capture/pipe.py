"""`capture.pipe`: headerless frames from a FIFO or from another program."""

from __future__ import annotations

from pathlib import Path

from pydantic import Field

from subframes.commands import Command, check_program
from subframes.errors import SettingError, error_key, no_such_file
from subframes.imaging.camera.model import Camera
from subframes.imaging.camera.pixel_formats import FormatName
from subframes.imaging.devices.pipe import PipeDevice
from subframes.imaging.files.inputs import DumpSettings
from subframes.nodes.capture.device import DeviceSource
from subframes.pipeline.streams import Spec
from subframes.settings import ConfigPath


class CapturePipe(DeviceSource):
    class Params(DumpSettings):
        format: FormatName
        path: ConfigPath | None = None
        command: Command | None = None
        """Run without a shell, in `directory`."""
        directory: ConfigPath = Field(default=Path(), validate_default=True)
        realtime: bool = True
        """False makes the writer wait for the slowest node, as a file does."""
        triggered: bool = False
        """Frames come irregularly, so each has the time of its arrival, and a pause is no fault."""

    params: Params

    @property
    def live(self) -> bool:
        return self.params.realtime and not (self.params.path and self.params.path.is_file())

    @property
    def may_be_idle(self) -> bool:
        return self.params.triggered or not self.live

    @property
    def is_reopened_when_silent(self) -> bool:
        return False  # Nothing marks where a frame starts, so a new reader could not find it.

    def describe(self) -> Spec:
        path, command = self.params.path, self.params.command
        if bool(path) == bool(command):
            raise SettingError("path", "name either the `path` of a FIFO or a `command`")
        if path and (not path.exists() or path.is_dir()):
            with error_key("path"):
                raise no_such_file(path)
        if command:
            check_program(command, self.params.directory)
        return self.spec_for(self.params.pixels, needs_flat_frames=False)

    def open(self, camera: Camera) -> PipeDevice:
        settings = self.params
        shape = camera.readout.frame_shape(whole_sensor=not settings.cropped)
        return PipeDevice(
            settings.path or settings.command or (),
            settings.directory,
            shape,
            settings.pixels,
            settings.stride,
            camera.fps,
            "stored" if not self.live else "triggered" if settings.triggered else "steady",
        )
