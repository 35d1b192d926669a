"""Receives a stream from another host, and is its source on this one.

It starts without an output. When a stream is offered, the supervisor plans the nodes behind it, and replaces
this one with a receiver that knows the stream.
"""

from __future__ import annotations

import time
from collections.abc import Iterator

import numpy as np

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.node import Source
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.link_node import LinkNode
from subframes.pipeline.remote.listener import Call, Listener
from subframes.pipeline.remote.stream_info import StreamInfo, decode_offer
from subframes.pipeline.streams import Gap, Header, Spec
from subframes.pipeline.transport import control
from subframes.pipeline.transport.shared_memory import Descriptor

# Then it is planned again, as the cause may have gone.
_REFUSAL_SECONDS = 10.0


class Receiver(Source, LinkNode):
    Params = wire.LinkParams
    params: wire.LinkParams
    _listener: Listener | None = None

    @property
    def live(self) -> bool:
        return self.context.planned["live"]

    @property
    def may_be_idle(self) -> bool:
        return True  # The sending host knows whether its camera should be.

    def describe(self) -> Spec | None:  # type: ignore[override]
        context = self.context
        offer: StreamInfo | None = context.config["offer"]
        # The parts of one result belong together, so those wait here, and the sending host drops instead.
        live = not offer or (offer.behind_live_source and offer.spec.parts == 1)
        context.planned.update(live=live, digest=offer and offer.digest)
        if offer:
            context.run, context.behind_live_source = offer.run, offer.behind_live_source and not live
        return offer.spec if offer else None

    def start(self) -> None:
        resume = self.context.resume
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
        if refusal := self.links.refusal:
            self._refusal = refusal[0], refusal[1], now + _REFUSAL_SECONDS
            self.links.refusal, self._is_being_replaced = None, False
        if listener.is_silent:
            self.outputs.report(f"hears nothing from `{self.params.peer}`")
        else:
            self.outputs.report(self._refusal and f"cannot take the stream: {self._refusal[1]}")
        self.outputs.show(refused=listener.refusals)

    def _answer(self, call: Call, listener: Listener) -> str:
        request = call.request
        if isinstance(request, wire.Hello):
            return self._answer_hello(request)
        if self._is_being_replaced:
            return "later"
        if isinstance(request, wire.Describe):
            return self._pass_offer_on(bytes(call.payload))
        if not self.context.outputs:
            raise InputError("the stream has not been offered yet")
        if isinstance(request, wire.Data):
            self._publish(request, call, listener)
        elif isinstance(request, wire.Skip):
            self._catch_up(request.first)
            self._skip(max(request.first, self._next[0]), request.first + request.length, request.dropped_at)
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

    def _pass_offer_on(self, encoded: bytes) -> str:
        if self._is_from_a_file:
            raise InputError("a stream from a file cannot change")
        if decode_offer(encoded).digest == self.context.planned["digest"]:
            return "done"
        self._ask_to_be_replaced(Descriptor.of_memory("offer", encoded))
        return "later"

    def _ask_to_be_replaced(self, *offer: Descriptor) -> None:
        self.links.channel.send(control.OFFERED, descriptors=offer)
        self._is_being_replaced = True

    def _publish(self, data: wire.Data, call: Call, listener: Listener) -> None:
        spec = self.output
        if data.part >= spec.parts:
            raise InputError(f"a message is part {data.part + 1} of {spec.parts}")
        if (data.sequence, data.part) < self._next:  # It came before, but the answer was lost.
            return
        captured_ns = max(0, time.monotonic_ns() - data.age_ns)
        self._catch_up(data.sequence)
        while not self.outputs.has_room():
            listener.send_beacon()
            self.links.wait(wire.SILENCE_SECONDS)
            self.wait(0)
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
