"""Carries one input's pictures to the browsers. However many watch, each picture is made once."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Callable
from threading import Event

import numpy as np

from subframes.nodes.preview.views import View
from subframes.pipeline.streams import Header, Message

_PATIENCE_SECONDS = 1.0
# Large pictures come less often, so that making them takes at most this share of a core.
_MOST_LOAD = 0.05


class LiveStream:
    def __init__(self, view: View, ask: Callable[[], None]) -> None:
        self.name, self._view, self._ask = view.name, view, ask
        self._taken: tuple[Header, list[np.ndarray]] | None = None
        self._is_whole, self._is_closed = Event(), False
        self._refreshing: asyncio.Task[None] | None = None
        self._sequence: int | None = None
        self._body = b""
        self._rests_until = 0.0

    def offer(self, message: Message) -> None:
        """In the node's thread."""
        header, kept = message.header, self._view.keep(message.data)
        earlier = self._taken[1] if self._taken and header.part else []
        self._taken = header, [*earlier, kept]
        if header.part == self._view.spec.parts - 1:
            self._is_whole.set()

    async def newer_than(self, seen: int | None) -> bytes | None:
        """JSON, or None if nothing but that sequence number has come within a moment."""
        if self._sequence in (seen, None) or time.monotonic() > self._rests_until:
            if not self._refreshing or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._refresh())
            await asyncio.shield(self._refreshing)
        return None if self._sequence in (seen, None) else self._body

    def close(self) -> None:
        """Frees the thread that waits for a picture, which would hold up the process's end."""
        self._is_closed = True
        self._is_whole.set()

    async def _refresh(self) -> None:
        await asyncio.sleep(self._rests_until - time.monotonic())
        self._sequence, self._body = await asyncio.to_thread(self._fetch)

    def _fetch(self) -> tuple[int | None, bytes]:
        began = time.monotonic()
        self._is_whole.clear()
        if not self._is_closed:
            self._ask()
            self._is_whole.wait(_PATIENCE_SECONDS)  # Of a very large result, the last runs never come.
        if not (taken := self._taken) or taken[0].sequence == self._sequence:
            return self._sequence, self._body
        (header, runs), work_began = taken, time.thread_time()
        content = self._view.render(np.concatenate(runs), header)
        body = json.dumps({"sequence": header.sequence, **content}).encode()
        work = time.thread_time() - work_began
        self._rests_until = began + max(self._view.least_seconds, work / _MOST_LOAD)
        return header.sequence, body
