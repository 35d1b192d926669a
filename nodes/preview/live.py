"""Carries one input's pictures to the browsers. However many watch, each picture is made once."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from subframes.nodes.preview.views import Kept, View
from subframes.pipeline.streams import Header, Message

_PATIENCE_SECONDS = 1.0
# Large pictures come less often, so that making them takes at most this share of a core.
_MOST_LOAD = 0.05


class Picture(NamedTuple):
    sequence: int
    host_ns: int
    body: bytes
    """JSON, for the page."""


class LiveStream:
    def __init__(self, view: View, ask: Callable[[], None]) -> None:
        self.name, self._view, self._ask = view.name, view, ask
        self._taken: tuple[Header, list[Kept]] | None = None
        self._is_whole, self._is_closed = Event(), False
        self._refreshing: asyncio.Task[None] | None = None
        self._picture: Picture | None = None
        self._rests_until = 0.0

    def offer(self, message: Message) -> None:
        """Takes a message that was asked for, in the node's thread."""
        header, kept = message.header, self._view.keep(message.data)
        earlier = self._taken[1] if self._taken and header.part else []
        self._taken = header, [*earlier, kept]
        if header.part == self._view.spec.parts - 1:
            self._is_whole.set()

    async def newer_than(self, seen: int | None) -> Picture | None:
        """Returns None if nothing but that sequence number has come within a moment."""
        if not self._has_news(seen) or time.monotonic() > self._rests_until:
            if not self._refreshing or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._refresh())
            await asyncio.shield(self._refreshing)
        return self._picture if self._has_news(seen) else None

    async def crop(self, seen: int | None, x: float, y: float) -> Picture | None:
        """Like `newer_than`, but returns a crop at full resolution."""
        if not await self.newer_than(seen) or not self._taken:
            return None
        header, parts = self._taken
        return _picture_of(header, await asyncio.to_thread(self._view.crop, parts[0].full_size, x, y))

    def close(self) -> None:
        """Frees the thread that waits for a picture, which would hold up the process's end."""
        self._is_closed = True
        self._is_whole.set()

    def _has_news(self, seen: int | None) -> bool:
        return self._picture is not None and self._picture.sequence != seen

    async def _refresh(self) -> None:
        await asyncio.sleep(self._rests_until - time.monotonic())
        self._picture = await asyncio.to_thread(self._fetch)

    def _fetch(self) -> Picture | None:
        began = time.monotonic()
        self._is_whole.clear()
        if not self._is_closed:
            self._ask()
            self._is_whole.wait(_PATIENCE_SECONDS)  # Of a very large result, the last parts never come.
        if not (taken := self._taken) or (self._picture and not self._has_news(taken[0].sequence)):
            return self._picture
        (header, parts), work_began = taken, time.thread_time()
        picture = _picture_of(header, self._view.render(np.concatenate([x.data for x in parts]), header))
        work = time.thread_time() - work_began
        self._rests_until = began + max(self._view.least_seconds, work / _MOST_LOAD)
        return picture


def _picture_of(header: Header, content: dict[str, Any]) -> Picture:
    body = json.dumps({"sequence": header.sequence, "host_ns": header.host_ns, **content})
    return Picture(header.sequence, header.host_ns, body.encode())
