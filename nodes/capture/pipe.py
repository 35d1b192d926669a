"""`capture.pipe`: headerless frames from a FIFO or from another program."""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

from pydantic import Field, field_validator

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
        command: list[str] | None = Field(default=None, min_length=1)
        """Run without a shell, in `directory`."""
        directory: ConfigPath = Field(default=Path(), validate_default=True)
        realtime: bool = True
        """False makes the writer wait for the slowest node, as a file does."""

        @field_validator("command", mode="before")
        @classmethod
        def _words(cls, command: object) -> object:
            words = shlex.split(command) if isinstance(command, str) else command
            return [str(word) for word in words] if isinstance(words, list) else words

    params: Params

    @property
    def live(self) -> bool:
        return self.params.realtime and not (self.params.path and self.params.path.is_file())

    @property
    def may_be_idle(self) -> bool:
        return True

    def describe(self) -> Spec:
        path, command = self.params.path, self.params.command
        if bool(path) == bool(command):
            raise SettingError("path", "name either the `path` of a FIFO or a `command`")
        if path and (not path.exists() or path.is_dir()):
            with error_key("path"):
                raise no_such_file(path)
        if command and not shutil.which(
            self.params.directory / command[0] if "/" in command[0] else command[0]
        ):
            raise SettingError("command", f"there is no program `{command[0]}`")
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
        )
