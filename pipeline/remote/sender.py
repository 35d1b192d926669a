"""Sends a stream to another host. A message keeps its slot here until that host has it."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Sequence

from subframes.errors import RunError, error_key
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.connection import Connection
from subframes.pipeline.remote.link_node import LinkNode
from subframes.pipeline.remote.stream_info import bytes_of, check_can_travel, digest_of, encode_offer
from subframes.pipeline.streams import Gap, Message

_PAUSE_SECONDS, _RETRY_SECONDS = 0.05, 0.5
# What is in flight covers this round trip at the stream's rate, as far as these bytes allow.
_ROUND_TRIP_SECONDS, _IN_FLIGHT_BYTES = 0.5, 64 * 2**20


class Sender(LinkNode):
    """`look_ahead` puts each message on the wire as soon as it is there, and `process` awaits its receipt."""

    class Params(wire.LinkParams):
        buffer_while_disconnected: bool
        """Whether even a live stream waits for the link, rather than be dropped."""

    params: Params
    drops_when_behind = True
    _connection: Connection | None = None

    @property
    def in_flight(self) -> int:
        wanted = round(_ROUND_TRIP_SECONDS * (self.input.rate or 30)) * self.input.parts
        return max(2, min(max(4, wanted), _IN_FLIGHT_BYTES // self.input.nbytes, wire.MOST_IN_FLIGHT))

    def describe(self) -> None:
        with error_key("input"):
            check_can_travel(self.input)

    def start(self) -> None:
        context = self.context
        self._offer = encode_offer(context.run, context.behind_live_source, self.input)
        self._digest = digest_of(self._offer)
        self._may_drop = (
            context.behind_live_source and self.input.parts == 1 and not self.params.buffer_while_disconnected
        )
        self._seen = self._delivered = context.resume.sequence if context.resume else 0
        self._is_connected = self._has_finished = self._has_given_up = False
        self._retry_at = self._last_reply_at = 0.0
        self._unconfirmed: deque[Message | Gap | wire.End] = deque()
        self._connection = Connection(self.params, self._wait)

    def look_ahead(self, message: Message) -> None:
        self._queue(message)

    def look_ahead_at_gap(self, gap: Gap) -> None:
        self._queue(gap)

    def process(self, message: Message, outputs: Outputs) -> None:
        header = message.header
        self._seen, is_last_part = header.sequence + 1, header.part == self.input.parts - 1
        if self._confirm_oldest():
            self._delivered = header.sequence + is_last_part
        elif is_last_part:
            outputs.drop()

    def skip(self, gap: Gap) -> None:
        self._seen = gap.first + gap.length
        if self._confirm_oldest():
            self._delivered = self._seen

    def tick(self) -> None:
        """Keeps an idle link open, and finds out if it is cut."""
        is_due = time.monotonic() >= max(self._retry_at, self._last_reply_at + _RETRY_SECONDS)
        if is_due and not (self._unconfirmed or self._has_given_up):
            self._handshake()

    def finish(self) -> None:
        self._has_finished, self._retry_at = True, 0
        if self.links.is_stopping or not self.links.is_interrupted:  # After a reload, the stream goes on.
            self._queue(wire.End(how="stopped" if self.links.is_stopping else "whole", sequence=self._seen))
            self._confirm_oldest()

    def close(self) -> None:
        if not self._connection:
            return
        if self._is_connected and not self._has_finished and not self.context.behind_live_source:
            self._has_finished = True
            self._connection.request(wire.End(how="failed", sequence=self._seen))
        self._connection.close()

    def _wait(self, seconds: float, descriptor: int = -1) -> None:
        self.links.wait(seconds, also=descriptor)
        if not self._has_finished:
            self.claim_ahead()

    def _queue(self, item: Message | Gap | wire.End) -> None:
        self._unconfirmed.append(item)
        if self._is_connected:
            self._transmit(item)

    def _transmit(self, item: Message | Gap | wire.End) -> None:
        assert self._connection
        if isinstance(item, Message):
            fields = item.header._asdict()
            age = max(0, time.monotonic_ns() - fields.pop("monotonic_ns"))
            self._connection.send(wire.Data(age_ns=age, **fields), [bytes_of(item.data)])
        else:
            self._connection.send(wire.Skip(**item._asdict()) if isinstance(item, Gap) else item)

    def _confirm_oldest(self) -> bool:
        """Returns whether the other host has it."""
        assert self._connection
        is_delivered = False
        while not (is_delivered or self._has_given_up):
            if self._is_connected:
                is_last_try = self.links.is_stopping
                is_delivered = self._take(self._connection.next_reply(), is_last_try) == "done"
            elif time.monotonic() >= self._retry_at:
                self._handshake()
            elif self._may_drop:
                break
            else:
                self._wait(_PAUSE_SECONDS)
        self._unconfirmed.popleft()
        return is_delivered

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
            size = wire.OFFER_FRAME_BYTES
            self._ask(
                wire.Describe(), [x[at : at + size] for x in self._offer for at in range(0, len(x), size)]
            )
            self._is_connected = False
        elif answer == "done":
            self.outputs.report(None)
            for item in self._unconfirmed:  # The receiver passes over any that it has already.
                self._transmit(item)
        else:
            time.sleep(_PAUSE_SECONDS)

    def _ask(self, request: wire.Request, payload: Sequence[memoryview] = ()) -> str | None:
        assert self._connection
        self._is_connected, is_last_try = False, self.links.is_stopping
        return self._take(self._connection.request(request, payload), is_last_try)

    def _take(self, reply: wire.Reply | None, is_last_try: bool) -> str | None:
        """After a stop, what must not be dropped gets one whole try more."""
        params, self._last_reply_at = self.params, time.monotonic()
        is_last_try |= self.links.is_stopping and self._may_drop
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
