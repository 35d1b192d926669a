"""The clips that the page may step through: those of the graph's own video recorders."""

from __future__ import annotations

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from subframes.imaging.recordings.video.clip_reader import Clip, recent_clips
from subframes.nodes.preview.views import data_url
from subframes.pipeline.status import read_status

_MOST_CLIPS = 50
# An open clip holds memory, and keeps its place on the disk even once retention has deleted it.
_OPEN_SECONDS = 20.0


class ClipBrowser:
    """It keeps one clip open, which one thread reads."""

    def __init__(self, run: str) -> None:
        self._run, self._reader = run, ThreadPoolExecutor(1, "clips")
        self._open: tuple[tuple[str, str], Clip] | None = None
        self._closing: asyncio.TimerHandle | None = None

    def clips(self) -> list[dict[str, Any]]:
        clips = [
            {"node": node, **clip}
            for node, folder in self._folders().items()
            for clip in recent_clips(folder, _MOST_CLIPS)
        ]
        return sorted(clips, key=lambda clip: clip["time"], reverse=True)[:_MOST_CLIPS]

    async def frame(self, node: str, name: str, index: int) -> dict[str, Any]:
        """An index past the end gives the last frame."""
        loop = asyncio.get_running_loop()
        if self._closing:
            self._closing.cancel()
        self._closing = loop.call_later(_OPEN_SECONDS, self._reader.submit, self._close)
        return await loop.run_in_executor(self._reader, self._frame, node, name, index)

    def _folders(self) -> dict[str, Path]:
        """Asked for each time, since a reload may change them."""
        nodes = read_status(self._run)["nodes"].items()
        return {name: Path(node["folders"][0]) for name, node in nodes if node["type"] == "record.video"}

    def _frame(self, node: str, name: str, index: int) -> dict[str, Any]:
        # At either end it is opened anew, as it may have grown.
        if not self._open or self._open[0] != (node, name) or not 0 < index < len(self._open[1]):
            self._close()
            if not (folder := self._folders().get(node)):
                raise FileNotFoundError(node)
            self._open = (node, name), Clip(folder, name)
        clip = self._open[1]
        index = min(index, len(clip) - 1)
        return {
            "index": index,
            "frames": len(clip),
            "picture": data_url(clip.frame(index)),
            "origin": clip.origin(index),
        }

    def _close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None
