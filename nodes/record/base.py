"""What the nodes that record share."""

from __future__ import annotations

import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from subframes.errors import SettingError, error_key
from subframes.imaging.files.atomic import check_creatable, nearest_existing
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.recordings.disk_forecast import DiskForecast
from subframes.imaging.recordings.events import ask_again, finish_event
from subframes.imaging.recordings.folder import Describe, RecordingFolder, mount_point_of
from subframes.imaging.recordings.retention import RetentionSettings
from subframes.nodes import specs
from subframes.pipeline.node import Node, Params
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Header, Message
from subframes.settings import ConfigPath

_MOST_LOST_EVENTS = 1000
LAST_PASS_SECONDS = 1.0
"""How long a live recorder waits for retention when it stops. Its successor may be waiting for it."""


class FolderParams(Params):
    directory: ConfigPath
    mount: ConfigPath | None = None
    """Nothing is written while no disk is mounted here."""


def mount_for(node: Node, path: Path, own: Path | None) -> Path | None:
    """For `describe`: the node's own `mount`, or else one that another node names and that holds the path."""
    named = [getattr(params, "mount", None) for params in node.context.peers.values()]
    holding = [x for x in named if isinstance(x, Path) and path.resolve().is_relative_to(x.resolve())]
    return own or max(holding, key=lambda mount: len(mount.resolve().parts), default=None)


def describe_folder(node: Node, params: FolderParams) -> None:
    """Checks the folder, and notes the disk that it is on, so that it is never made anew on another."""
    if params.mount and not params.directory.resolve().is_relative_to(params.mount.resolve()):
        raise SettingError("mount", f"{params.directory} does not lie within {params.mount}")
    mount = mount_for(node, params.directory, params.mount)
    node.context.planned |= {
        "mount": str(mount or mount_point_of(params.directory)),
        "is_removable": bool(mount),
    }
    if mount or node.context.keeps_trying:  # The disk may yet appear, or be mended.
        return
    is_read_only = os.statvfs(nearest_existing(params.directory)).f_flag & os.ST_RDONLY
    if not (is_read_only and node.context.behind_live_source):
        with error_key("directory"):
            check_creatable(params.directory)


def folder_of(node: Node, params: FolderParams, describe: Describe) -> RecordingFolder:
    planned = node.context.planned
    return RecordingFolder(params.directory, describe, Path(planned["mount"]), planned["is_removable"])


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
    _lost_events: tuple[str, ...] = ()
    whole: np.ndarray | None = None
    """If a subclass sets it, the parts of a result are gathered here, and written together."""
    can_write = True
    """While it cannot, it does not ask for lost events again."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return specs.frame_shape(self.input)

    @property
    def description(self) -> dict[str, Any]:
        timing = specs.camera_of(self.input).timing if "camera" in self.input.meta else {}
        length = self.input.parts * (self.input.shape[0] if self.input.kind in specs.TIME_FIRST_KINDS else 1)
        return {"kind": self.input.kind, "run": self.context.run, "frames_per_measurement": length, **timing}

    def file_for(self, header: Header) -> FrameFile:
        raise NotImplementedError

    def end_event(self) -> None:
        """Makes what has been written safe, as the raw data behind it may now be deleted."""

    def note_lost_event(self, header: Header) -> None:
        """Remembers an event that ends with this message, and that has not been stored whole."""
        if header.notes.get("event_end") and "recording" in self.input.meta:
            self._lost_events = (*self._lost_events[-_MOST_LOST_EVENTS:], header.notes["event"])

    def tick(self) -> None:
        super().tick()
        if self.can_write:
            for event_id in self._lost_events:
                ask_again(Path(self.input.meta["recording"]), event_id)
            self._lost_events = ()

    def process(self, message: Message, outputs: Outputs) -> None:
        header, is_last_part = message.header, message.header.part == self.input.parts - 1
        self._is_in_step |= header.part == 0
        if not self._is_in_step:  # Its first parts went to the process before this one.
            if is_last_part:
                outputs.drop()
                self.note_lost_event(header)
            return
        frames = message.data.reshape(-1, *self.frame_shape)
        if self.whole is not None:
            np.split(self.whole, self.input.parts)[header.part][...] = frames
            if not is_last_part:
                return
            frames, header = self.whole, header._replace(part=0)
        file = self.file_for(header)
        times = {"sensor_seconds": header.sensor_seconds, "host_ns": header.host_ns}
        file.append(frames, None if header.part else header.sequence, header.notes | times)
        self.show_disk()
        if header.notes.get("event_start"):
            self._event = header.notes["event"]
        if header.notes.get("event_end") and is_last_part:
            self.end_event()
            if header.notes["event"] == self._event and "recording" in self.input.meta:
                finish_event(Path(self.input.meta["recording"]), header.notes["event"])
            else:
                self.note_lost_event(header)
