"""The shared memory and the sockets of one graph. The supervisor holds them, so they outlive any worker."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from subframes.pipeline.graph.diff import GraphDiff
from subframes.pipeline.graph.model import Graph, Link
from subframes.pipeline.node import Resume
from subframes.pipeline.routing import link_state
from subframes.pipeline.routing.link_state import (
    CLAIM_START,
    CLAIM_STOP,
    DONE,
    GIVEN_UP,
    LinkRules,
    LinkState,
)
from subframes.pipeline.transport.endpoint import Endpoint
from subframes.pipeline.transport.shared_memory import Descriptor, reserve_slots
from subframes.pipeline.worker.config import LinkEnd, Port, WorkerWiring


@dataclass(eq=False)
class OutputMemory:
    slots: Descriptor
    headers: Descriptor
    slot_count: int = 0


@dataclass(eq=False)
class LinkMemory:
    """The supervisor only reads a link's state, except to end the link or to give up on its consumer."""

    link: Link
    output: OutputMemory
    state: LinkState = field(default_factory=lambda: LinkState(Descriptor.of_memory("link")))
    most_held: int = 0
    """The largest capacity that it has had, since a reload that shrinks a queue does not empty it."""
    _drops_counted: int = 0

    @property
    def id(self) -> int:
        return self.state.descriptor.id

    @property
    def is_closed(self) -> bool:
        return bool(self.state.words[link_state.CLOSED])

    @property
    def is_empty(self) -> bool:
        return self.state.words[link_state.HEAD] <= self.state.words[DONE]

    def close(self) -> None:
        self.state.words[link_state.CLOSED] = 1

    def pause(self, is_paused: bool) -> None:
        self.state.words[link_state.PAUSED] = is_paused

    def messages(self) -> int:
        """Counts those that wait or are in hand."""
        return len(self.state.messages_from(self.state.words[DONE]))

    def new_drops(self) -> int:
        before, self._drops_counted = self._drops_counted, self.state.words[link_state.DROPPED]
        return self._drops_counted - before

    def position_in_hand(self, replica: int, replicas: int) -> int | None:
        """Where the oldest job of that replica starts, if it has one."""
        words = self.state.words
        if words[CLAIM_STOP + replica] <= words[DONE]:
            return None
        return words[CLAIM_START + replica] if replicas > 1 else words[DONE]

    def give_up(self, replica: int, position: int) -> int | None:
        """Has the job at that position dropped. Returns its sequence number."""
        self.state.words[GIVEN_UP + replica] = position + 1
        return next((x.sequence for x in self.state.read_queue().entries if x.stop > position), None)

    def forget_claims(self) -> None:
        """Lets new processes start on what the consumer's old ones, which are all gone, had in hand."""
        for word in range(CLAIM_STOP, link_state.CLOSED):
            self.state.words[word] = 0

    def discard(self) -> int:
        """Empties a queue that nobody will read. Returns the number of measurements that were in it."""
        if self.is_empty or not self.state.try_lock():
            return 0
        try:
            queue, done = self.state.read_queue(), self.state.words[DONE]
            self.state.words[DONE] = queue.head
        finally:
            self.state.unlock()
        return sum(x.slot >= 0 and x.position >= done and x.part == 0 for x in queue.entries)


class Wiring:
    """After a reload it shares with the wiring before it all that is kept. Making it disturbs nothing."""

    def __init__(self, graph: Graph, before: Wiring | None = None) -> None:
        self.graph, self.diff = graph, GraphDiff(before.graph, graph) if before else None
        kept_outputs = (
            {key: before.outputs[key] for key in self.diff.kept_outputs} if before and self.diff else {}
        )
        kept_links = {key: before.links[key] for key in self.diff.kept_links} if before and self.diff else {}
        self.outputs: dict[tuple[str, str], OutputMemory] = {
            (name, port): kept_outputs.get((name, port))
            or OutputMemory(Descriptor.of_memory(name), Descriptor.of_memory("headers"))
            for name, plan in graph.nodes.items()
            for port in plan.context.outputs
        }
        self.links: dict[tuple[str, str], LinkMemory] = {
            (x.consumer, x.input): kept_links.get((x.consumer, x.input))
            or LinkMemory(x, self.outputs[x.producer, x.port])
            for x in graph.links
        }
        self.leaving = [x for key, x in before.links.items() if key not in kept_links] if before else []
        """The links of the graph before that are still being drained."""
        self._endpoints: dict[str, Endpoint] = {
            replica_id: (before and before._endpoints.get(replica_id)) or Endpoint.create()
            for plan in graph.nodes.values()
            for replica_id in plan.replica_ids
        }
        for key in self.outputs:
            self._reserve(*key)

    def inputs_of(self, name: str) -> list[LinkMemory]:
        return [self.links[name, input_name] for input_name in self.graph.nodes[name].context.inputs]

    def for_worker(self, name: str, replica_id: str, resume: Resume | None) -> list[Descriptor]:
        """Returns the descriptors of a `WIRING` event."""
        graph, plan, named = self.graph, self.graph.nodes[name], {}

        def refer(descriptor: Descriptor) -> int:
            named[descriptor.id] = descriptor
            return descriptor.id

        def end(link: Link, peers: list[str]) -> LinkEnd:
            link_id = refer(self.links[link.consumer, link.input].state.descriptor)
            rules = LinkRules(
                link_id, link.consumer, link.policy, graph.capacity(link), graph.applies_backpressure(link)
            )
            return LinkEnd(rules, [refer(self._endpoints[peer].address) for peer in peers])

        def port(memory: OutputMemory, ends: list[LinkEnd]) -> Port:
            return Port(refer(memory.slots), refer(memory.headers), memory.slot_count, ends)

        inputs, outputs = {}, {}
        for link in (link for link in graph.links if link.consumer == name):
            producers = graph.nodes[link.producer].replica_ids if graph.applies_backpressure(link) else []
            others = [refer(self._endpoints[x].address) for x in plan.replica_ids if x != replica_id]
            own_end = replace(end(link, producers), other_replicas=others)
            inputs[link.input] = port(self.outputs[link.producer, link.port], [own_end])
        for port_name in plan.context.outputs:
            memory = self.outputs[name, port_name]
            ends = [end(x, graph.nodes[x.consumer].replica_ids) for x in graph.links_from(name, port_name)]
            for old in (old for old in self.leaving if old.output is memory):
                rules = LinkRules(refer(old.state.descriptor), old.link.consumer, old.link.policy, 0, False)
                ends.append(LinkEnd(rules, [], is_open=False))
            outputs[port_name] = port(memory, ends)
        wiring = WorkerWiring(refer(self._endpoints[replica_id].listener), inputs, outputs, resume, [])
        return [Descriptor.of_memory("wiring", replace(wiring, ids=list(named)).encode()), *named.values()]

    def _reserve(self, name: str, port: str) -> None:
        memory, graph = self.outputs[name, port], self.graph
        count = graph.slots(name, port) + sum(old.most_held for old in self.leaving if old.output is memory)
        for link in graph.links_from(name, port):
            kept = self.links[link.consumer, link.input]
            kept.most_held = max(kept.most_held, graph.capacity(link))
            count += kept.most_held - graph.capacity(link)
        reserve_slots(memory.slots.number, graph.nodes[name].context.outputs[port], count)
        memory.slot_count = max(memory.slot_count, count)
