"""`output.zmq`: publishes a stream to other programs."""

from __future__ import annotations

import json
import socket
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import zmq
from pydantic import ConfigDict, StringConstraints, ValidationInfo, field_validator

from subframes.errors import InputError, SettingError, error_key
from subframes.nodes.output import protocol
from subframes.pipeline.node import Node, Params
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.remote.keys import admit_only, read_secret_key
from subframes.pipeline.streams import Message
from subframes.settings import ConfigPath

PublicKey = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$", to_lower=True)]

_BYTES_PER_SUBSCRIBER = 64 * 2**20
_MOST_MESSAGES = 1000
_LINGER_MS = 2000
_LONGEST_SUBSCRIPTION = 1024


class OutputZmq(Node):
    """A PUB socket drops for a subscriber that is behind, so no subscriber can hold up the graph."""

    class Params(Params):
        model_config = ConfigDict(coerce_numbers_to_str=True)

        address: str
        key_file: ConfigPath | None = None
        """This node's secret key."""
        subscribers: tuple[PublicKey, ...] = ()
        """The public keys that are admitted."""

        @field_validator("address")
        @classmethod
        def _endpoint(cls, address: str, info: ValidationInfo) -> str:
            return protocol.endpoint_of(address, Path(info.context["folder"] if info.context else ""))

    params: Params
    drops_when_behind = True
    _socket: zmq.Socket[bytes]
    _resources: ExitStack | None = None

    def describe(self) -> None:
        address, key_file = self.params.address, self.params.key_file
        if bool(key_file) != bool(self.params.subscribers):
            raise SettingError("subscribers", "give both `key_file` and the public keys of the `subscribers`")
        try:
            is_local = protocol.is_local(address)
        except ValueError:
            raise SettingError("address", f"{address} should name an IP address of this machine") from None
        if not is_local and not key_file:
            hint = "set `key_file` and `subscribers`, or use 127.0.0.1"
            raise SettingError("address", f"other machines can reach {address}; {hint}")
        if len(address.removeprefix(protocol.IPC).encode()) > zmq.IPC_PATH_MAX_LEN:
            raise SettingError(
                "address", f"{address} is over {zmq.IPC_PATH_MAX_LEN} bytes; use a shorter path"
            )
        if key_file:
            with error_key("key_file"):
                read_secret_key(key_file)

    def start(self) -> None:
        self._resources, self._stream_header = ExitStack(), protocol.stream_header(self.input)
        context = self._resources.enter_context(zmq.Context())
        if self.params.key_file:
            self._resources.callback(admit_only(context, self.params.subscribers).stop)
        self._socket = self._resources.enter_context(context.socket(zmq.XPUB))
        self._has_subscribers = False
        self.configure(self._socket)
        _check_is_free(self.params.address)
        try:
            self._socket.bind(self.params.address)
        except zmq.ZMQError as error:
            cause = zmq.strerror(error.errno or 0)
            raise InputError(f"cannot listen at {self.params.address}: {cause}") from error
        self.outputs.show(address=self._socket.getsockopt_string(zmq.LAST_ENDPOINT))

    def configure(self, publisher: zmq.Socket[bytes]) -> None:
        # The limit counts messages, and must hold all the parts of two results.
        fitting = min(_MOST_MESSAGES, _BYTES_PER_SUBSCRIBER // max(1, self.input.nbytes))
        publisher.sndhwm = max(2 * self.input.parts, fitting)
        publisher.linger, publisher.maxmsgsize = _LINGER_MS, _LONGEST_SUBSCRIPTION
        publisher.ipv6 = "[" in self.params.address
        if self.params.key_file:
            publisher.curve_secretkey, publisher.curve_server = read_secret_key(self.params.key_file), True

    def process(self, message: Message, outputs: Outputs) -> None:
        if self.has_subscribers():
            header = self._stream_header | protocol.message_header(message.header)
            # ZeroMQ copies the pixels, which it must: their shared memory is reused once this returns.
            self._socket.send_multipart([json.dumps(header).encode(), message.data.data])

    def has_subscribers(self, wait_ms: int = 0) -> bool:
        """An XPUB socket is told of the first subscriber to come and of the last to go."""
        while self._socket.poll(wait_ms):
            if (change := self._socket.recv()) in (b"\x00", b"\x01"):
                self._has_subscribers = change == b"\x01"
            wait_ms = 0
        return self._has_subscribers

    def finish(self) -> None:
        self._socket.send_multipart([json.dumps(protocol.END_HEADER).encode(), b""])

    def close(self) -> None:
        if self._resources:
            self._resources.close()


def _check_is_free(endpoint: str) -> None:
    """ZeroMQ deletes whatever lies at an `ipc` path, be it a user's file or another program's socket."""
    if (
        not endpoint.startswith(protocol.IPC)
        or not (path := Path(endpoint.removeprefix(protocol.IPC))).exists()
    ):
        return
    if not path.is_socket():
        raise InputError(f"{path}: exists, and is not a socket; choose another `address`")
    with socket.socket(socket.AF_UNIX) as probe, suppress(ConnectionRefusedError):
        probe.connect(str(path))
        raise InputError(f"{path}: another program listens there; choose another `address`")
