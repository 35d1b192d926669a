"""The book-keeping of every link: queues, credits, slots and drops. It does no input or output itself.

All headers pass through here, in the supervisor. Since that is never busy with pixels, a queue can drop
its oldest message however long its consumer is stuck, and every slot has one owner at all times.

A seat names one replica of a node. The first has the node's own name.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Collection

from subframes.pipeline.graph.model import Graph, Link
from subframes.pipeline.routing.queues import ObservedQueue, Output, Parcel, Queue
from subframes.pipeline.routing.state import Desk, Job, Station
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.transport import protocol

MOST_ATTEMPTS = 3


class Router:
    def __init__(self, graph: Graph, send: Callable[..., None], dropped: Counter[str]) -> None:
        """`send(seat, verb, *arguments)` reaches that worker. `dropped` counts drops by node."""
        self._send, self._dropped = send, dropped
        self._queues: dict[tuple[str, str], Queue] = {}
        self._stations: dict[str, Station] = {}
        self._desks: dict[str, Desk] = {}
        self.is_stopping = False
        self.rewire(graph, kept_outputs=())

    def rewire(self, graph: Graph, kept_outputs: Collection[tuple[str, str]]) -> None:
        """Takes on a new graph. Whatever is not kept belongs to nodes that have retired."""
        for key, queue in list(self._queues.items()):
            if not is_carried_over(queue.link, graph, kept_outputs):
                self._discard(self._queues.pop(key))
        self._stations = {
            name: self._stations.get(name) or Station(plan) for name, plan in graph.nodes.items()
        }
        for name, station in self._stations.items():
            station.plan, station.is_retiring, station.queues = graph.nodes[name], False, []
            station.desks = [self._desks.get(seat) or Desk(seat, station) for seat in station.plan.seats]
            station.outputs = {
                port: station.outputs[port] if (name, port) in kept_outputs else Output(name, port)
                for port in station.plan.context.outputs
            }
            for port, output in station.outputs.items():
                output.resize(graph.slots(name, port), station.plan.credits)
        self._desks = {desk.seat: desk for station in self._stations.values() for desk in station.desks}
        for link in graph.links:
            output = self._stations[link.producer].outputs[link.port]
            fresh = (ObservedQueue if link.is_observed else Queue)(link, output)
            queue = self._queues.setdefault((link.consumer, link.input), fresh)
            queue.link, queue.holds_back, queue.is_paused = link, graph.holds_back(link), False
            queue.takers = graph.nodes[link.consumer].replicas
            output.queues = [*(other for other in output.queues if other is not queue), queue]
            self._stations[link.consumer].queues.append(queue)
        for station in self._stations.values():
            for output in station.outputs.values():
                self._grant_credits(output)

    def open(self, seat: str) -> None:
        """The process is ready for work."""
        desk = self._desks[seat]
        desk.is_open, desk.told_to_end = True, False
        for output in desk.station.outputs.values():
            self._grant_credits(output)
        for job in desk.work:
            self._deliver(job)
        self._move_on(desk.station)

    def close(self, seat: str, has_failed: bool) -> Gap | None:
        """The process is dead. Returns what is given up, for having killed it once too often."""
        desk = self._desks[seat]
        was_open, desk.is_open, station = desk.is_open, False, desk.station
        for output in station.outputs.values():
            output.take_credits_back(seat)
        if not station.plan.own_pace:
            desk.repeats = desk.sent.copy()
        if len(station.desks) > 1 and (station.is_retiring or not was_open):
            self._clear(desk)
        desk.attempts += was_open and has_failed and bool(desk.work)
        if desk.attempts < MOST_ATTEMPTS:
            return None
        job = desk.work[0]
        if isinstance(job.item, Gap) or job.queue.link.is_observed:
            self.done(seat)
            return job.item if isinstance(job.item, Gap) else None
        desk.start_afresh()
        return self._drop(job, job.item)

    def retire(self, node: str, is_kept: Callable[[Link], bool]) -> None:
        """Ends the node once it has done its work in hand. What waits in a kept link is left for the next."""
        station = self._stations[node]
        station.is_retiring = True
        for queue in station.queues:
            queue.is_paused = is_kept(queue.link)
            if not queue.is_paused:
                queue.output.queues.remove(queue)
                self._grant_credits(queue.output)
        for desk in station.desks:
            if len(station.desks) > 1 and not desk.is_open:
                self._clear(desk)
        self._end_if_drained(station)

    def publish(self, seat: str, port: str, slot: int, header: Header) -> None:
        desk = self._desks[seat]
        output = desk.station.outputs[port]
        output.spend_credit(seat, slot)
        if desk.repeats.get(port):
            desk.repeats[port] -= 1
            output.release(slot)
        elif not desk.work:
            self._distribute(output, Parcel(slot, header))
        else:
            desk.sent[port] = desk.sent.get(port, 0) + 1
            if desk.work[0] is desk.station.jobs[0]:
                self._distribute(output, Parcel(slot, header))
            else:
                output.early[seat] += 1
                desk.work[0].early.append((output, Parcel(slot, header)))
        self._grant_credits(output)

    def skip(self, node: str, gap: Gap) -> None:
        """Sends a gap through all of a node's outputs."""
        for output in self._stations[node].outputs.values():
            for queue in output.queues:
                queue.push_gap(gap)
                self._hand_over(queue)

    def done(self, seat: str, is_dropped: bool = False) -> tuple[str, Header | Gap]:
        """The replica has dealt with its oldest item. Returns that item's input, and the item."""
        desk = self._desks[seat]
        job = desk.work.popleft()
        item, job.is_done = job.item, True
        desk.start_afresh()
        if isinstance(item, Parcel):
            if is_dropped and not job.queue.link.is_observed:
                self._drop(job, item)
            else:
                self._return_parcel(job.queue, item)
        self._move_on(desk.station)
        return job.queue.link.input, item if isinstance(item, Gap) else item.header

    def ask(self, node: str, input_name: str) -> None:
        queue = self._queues[node, input_name]
        assert isinstance(queue, ObservedQueue)
        queue.is_asked = True
        if not self._desks[node].told_to_end:
            self._hand_over(queue)

    def waiting(self, link: Link) -> int:
        """Messages behind those being worked on."""
        queue = self._queues[link.consumer, link.input]
        return 0 if link.is_observed else min(max(0, queue.parcels - queue.takers), link.size)

    def finished(self, node: str) -> None:
        """The node will publish no more. Its consumers end once they have emptied their queues."""
        self._stations[node].has_finished = True
        for output in self._stations[node].outputs.values():
            for queue in output.queues:
                self._end_if_drained(self._stations[queue.link.consumer])

    def is_waiting(self, seat: str) -> bool:
        """Whether the replica has a reason for silence: no work, or no room for its results."""
        desk = self._desks[seat]
        plan, outputs = desk.station.plan, desk.station.outputs.values()
        has_work = desk.is_open and (plan.is_source or bool(desk.work) or desk.told_to_end)
        return not has_work or not (plan.live or all(output.credits[seat] for output in outputs))

    def _distribute(self, output: Output, parcel: Parcel) -> None:
        for queue in output.queues:
            if queue.push(parcel):
                self._dropped[queue.link.consumer] += 1
            self._hand_over(queue)
        output.release(parcel.slot)

    def _move_on(self, station: Station) -> None:
        """Passes on all that no earlier job holds up, and hands over more."""
        jobs = station.jobs
        while jobs:
            job = jobs[0]
            while job.early:
                output, parcel = job.early.pop(0)
                output.early[job.seat] -= 1
                self._distribute(output, parcel)
                self._grant_credits(output)
            if not job.is_done:
                break
            jobs.popleft()
            if isinstance(job.item, Gap) and job.queue is station.queues[0] and not station.plan.own_pace:
                self.skip(job.queue.link.consumer, job.item)
        for queue in station.queues:
            self._hand_over(queue)
        self._end_if_drained(station)

    def _drop(self, job: Job, parcel: Parcel) -> Gap:
        node = job.queue.link.consumer
        self._return_parcel(job.queue, parcel)
        self._dropped[node] += 1
        job.item = Gap(parcel.header.sequence, 1, node)
        return job.item

    def _clear(self, desk: Desk) -> None:
        """Gives up the work of a replica that is not coming back soon, since the others wait for it."""
        for _ in range(len(desk.work)):
            self.done(desk.seat, is_dropped=True)

    def _return_parcel(self, queue: Queue, parcel: Parcel) -> None:
        queue.forget(parcel)
        self._grant_credits(queue.output)

    def _discard(self, queue: Queue) -> None:
        """It holds anything only if its node was down when it retired."""
        station = self._stations[queue.link.consumer]
        left = [*(job.item for job in station.jobs if job.queue is queue), *queue.waiting]
        for parcel in (item for item in left if isinstance(item, Parcel)):
            queue.output.release(parcel.slot)
            if not queue.link.is_observed:
                self._dropped[queue.link.consumer] += 1
        queue.output.queues = [other for other in queue.output.queues if other is not queue]
        station.jobs = deque(job for job in station.jobs if job.queue is not queue)
        for desk in station.desks:
            desk.work = deque(job for job in desk.work if job.queue is not queue)
            desk.start_afresh()

    def _hand_over(self, queue: Queue) -> None:
        station = self._stations[queue.link.consumer]
        while queue.waiting and (desk := station.free_desk(queue)) and (item := queue.pop()) is not None:
            desk.work.append(job := Job(queue, item, desk.seat))
            station.jobs.append(job)
            self._deliver(job)

    def _deliver(self, job: Job) -> None:
        if isinstance(job.item, Gap):
            self._send(job.seat, protocol.GAP, job.queue.link.input, job.item)
        else:
            self._send(job.seat, protocol.MESSAGE, job.queue.link.input, *job.item)

    def _grant_credits(self, output: Output) -> None:
        for desk in self._stations[output.node].desks:
            if desk.is_open:
                for slot in output.new_credits(desk.seat):
                    self._send(desk.seat, protocol.CREDIT, output.port, slot)

    def _end_if_drained(self, station: Station) -> None:
        if station.jobs or not station.queues:
            return
        if station.is_retiring or all(self._stations[x.link.producer].has_finished for x in station.queues):
            for desk in station.desks:
                if desk.is_open and not desk.told_to_end:
                    desk.told_to_end = True
                    self._send(desk.seat, protocol.END, station.is_retiring or self.is_stopping)


def is_carried_over(link: Link, graph: Graph, kept_outputs: Collection[tuple[str, str]]) -> bool:
    """Whether the new graph has the link too, with the same kind of message."""
    return (link.producer, link.port) in kept_outputs and any(
        (other.consumer, other.input, other.is_observed) == (link.consumer, link.input, link.is_observed)
        for other in graph.links_from(link.producer, link.port)
    )
