"""A worker's ZeroMQ sockets: one inbox, and a socket to the inbox of each worker that it has a link with."""

from __future__ import annotations

import os

import zmq

from subframes.pipeline.transport.shared_memory import Descriptor

# A peer that is further behind than this reads the rest from the link's state.
_MOST_UNREAD = 256
_RECONNECT_MS = 20
# The wrappers around these cost as much as the calls themselves.
_send, _receive, _get = zmq.backend.Socket.send, zmq.backend.Socket.recv, zmq.backend.Socket.get
_NOBLOCK, _EVENTS, _POLLIN = int(zmq.NOBLOCK), zmq.EVENTS, int(zmq.POLLIN)


class Peer:
    def __init__(self, socket: zmq.Socket[bytes], address: Descriptor) -> None:
        self.socket, self._address = socket, address
        socket.connect(f"ipc:///proc/self/fd/{address.number}")

    def send(self, packet: bytes) -> None:
        """Never waits. What cannot be sent is not lost, because the link's state holds it too."""
        try:  # noqa: SIM105
            _send(self.socket, packet, _NOBLOCK)
        except zmq.Again:
            pass


class Mailbox:
    def __init__(self, listener: Descriptor) -> None:
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.sndhwm, self._context.rcvhwm, self._context.linger = _MOST_UNREAD, _MOST_UNREAD, 0
        # A peer may be down or frozen for any time, and the connection then just waits.
        self._context.handshake_ivl, self._context.reconnect_ivl = 0, _RECONNECT_MS
        self._inbox = self._context.socket(zmq.PULL)
        self._inbox.use_fd = os.dup(listener.number)
        self._inbox.bind("ipc://inbox")  # The name is not used, as the socket is bound already.
        self._peers: dict[int, Peer] = {}

    def fileno(self) -> int:
        """A descriptor that becomes readable when a packet comes, once `receive` has returned None."""
        return int(self._inbox.fd)

    def receive(self) -> bytes | None:
        return _receive(self._inbox) if _get(self._inbox, _EVENTS) & _POLLIN else None  # type: ignore[operator]

    def connect(self, addresses: dict[int, Descriptor]) -> dict[int, Peer]:
        """Returns a peer for each address, by the same key, and hangs up on all others."""
        for key in self._peers.keys() - addresses.keys():
            self._peers.pop(key).socket.close()
        for key in addresses.keys() - self._peers.keys():
            self._peers[key] = Peer(self._context.socket(zmq.PUSH), addresses[key])
        return self._peers

    def close(self) -> None:
        self._context.destroy()
