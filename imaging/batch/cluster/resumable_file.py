"""An output that a later run can cut back to a known size, and continue."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from subframes.imaging.files.array_writer import ArrayWriter
from subframes.imaging.files.frame_writer import FrameFile, claim_partial
from subframes.imaging.files.sidecar import Sidecar, sidecar_path
from subframes.imaging.files.video.packets import PacketWriter, read_packets
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.files.video.writer import VideoWriter


def claim_resumable(path: Path, video: VideoSettings | None) -> Path:
    return claim_partial(path.with_name(f"{path.name}.packets") if video else path)


class ResumableFile(FrameFile):
    """A video takes packets, not frames, and gets its container only when it is moved into place."""

    def __init__(
        self,
        path: Path,
        frame_shape: tuple[int, ...],
        description: Mapping[str, Any],
        video: VideoSettings | None,
        length: int,
    ) -> None:
        """`length` frames are in the file already."""
        self.path, self._frame_shape, self._video = path, frame_shape, video
        self._writer = PacketWriter(path, length) if video else ArrayWriter(path, frame_shape, "f4", length)
        self.sidecar = Sidecar(sidecar_path(path), not length, frame_shape=frame_shape, **description)

    def move_to(self, path: Path, overwrite: bool) -> None:
        if not self._video:
            return super().move_to(path, overwrite)
        self.close()
        packets, self.path = self.path, claim_partial(path)
        try:
            with closing(VideoWriter(self.path, self._frame_shape, self._video, 1)) as writer:
                writer.store(read_packets(packets))
            shutil.copyfile(sidecar_path(packets), sidecar_path(self.path))
        except BaseException:
            self.remove()
            self.path = packets
            raise
        super().move_to(path, overwrite)
        packets.unlink()
        sidecar_path(packets).unlink()
