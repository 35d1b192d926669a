"""The channel on which the supervisor starts, rewires and stops a worker. No message of a link uses it.

It is a plain Unix socket, because ZeroMQ cannot pass file descriptors. Each packet is a JSON list that
begins with a verb.
"""

from __future__ import annotations

import json
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

from subframes.pipeline.transport.shared_memory import Descriptor

# From the supervisor to a worker.
WIRING = "wiring"  # Its descriptors are a `WorkerWiring` as JSON, and all that this names.
WAKE = "wake"  # The state of a link has been changed.
TRIGGER = "trigger"
STOPPING = "stopping"  # The graph is being stopped, so a source ends its stream.
RETIRE = "retire"  # ids of links: a reload replaces this worker, once it has drained those.
REFUSED = "refused"  # digest, reason: the stream that a receiver has passed on cannot be planned.
ABORT = "abort"  # The run has failed, so the node closes without finishing.

# From a worker to the supervisor. There are so few of these that a frozen supervisor holds no worker up.
READY = "ready"
REWIRED = "rewired"
OFFERED = "offered"  # Its descriptor holds what another host offers. If there is none, the stream has gone.
FINISHED = "finished"
FAILED = "failed"  # whether the input is at fault, message

_MORE_DESCRIPTORS = "descriptors"
_MOST_DESCRIPTORS = 250  # The kernel passes no more at once.
_MAX_PACKET_BYTES = 2**16
_C_INT = struct.Struct("i")

Event = tuple[str, list[Any], list[Descriptor]]
"""A verb, its arguments, and the descriptors that came with it."""


class Bell:
    """Ends a wait of some process. Ringing never blocks, and is safe in any thread or signal handler."""

    def __init__(self, descriptor: Descriptor | None = None) -> None:
        self.descriptor = descriptor or Descriptor(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC))

    def fileno(self) -> int:
        return self.descriptor.number

    def ring(self) -> None:
        os.eventfd_write(self.descriptor.number, 1)

    def clear(self) -> None:
        os.eventfd_read(self.descriptor.number)


class ControlChannel:
    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._socket.set_inheritable(False)
        self._socket.setblocking(False)
        self._descriptors: list[Descriptor] = []

    @classmethod
    def create(cls) -> tuple[ControlChannel, socket.socket]:
        """Returns the supervisor's end, and the socket for the worker's."""
        own, other = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return cls(own), other

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, *event: Any, descriptors: Sequence[Descriptor] = ()) -> bool:
        """Never waits, and returns whether the event was sent."""
        numbers = [descriptor.number for descriptor in descriptors]
        try:
            while len(numbers) > _MOST_DESCRIPTORS:
                self._send([_MORE_DESCRIPTORS], numbers[:_MOST_DESCRIPTORS])
                del numbers[:_MOST_DESCRIPTORS]
            self._send(event, numbers)
        except OSError:
            return False
        return True

    def receive(self) -> Event | None:
        """Returns the next event if one has come. Raises `EOFError` once the other process is gone."""
        while True:
            try:
                packet, numbers, _, _ = socket.recv_fds(self._socket, _MAX_PACKET_BYTES, _MOST_DESCRIPTORS)
            except BlockingIOError:
                return None
            except ConnectionResetError:  # The other end left events unread. Its own last ones still follow.
                continue
            if not packet:
                raise EOFError
            for number in numbers:
                os.set_inheritable(number, False)
                self._descriptors.append(Descriptor(number))
            verb, *arguments = json.loads(packet)
            if verb != _MORE_DESCRIPTORS:
                descriptors, self._descriptors = self._descriptors, []
                return verb, arguments, descriptors

    def close(self) -> None:
        self._socket.close()

    def _send(self, event: Sequence[Any], numbers: list[int]) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, b"".join(map(_C_INT.pack, numbers)))]
        self._socket.sendmsg([json.dumps(event).encode()], rights if numbers else [], socket.MSG_NOSIGNAL)
