"""A Unix socket to which only the processes of one run can connect."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass
from tempfile import TemporaryDirectory

from subframes.pipeline.transport.shared_memory import Descriptor


@dataclass(frozen=True)
class Endpoint:
    """The socket's file is deleted as soon as it is made, so it has no name that another program could use.

    The supervisor keeps it open, so a worker's peers need not know when that worker is restarted.
    """

    listener: Descriptor
    address: Descriptor
    """Whoever holds this can connect, through /proc/self/fd."""

    @classmethod
    def create(cls) -> Endpoint:
        # In memory, so that a graph also starts when every disk is full or read-only.
        parent = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        with TemporaryDirectory(dir=parent) as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(path := f"{folder}/inbox")
            listener.listen(1024)
            listener.setblocking(False)
            return cls(Descriptor(listener.detach()), Descriptor(os.open(path, os.O_PATH)))
