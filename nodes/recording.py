"""What the nodes that record frames share."""

from __future__ import annotations

from typing import Any

import numpy as np

from subframes.imaging.files.frame_file import FrameFile
from subframes.logs import log
from subframes.nodes import streams
from subframes.pipeline.node import Node
from subframes.pipeline.streams import Gap, Message


class FrameRecorder(Node):
    """Runs of subframes join into one long first axis. Any other message is one item of it."""

    _file: FrameFile | None = None
    """While it is unfinished."""

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.input.shape[1:] if self.input.kind in streams.TIME_FIRST_KINDS else self.input.shape

    @property
    def description(self) -> dict[str, Any]:
        timing = streams.camera_of(self.input).timing if "camera" in self.input.meta else {}
        return {"kind": self.input.kind, **timing}

    def frames_of(self, message: Message) -> np.ndarray:
        return message.data.reshape(-1, *self.frame_shape)

    def append(self, frames: np.ndarray, message: Message, **notes: Any) -> None:
        assert self._file
        header = message.header
        times = {"sensor_seconds": header.sensor_seconds, "host_ns": header.host_ns}
        self._file.append(frames, None if header.part else header.sequence, header.notes | notes | times)

    def skip(self, gap: Gap) -> None:
        assert self._file
        self._file.sidecar.gap(*gap)

    def conclude(self) -> None:
        assert self._file
        self._file.close()
        log.info("recorded", path=str(self._file.path), frames=self._file.length)
        self._file = None

    def close(self) -> None:
        """After a failure, what came from a live source is kept, since it cannot be made again."""
        if self._file and self._file.length and self.context.behind_live_source:
            self.conclude()
        elif self._file:
            self._file.remove()
