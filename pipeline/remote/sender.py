"""Sends a stream to another host. A message keeps its slot here until that host has it."""

from __future__ import annotations

import time
from collections.abc import Sequence

from subframes.errors import RunError, error_key
from subframes.pipeline.node import Node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.connection import Connection
from subframes.pipeline.remote.stream_info import bytes_of, check_can_travel, digest_of, encode_offer
from subframes.pipeline.streams import Gap, Message

_PAUSE_SECONDS, _RETRY_SECONDS = 0.05, 0.5


class Sender(Node):
    class Params(wire.LinkParams):
        buffer_while_disconnected: bool
        """Whether even a live stream waits for the link, rather than be dropped."""

    params: Params
    drops_when_behind = True
    _connection: Connection | None = None

    def describe(self) -> None:
        with error_key("input"):
            check_can_travel(self.input)

    def start(self) -> None:
        context, self._channel = self.context, self.outputs.channel
        self._offer = encode_offer(context.run, context.behind_live_source, self.input)
        self._digest = digest_of(self._offer)
        self._may_drop = (
            context.behind_live_source and self.input.parts == 1 and not self.params.buffer_while_disconnected
        )
        self._seen = self._delivered = context.resume.sequence if context.resume else 0
        self._is_connected = self._has_finished = self._has_given_up = False
        self._retry_at = 0.0
        self._connection = Connection(self.params, self._channel.heartbeat)
        self._channel.on_idle = self._keep_in_touch

    def process(self, message: Message, outputs: Outputs) -> None:
        fields = message.header._asdict()
        age = max(0, time.monotonic_ns() - fields.pop("monotonic_ns"))
        request = wire.Data(size=message.data.nbytes, age_ns=age, **fields)
        self._seen = request.sequence + 1
        is_last_part = request.part == self.input.parts - 1
        if self._deliver(request, [bytes_of(message.data)]):
            self._delivered = request.sequence + is_last_part
        elif is_last_part:
            outputs.drop()

    def skip(self, gap: Gap) -> None:
        self._seen = gap.first + gap.length
        if self._deliver(wire.Skip(**gap._asdict())):
            self._delivered = self._seen

    def finish(self) -> None:
        self._has_finished, self._retry_at = True, 0
        if (
            self._channel.is_stopping or not self._channel.is_interrupted
        ):  # After a reload, the stream goes on.
            self._deliver(
                wire.End(how="stopped" if self._channel.is_stopping else "whole", sequence=self._seen)
            )

    def close(self) -> None:
        if not self._connection:
            return
        if self._is_connected and not self._has_finished and not self.context.behind_live_source:
            self._connection.request(wire.End(how="failed", sequence=self._seen))
        self._connection.close()

    def _keep_in_touch(self) -> None:
        if time.monotonic() >= self._retry_at and not self._has_given_up:
            self._handshake()

    def _deliver(self, request: wire.Request, payload: Sequence[memoryview] = ()) -> bool:
        while not self._has_given_up:
            if time.monotonic() < self._retry_at:
                if self._may_drop:
                    break
                self._pause()
            elif not self._is_connected:
                self._handshake()
            elif self._ask(request, payload) == "done":
                return True
        return False

    def _handshake(self) -> None:
        hello = wire.Hello(
            version=wire.VERSION,
            stream=self.params.stream,
            digest=self._digest,
            delivered=self._delivered,
            is_from_a_file=not self.context.behind_live_source,
        )
        answer = self._ask(hello)
        if answer == "describe":
            self._ask(wire.Describe(size=sum(map(len, self._offer))), self._offer)
        elif answer == "done":
            self.outputs.report(None)
        else:
            self._pause()

    def _ask(self, request: wire.Request, payload: Sequence[memoryview] = ()) -> str | None:
        assert self._connection
        # After a stop, what must not be dropped gets one whole try more.
        is_last_try = self._channel.is_stopping
        reply, params = self._connection.request(request, payload), self.params
        is_last_try |= self._channel.is_stopping and self._may_drop
        if reply is None or reply.answer == "refused" or (reply.answer == "later" and self._may_drop):
            self._has_given_up = is_last_try
        self._is_connected = reply is not None and reply.answer == "done"
        if reply is None:
            hint = "check that it runs, and that both configs have the same keys"
            self._fail(f"no answer from `{params.peer}` at {params.address} port {params.port}; {hint}")
        elif reply.answer == "refused":
            problem = f"`{params.peer}` refuses the stream: {reply.reason}"
            if not self.context.behind_live_source and not self._has_finished:
                raise RunError(problem)
            self._has_given_up |= self._has_finished
            self._fail(problem)
        return reply.answer if reply else None

    def _fail(self, problem: str) -> None:
        self.outputs.report(problem)
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _pause(self) -> None:
        time.sleep(_PAUSE_SECONDS)
        self._channel.heartbeat()
