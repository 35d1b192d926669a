"""Feeds a node the messages and gaps of its inputs."""

from __future__ import annotations

import time
from collections import deque
from functools import partial

from subframes.errors import InputError
from subframes.logs import log
from subframes.pipeline.monitoring import vitals
from subframes.pipeline.monitoring.vitals import Activity
from subframes.pipeline.node import Node, Observer
from subframes.pipeline.routing.consumer import Job, LinkBusy
from subframes.pipeline.streams import Gap, Header, Message
from subframes.pipeline.worker.links import BEAT_SECONDS, InputPort, WorkerLinks

_TICK_NS = 10**9
_BUSY_LINK_SECONDS = 0.001


class ConsumerLoop:
    def __init__(self, node: Node, links: WorkerLinks) -> None:
        self._node, self._links, self._words = node, links, links.vitals.words
        self._jobs: deque[tuple[InputPort, Job]] = deque()
        """What has been claimed. The first is in hand."""
        self._looks_ahead = type(node).look_ahead is not Node.look_ahead
        self._is_replica = node.context.replicas > 1
        self._is_link_busy = False

    def run(self) -> None:
        """Returns when the inputs have ended, or a reload replaces the node."""
        node, links, jobs = self._node, self._links, self._jobs
        self._ports = deque(links.inputs.values())
        self._first_port = self._ports[0]
        links.while_waiting = self._drop_abandoned
        tick_due = 0
        while True:
            if (now := time.monotonic_ns()) >= tick_due:
                tick_due = now + _TICK_NS
                node.tick()
            if links.is_triggered:
                links.is_triggered = False
                node.on_trigger_signal()
            to_drain = links.links_to_drain
            ending = [port for key, port in links.inputs.items() if to_drain is None or key in to_drain]
            is_last_round = all(port.queue.is_closed for port in ending)
            self._drop_abandoned()
            self.claim_ahead()
            if jobs:
                self._do(*jobs[0])
                jobs.popleft()
                links.wait()
            elif self._is_link_busy:
                links.wait(_BUSY_LINK_SECONDS)
            elif is_last_round and not any(port.queue.has_abandoned_work for port in ending):
                return
            else:
                links.wait(BEAT_SECONDS, Activity.WAITING_FOR_INPUT)

    def claim_ahead(self) -> None:
        """Claims the next job or, for a node that looks ahead, all that cannot be dropped any more."""
        links, jobs, ports = self._links, self._jobs, self._ports
        self._is_link_busy, to_drain = False, links.links_to_drain
        for port in ports:
            rules = port.queue.rules
            if to_drain is not None and rules.id not in to_drain:
                continue
            most = self._node.in_flight
            if self._looks_ahead and most == 1 and rules.policy == "block" and not self._is_replica:
                most = rules.capacity
            while len(jobs) < most and (job := self._claim(port)):
                jobs.append((port, job))
                if self._looks_ahead and not port.queue.is_given_up(job):
                    self._look_ahead(port, job)
        ports.rotate()  # No input can starve another.

    def _claim(self, port: InputPort) -> Job | None:
        try:
            return port.queue.claim()
        except LinkBusy:
            self._is_link_busy = True
            return None

    def _look_ahead(self, port: InputPort, job: Job) -> None:
        self._words[vitals.JOB_LINK] = self._jobs[0][0].queue.rules.id
        if isinstance(job.item, Gap):
            self._node.look_ahead_at_gap(job.item)
        else:
            self._node.look_ahead(Message(port.slots[job.slot], job.item, port.name))

    def _do(self, port: InputPort, job: Job) -> None:
        node, links, words, item, queue = self._node, self._links, self._words, job.item, port.queue
        outputs, began = node.outputs, time.monotonic_ns()
        words[vitals.JOB_LINK], words[vitals.BUSY_SINCE_NS] = queue.rules.id, began
        began -= links.waited_ns
        outputs.begin_job(
            None if node.is_decoupled else (port.name, queue.rules.id, job.stop),
            partial(queue.has_turn, job) if self._is_replica else None,
        )
        if queue.is_given_up(job):
            outputs.drop()
        elif isinstance(item, Header):
            outputs.header = item
            self._process(Message(port.slots[job.slot], item, port.name))
        elif item.length:
            node.skip(item)
        outputs.await_turn()
        self._pass_on(port, item, outputs.is_dropped)
        outputs.end_job()
        work_ns = time.monotonic_ns() - links.waited_ns - began
        words[vitals.BUSY_NS] += work_ns
        words[vitals.LONGEST_NS] = max(words[vitals.LONGEST_NS], work_ns)
        if isinstance(item, Header) and item.part == node.context.inputs[port.name].parts - 1:
            self._count(item, outputs.is_dropped)
        queue.finish(job)
        words[vitals.JOB_LINK] = words[vitals.BUSY_SINCE_NS] = 0
        words[vitals.JOBS] += 1

    def _process(self, message: Message) -> None:
        try:
            self._node.process(message, self._node.outputs)
        except InputError as error:  # The message is at fault, so a restart would not help.
            if not self._node.context.behind_live_source:
                raise
            log.warning("skipped", sequence=message.header.sequence, cause=str(error))
            self._node.outputs.drop()

    def _pass_on(self, port: InputPort, item: Header | Gap, is_dropped: bool) -> None:
        """Sends a gap for what was dropped here or upstream."""
        node = self._node
        if isinstance(item, Header):
            if not is_dropped or isinstance(node, Observer):
                return
            self._words[vitals.DROPPED] += 1
            item = Gap(item.sequence, 1, node.context.name)
        if port is self._first_port and not node.is_decoupled:
            for output_port in self._links.outputs.values():
                output_port.output.refresh()
                output_port.output.skip(item)

    def _count(self, header: Header, is_dropped: bool) -> None:
        counts = self._links.vitals
        if not is_dropped:
            self._words[vitals.PROCESSED] += 1
            counts.note_sample(header.monotonic_ns)
        if not is_dropped or not (counts.resume or self._node.context.resume):
            counts.note_resume(header.sequence + (not is_dropped), header.monotonic_ns)

    def _drop_abandoned(self) -> None:
        if self._is_replica:
            port = self._first_port
            port.queue.drop_abandoned(lambda job: self._pass_on(port, job.item, is_dropped=True))
