"""A worker's links and its control channel, and the one place where it waits for either."""

from __future__ import annotations

import select
import time
from collections.abc import Callable
from typing import NamedTuple

from subframes.errors import RunError
from subframes.pipeline.monitoring.vitals import ACTIVITY, BEATS, Activity, Vitals
from subframes.pipeline.routing.consumer import InboundQueue
from subframes.pipeline.routing.link_state import LinkState
from subframes.pipeline.routing.packets import CREDIT, PACKET
from subframes.pipeline.routing.producer import OutboundQueue, Output
from subframes.pipeline.transport import control
from subframes.pipeline.transport.control import Bell, ControlChannel
from subframes.pipeline.transport.mailbox import Mailbox
from subframes.pipeline.transport.shared_memory import Descriptor, HeaderCopies, Slots
from subframes.pipeline.worker.config import WorkerConfig, WorkerWiring

BEAT_SECONDS = 0.25
"""No wait is longer, so a lost packet only delays, and a process that shows no life is not just idle."""


class Aborted(BaseException):
    """Another node has failed. Unwinds this one past any `except Exception`, without its `finish`."""


class InputPort(NamedTuple):
    name: str
    queue: InboundQueue
    slots: Slots


class OutputPort(NamedTuple):
    id: int
    output: Output
    slots: Slots


class WorkerLinks:
    def __init__(
        self, config: WorkerConfig, channel: ControlChannel, vitals: Vitals, supervisor: Bell
    ) -> None:
        self.channel, self.vitals, self.supervisor = channel, vitals, supervisor
        self._config, self._words = config, vitals.words
        self.inputs: dict[int, InputPort] = {}
        """By the id of their link."""
        self.outputs: dict[str, OutputPort] = {}
        self.is_wired = self.is_stopping = self.is_triggered = False
        self.links_to_drain: set[int] | None = None
        """This is set once a reload replaces the worker."""
        self.refusal: list[str] | None = None
        self.thread_failure: str | None = None
        self.waited_ns = 0
        """The time spent waiting for other nodes, which is not this node's own work."""
        self.while_waiting: Callable[[], None] = lambda: None
        self._asked: set[str] = set()
        self._descriptors: dict[int, Descriptor] = {}
        self._mailbox: Mailbox | None = None
        self.bell = Bell()
        self._poller = select.poll()
        for descriptor in (channel, self.bell):
            self._poller.register(descriptor, select.POLLIN)

    @property
    def is_interrupted(self) -> bool:
        return self.is_stopping or self.links_to_drain is not None

    def ask(self, input_name: str) -> None:
        """Any thread may call it."""
        self._asked.add(input_name)
        self.bell.ring()

    def wait(self, seconds: float = 0, activity: int = Activity.WAITING_FOR_OTHERS, also: int = -1) -> None:
        """Takes in what has come. If nothing has, waits up to `seconds` for that, or for data on `also`."""
        words = self._words
        words[BEATS] += 1
        # A source gets only credits, which matter only while it waits.
        if (seconds <= 0 and not self.inputs) or self._take_packets() or seconds <= 0:
            ready = self._poller.poll(0)
        else:
            if also >= 0:
                self._poller.register(also, select.POLLIN)
            words[ACTIVITY] = activity
            ready = self._poller.poll(1e3 * min(seconds, BEAT_SECONDS))
            words[ACTIVITY], words[BEATS] = 0, words[BEATS] + 1
            self._take_packets(most=1)  # The first is worked on at once, and the rest can wait.
            if also >= 0:
                self._poller.unregister(also)
        for descriptor, _ in ready:
            if descriptor == self.bell.fileno():
                self.bell.clear()
            elif descriptor == self.channel.fileno():
                self._take_events()
        if self.thread_failure:
            raise RunError(self.thread_failure)
        while self._asked and self.is_wired:
            name = self._asked.pop()
            next(port for port in self.inputs.values() if port.name == name).queue.ask()

    def wait_until(self, condition: Callable[[], bool]) -> None:
        """Waits for other nodes: for room in their queues, or for the turn of this replica."""
        began = time.monotonic_ns()
        while True:
            self.while_waiting()
            if condition():
                break
            self.wait(BEAT_SECONDS)
        self.waited_ns += time.monotonic_ns() - began

    def close(self) -> None:
        if self._mailbox:
            self._mailbox.close()

    def _take_packets(self, most: int = 1000) -> int:
        taken = 0
        while taken < most and self._mailbox and (packet := self._mailbox.receive()) is not None:
            taken += 1
            link_id, _, _, _, slot, _ = PACKET.unpack_from(packet)
            if slot != CREDIT and (port := self.inputs.get(link_id)):
                port.queue.receive(packet)
        return taken

    def _take_events(self) -> None:
        try:
            while event := self.channel.receive():
                verb, arguments, descriptors = event
                if verb == control.ABORT:
                    raise Aborted
                if verb == control.WIRING:
                    self._rewire(WorkerWiring.decode(descriptors[0].read()), descriptors[1:])
                elif verb == control.STOPPING:
                    self.is_stopping = True
                elif verb == control.RETIRE:
                    self.links_to_drain = set(arguments[0])
                elif verb == control.TRIGGER:
                    self.is_triggered = True
                elif verb == control.REFUSED:
                    self.refusal = arguments
        except EOFError:
            raise Aborted from None

    def _rewire(self, wiring: WorkerWiring, descriptors: list[Descriptor]) -> None:
        config, context = self._config, self._config.context
        given = zip(wiring.ids, descriptors, strict=True)
        self._descriptors = known = {key: self._descriptors.get(key, new) for key, new in given}
        if not self._mailbox:
            self._mailbox, context.resume = Mailbox(known[wiring.inbox]), wiring.resume
            self._poller.register(self._mailbox.fileno(), select.POLLIN)
        ends = [end for port in (*wiring.inputs.values(), *wiring.outputs.values()) for end in port.links]
        peers = self._mailbox.connect(
            {key: known[key] for end in ends for key in (*end.peers, *end.other_replicas)}
        )
        for name, port in wiring.inputs.items():
            (end,) = port.links
            if end.rules.id not in self.inputs:
                state, headers = LinkState(known[end.rules.id]), HeaderCopies(known[port.headers])
                queue = InboundQueue(state, headers, config.replica, context.replicas)
                slots = Slots(known[port.slots].number, context.inputs[name], writable=False)
                self.inputs[end.rules.id] = InputPort(name, queue, slots)
            producers, others = (
                [peers[key].send for key in keys] for keys in (end.peers, end.other_replicas)
            )
            self.inputs[end.rules.id].queue.connect(end.rules, producers, others)
        for name, port in wiring.outputs.items():
            if name not in self.outputs or self.outputs[name].id != port.slots:
                spec = context.outputs[name]
                output = Output(HeaderCopies(known[port.headers]), spec.parts)
                slots = Slots(known[port.slots].number, spec, writable=True)
                self.outputs[name] = OutputPort(port.slots, output, slots)
            queues = [
                OutboundQueue(
                    x.rules, LinkState(known[x.rules.id]), [peers[k].send for k in x.peers], x.is_open
                )
                for x in port.links
            ]
            self.outputs[name].output.connect(queues, port.slot_count)
        self.is_wired = True
        self.channel.send(control.REWIRED)
