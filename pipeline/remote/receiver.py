"""Receives a stream from another host, and is its source on this one.

It starts without an output. When a stream is offered, the supervisor plans the nodes behind it, and replaces
this one with a receiver that knows the stream.
"""

from __future__ import annotations

import time
from base64 import b64encode
from collections.abc import Iterator

import numpy as np

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.node import Source
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.listener import Listener, PendingRequest
from subframes.pipeline.remote.stream_info import StreamInfo, decode_offer
from subframes.pipeline.streams import Gap, Header, Spec
from subframes.pipeline.transport import protocol

# Then it is planned again, as the cause may have gone.
_REFUSAL_SECONDS = 10.0
_PIECE_BYTES = 2**15


class Receiver(Source):
    Params = wire.LinkParams
    params: wire.LinkParams
    _listener: Listener | None = None

    @property
    def live(self) -> bool:
        return self.context.planned["live"]

    def describe(self) -> Spec | None:  # type: ignore[override]
        context = self.context
        offer: StreamInfo | None = context.config["offer"]
        # The runs of one result belong together, so those wait here, and the sending host drops instead.
        live = not offer or (offer.behind_live_source and offer.spec.parts == 1)
        context.planned.update(live=live, digest=offer and offer.digest)
        if offer:
            context.run, context.behind_live_source = offer.run, offer.behind_live_source and not live
        return offer.spec if offer else None

    def start(self) -> None:
        self._channel, resume = self.outputs.channel, self.context.resume
        self._next = (resume.sequence, resume.part) if resume else (0, 0)
        self._is_from_a_file = not (self.live or self.context.behind_live_source)
        self._is_being_replaced = self._has_ended = False
        self._refusal: tuple[str, str, float] | None = None
        self._listener = Listener(self.params, self.output.nbytes if self.context.outputs else None)

    def read(self) -> Iterator[np.ndarray]:
        """It yields nothing, since each message keeps the header that it came with."""
        listener = self._listener
        assert listener
        while not self._has_ended:
            self.wait(0)
            self._check_health(listener)
            if call := listener.next_call():
                try:
                    listener.reply(call, self._answer(call, listener))
                except InputError as error:
                    listener.refuse(call, str(error))
        yield from ()

    def close(self) -> None:
        if self._listener:
            if self._is_from_a_file and not self._has_ended:
                self._listener.close_gracefully(answer="refused", reason="its run has failed or was stopped")
            self._listener.close()

    def _check_health(self, listener: Listener) -> None:
        now = time.monotonic()
        if refusal := self._channel.refusal:
            self._refusal = refusal[0], refusal[1], now + _REFUSAL_SECONDS
            self._channel.refusal, self._is_being_replaced = None, False
        if now > listener.last_heard + 2 * wire.SILENCE_SECONDS:
            self.outputs.report(f"hears nothing from `{self.params.peer}`")
        else:
            self.outputs.report(self._refusal and f"cannot take the stream: {self._refusal[1]}")
        self.outputs.show(refused=listener.refusals)

    def _answer(self, call: PendingRequest, listener: Listener) -> str:
        request = call.request
        if isinstance(request, wire.Hello):
            return self._answer_hello(request)
        if self._is_being_replaced:
            return "later"
        if isinstance(request, wire.Describe):
            return self._pass_offer_on(call.payload)
        if not self.context.outputs:
            raise InputError("the stream has not been offered yet")
        if isinstance(request, wire.Data):
            self._publish(request, call, listener)
        elif isinstance(request, wire.Skip):
            self._catch_up(request.first)
            self._skip(max(request.first, self._next[0]), request.first + request.length, request.place)
        else:
            self._end(request, listener)
        return "done"

    def _answer_hello(self, hello: wire.Hello) -> str:
        if hello.version != wire.VERSION:
            raise InputError("the hosts speak different versions; install the same subframes on both")
        if hello.stream != self.params.stream:
            raise InputError(f"this port is for `{self.params.stream}`; use the same config on both hosts")
        is_known = hello.digest == self.context.planned["digest"]
        if hello.is_from_a_file and hello.delivered > (self._next[0] if is_known else 0):
            raise InputError("it has started again, and lacks the start of the stream; run both again")
        if self._is_being_replaced:
            return "later"
        if is_known:
            if self._next == (0, 0):  # What this host took before it started again is no gap.
                self._next = hello.delivered, 0
            self._refusal = None
            return "done"
        if self._is_from_a_file:
            self._has_ended = True  # Its new run is not to blame, and may wait for this host's.
            raise RunError(f"`{self.params.peer}` has started again before the end of its stream")
        if self._refusal and self._refusal[0] == hello.digest and time.monotonic() < self._refusal[2]:
            raise InputError(self._refusal[1])
        return "describe"

    def _pass_offer_on(self, encoded: bytearray) -> str:
        if self._is_from_a_file:
            raise InputError("a stream from a file cannot change")
        if decode_offer(encoded).digest == self.context.planned["digest"]:
            return "done"
        for at in range(0, len(encoded), _PIECE_BYTES):
            self._channel.send(protocol.OFFER_PIECE, b64encode(encoded[at : at + _PIECE_BYTES]).decode())
        self._ask_to_be_replaced()
        return "later"

    def _ask_to_be_replaced(self) -> None:
        self._channel.send(protocol.OFFERED)
        self._is_being_replaced = True

    def _publish(self, data: wire.Data, call: PendingRequest, listener: Listener) -> None:
        spec = self.output
        if data.part >= spec.parts:
            raise InputError(f"a message is part {data.part + 1} of {spec.parts}")
        if (data.sequence, data.part) < self._next:  # It came before, but the answer was lost.
            return
        captured_ns = max(0, time.monotonic_ns() - data.age_ns)
        self._catch_up(data.sequence)
        while not self.outputs.has_room():
            listener.reply(call, "progress")
            self._channel.await_event(wire.SILENCE_SECONDS / 6)
            self.wait(0)
        listener.last_heard = time.monotonic()
        times = data.host_ns, captured_ns, data.sensor_seconds
        self.outputs.header = Header(data.sequence, data.part, *times, data.notes)
        self.outputs.send(np.frombuffer(call.payload, spec.dtype).reshape(spec.shape))
        self._next = divmod(data.sequence * spec.parts + data.part + 1, spec.parts)

    def _end(self, end: wire.End, listener: Listener) -> None:
        listener.close_gracefully(answer="done")
        if end.how == "failed":
            raise RunError(f"the run on `{self.params.peer}` has failed")
        self._catch_up(end.sequence)
        if (
            end.how == "stopped" and not self._is_from_a_file
        ):  # The nodes behind finish, to await the next run.
            self._ask_to_be_replaced()
            return
        if end.how == "stopped" and self.output.length:
            log.warning("stopped before the end of the input, so the output is shorter", by=self.params.peer)
        self._has_ended = True

    def _catch_up(self, sequence: int) -> None:
        """Of a live stream, what never came was lost on the link. One from a file loses nothing."""
        if not self._is_from_a_file:
            self._skip(self._next[0], sequence, self.context.name)

    def _skip(self, first: int, end: int, place: str) -> None:
        if end > first:
            self.outputs.skip(Gap(first, end - first, place))
            self._next = end, 0
