"""What the nodes that record share."""

from __future__ import annotations

import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from subframes.errors import SettingError, error_key
from subframes.imaging.files.atomic import check_creatable, nearest_existing
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.recordings.disk_forecast import DiskForecast
from subframes.imaging.recordings.events import finish_event
from subframes.imaging.recordings.folder import Describe, RecordingFolder, mount_point_of
from subframes.imaging.recordings.retention import RetentionSettings
from subframes.nodes import specs
from subframes.pipeline.node import Node, Params
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Header, Message
from subframes.settings import ConfigPath

LAST_PASS_SECONDS = 1.0
"""How long a live recorder waits for retention when it stops. Its successor may be waiting for it."""


class FolderParams(Params):
    directory: ConfigPath
    mount: ConfigPath | None = None
    """Nothing is written while no disk is mounted here."""


def describe_folder(node: Node, params: FolderParams) -> None:
    """Checks the folder, and notes the disk that it is on, so that it is never made anew on another."""
    if params.mount and not params.directory.resolve().is_relative_to(params.mount.resolve()):
        raise SettingError("mount", f"{params.directory} does not lie within {params.mount}")
    node.context.planned["mount"] = str(params.mount or mount_point_of(params.directory))
    if params.mount or node.context.keeps_trying:  # The disk may yet appear, or be mended.
        return
    is_read_only = os.statvfs(nearest_existing(params.directory)).f_flag & os.ST_RDONLY
    if not (is_read_only and node.context.behind_live_source):
        with error_key("directory"):
            check_creatable(params.directory)


def folder_of(node: Node, params: FolderParams, describe: Describe) -> RecordingFolder:
    mount = Path(node.context.planned["mount"])
    return RecordingFolder(params.directory, describe, mount, is_removable=bool(params.mount))


class Recorder(Node):
    """Writes where its one `writes` setting says."""

    @cached_property
    def _forecast(self) -> DiskForecast:
        retention = self.params if isinstance(self.params, RetentionSettings) else None
        return DiskForecast(getattr(self.params, self.writes[0]), retention)

    def tick(self) -> None:
        self.show_disk()

    def show_disk(self) -> None:
        self.outputs.show(**self._forecast.figures(time.monotonic()))


class FrameRecorder(Recorder):
    """The parts of subframes join into one long first axis. Any other message is one item of it."""

    _is_in_step = False
    _event: str | None = None
    """The event that this process has recorded from its start."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.input.shape[1:] if self.input.kind in specs.TIME_FIRST_KINDS else self.input.shape

    @property
    def description(self) -> dict[str, Any]:
        timing = specs.camera_of(self.input).timing if "camera" in self.input.meta else {}
        length = self.input.parts * (self.input.shape[0] if self.input.kind in specs.TIME_FIRST_KINDS else 1)
        return {"kind": self.input.kind, "run": self.context.run, "frames_per_measurement": length, **timing}

    def file_for(self, header: Header) -> FrameFile:
        raise NotImplementedError

    def prepared(self, frames: Any, header: Header) -> tuple[Any, dict[str, Any]]:
        """The frames as they are stored, and any notes on that."""
        return frames, {}

    def end_event(self) -> None:
        """Makes what has been written safe, as the raw data behind it may now be deleted."""

    def process(self, message: Message, outputs: Outputs) -> None:
        header, is_last_part = message.header, message.header.part == self.input.parts - 1
        self._is_in_step |= header.part == 0
        if not self._is_in_step:  # Its first parts went to the process before this one.
            if is_last_part:
                outputs.drop()
            return
        file = self.file_for(header)
        frames, notes = self.prepared(message.data.reshape(-1, *self.frame_shape), header)
        times = {"sensor_seconds": header.sensor_seconds, "host_ns": header.host_ns}
        file.append(frames, None if header.part else header.sequence, header.notes | notes | times)
        self.show_disk()
        if header.notes.get("event_start"):
            self._event = header.notes["event"]
        if header.notes.get("event_end") and is_last_part:
            self.end_event()
            if header.notes["event"] == self._event and "recording" in self.input.meta:
                finish_event(Path(self.input.meta["recording"]), header.notes["event"])
