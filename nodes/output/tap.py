"""The node through which `Pipeline.frames` reads a stream."""

from __future__ import annotations

import zmq

from subframes.nodes.output.zmq import OutputZmq

_CONNECT_MS = 5000


class Tap(OutputZmq):
    """Unlike `output.zmq`, it waits for its one reader, so that any loss is a counted drop in its queue."""

    def configure(self, publisher: zmq.Socket[bytes]) -> None:
        super().configure(publisher)
        publisher.sndhwm, publisher.linger = 2 * self.input.parts, -1
        publisher.setsockopt(zmq.XPUB_NODROP, 1)

    def start(self) -> None:
        super().start()
        self.has_subscribers(_CONNECT_MS)
