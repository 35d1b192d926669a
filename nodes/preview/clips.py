"""The clips that the page may step through: those of the graph's own video recorders."""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from subframes.imaging.files.sidecar import sidecar_path
from subframes.imaging.recordings.video.clip_list import clip_file, clip_path, recent_clips
from subframes.imaging.recordings.video.clip_reader import Clip
from subframes.imaging.recordings.video.segments import closed_name
from subframes.nodes.preview.pictures import as_thumbnail
from subframes.pipeline.status import read_status

_MOST_CLIPS = 50
# An open clip holds memory, and keeps its place on the disk even once retention has deleted it.
_OPEN_SECONDS = 20.0


class ClipFrame(NamedTuple):
    number: int
    frames: int
    pixels: np.ndarray
    origin: dict[str, Any] | None


class ClipBrowser:
    """It keeps one clip open, which one thread reads. Another thread makes the thumbnails.

    A clip goes by its file's name, or by its id, which also lasts when the clip is filled or decoded again.
    """

    def __init__(self, run: str) -> None:
        self._run = run
        self._reader, self._thumbnailer = ThreadPoolExecutor(1, "clips"), ThreadPoolExecutor(1, "thumbnails")
        self._open: tuple[tuple[str, str], Clip] | None = None
        self._closing: asyncio.TimerHandle | None = None

    def clips(self) -> list[dict[str, Any]]:
        clips = [
            {"node": node, **clip}
            for node, folder in self._folders().items()
            for clip in recent_clips(folder, _MOST_CLIPS)
        ]
        return sorted(clips, key=lambda clip: (clip["is_open"], clip["time"]), reverse=True)[:_MOST_CLIPS]

    async def frame(self, node: str, name: str, index: int) -> ClipFrame:
        """An index past the end gives the last frame."""
        loop = asyncio.get_running_loop()
        if self._closing:
            self._closing.cancel()
        self._closing = loop.call_later(_OPEN_SECONDS, self._reader.submit, self._close)
        return await loop.run_in_executor(self._reader, self._frame, node, name, index)

    async def thumbnail(self, node: str, name: str) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(
            self._thumbnailer, self._thumbnail, node, name
        )

    def open_file(self, node: str, name: str, sidecar: bool) -> tuple[BinaryIO, str]:
        """Opens a clip or its sidecar, and gives the name to save it under."""
        saved_as = Path(closed_name(clip_path(folder := self._folder(node), name).name))
        return clip_file(folder, name, sidecar), (sidecar_path(saved_as) if sidecar else saved_as).name

    def _folders(self) -> dict[str, Path]:
        """The graph is asked each time, since a reload may change them."""
        nodes = read_status(self._run)["nodes"].items()
        return {name: Path(node["folders"][0]) for name, node in nodes if node["type"] == "record.video"}

    def _folder(self, node: str) -> Path:
        if not (folder := self._folders().get(node)):
            raise FileNotFoundError(node)
        return folder

    def _frame(self, node: str, name: str, index: int) -> ClipFrame:
        # At either end it is opened anew, as it may have grown.
        if not self._open or self._open[0] != (node, name) or not 0 < index < len(self._open[1]):
            self._close()
            self._open = (node, name), Clip(self._folder(node), name)
        clip = self._open[1]
        index = min(index, len(clip) - 1)
        return ClipFrame(index, len(clip), clip.frame(index), clip.origin(index))

    def _thumbnail(self, node: str, name: str) -> bytes:
        path = clip_path(self._folder(node), name)
        return _middle_frame(path, path.lstat().st_size)

    def _close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None


@lru_cache(2 * _MOST_CLIPS)
def _middle_frame(path: Path, size: int) -> bytes:
    """The size is part of the cache's key, as a clip grows while it is recorded."""
    with closing(Clip(path.parent, path.name)) as clip:
        return as_thumbnail(clip.frame(len(clip) // 2))
