"""The running nodes of a graph: it acts on what their workers say, and restarts those that fail."""

from __future__ import annotations

import time
from base64 import b64decode
from collections.abc import Callable
from functools import partial
from typing import Any

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.graph.diff import GraphDiff
from subframes.pipeline.graph.model import Graph, Link
from subframes.pipeline.monitoring.stats import RunStats
from subframes.pipeline.node import Resume
from subframes.pipeline.routing.router import Router
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.supervisor.launcher import Launcher
from subframes.pipeline.supervisor.replica import EXIT_SECONDS, Replica, State
from subframes.pipeline.transport import protocol
from subframes.pipeline.transport.server import Connection, ControlServer

# Once capture has ended, a node that cannot be brought back must not hold the run up for ever.
_MOST_FAILURES_AT_THE_END = 8
# Enough to remove a file that it has just made, but not to build an engine.
_START_GRACE_SECONDS = 0.5


class WorkerPool:
    def __init__(self, graph: Graph, server: ControlServer, launcher: Launcher, stats: RunStats) -> None:
        self.replicas = {
            replica_id: Replica(plan, replica_id)
            for plan in graph.nodes.values()
            for replica_id in plan.replica_ids
        }
        self.graph, self.is_capturing = graph, False
        self._server, self._launcher, self._stats = server, launcher, stats
        self._router = Router(graph, self._send, stats.dropped)
        self._lines: dict[str, Connection] = {}
        self.new_offers: dict[str, bytearray] = {}
        """By receiver. An empty one says that its stream has gone."""
        self._retiring: set[str] = set()
        self._is_stopping = False
        launcher.adopt(graph, kept_outputs=())

    def in_state(self, *states: State) -> list[str]:
        return [replica_id for replica_id, replica in self.replicas.items() if replica.state in states]

    def replicas_of(self, name: str) -> list[Replica]:
        return [self.replicas[replica_id] for replica_id in self.graph.nodes[name].replica_ids]

    def waiting(self, link: Link) -> int:
        return self._router.waiting(link)

    def begin_capture(self) -> None:
        self.is_capturing = True
        for replica in self.replicas.values():
            self._put_to_work(replica)
        log.info(
            "running",
            run=self._launcher.run,
            pids={n: k.worker.pid for n, k in self.replicas.items() if k.worker},
        )

    def check(self, elapsed: float, on_trial: Callable[[Replica], bool]) -> None:
        """Finds dead and hung nodes, and starts those that are due. The failure of one `on_trial` is left."""
        for replica_id, replica in self.replicas.items():
            if replica.worker and replica.check(elapsed, self._router.is_waiting(replica_id)):
                self._server.disconnect(self._lines.pop(replica_id))
                if gap := self._router.close(replica_id, replica.failure is not None):
                    log.error("skipped what keeps crashing the node", node=replica_id, sequence=gap.first)
                if replica.failure and not on_trial(replica):
                    self._after_failure(replica, replica.failure)
            if replica.state is not State.DOWN or (replica.failure and on_trial(replica)):
                continue
            if self._has_no_work_left(replica):
                replica.state = State.ENDED
                self._finish_if_last(replica)
            elif time.monotonic() >= replica.restart_at and self._may_start(replica):
                self._lines[replica_id], far_end = self._server.connect(partial(self._handle, replica))
                if self._is_stopping:
                    self._send(replica_id, protocol.STOPPING)
                with far_end:
                    replica.started(
                        self._launcher.launch(replica.name, replica_id, replica.resume, far_end.fileno())
                    )

    def has_progressed(self) -> bool:
        """Whether capture and the master copy have moved, or had nothing to do, since this was last true."""
        vital = [x for x in self.replicas.values() if x.plan.is_source or x.plan.is_raw_recorder]
        for replica in vital:
            is_idle = replica.state is State.ENDED or (
                replica.state is State.UP and self._router.is_waiting(replica.replica_id)
            )
            if not replica.has_progressed and not is_idle:
                return False
        for replica in vital:
            replica.has_progressed = False
        return True

    def on_trigger_signal(self) -> list[str]:
        plans = {x: self.replicas[x].plan for x in self.in_state(State.UP)}
        takers = [x for x, plan in plans.items() if plan.takes_trigger and not plan.is_source]
        for replica_id in takers:
            self._send(replica_id, protocol.TRIGGER)
        return takers

    def stop_sources(self) -> None:
        self._is_stopping = self._router.is_stopping = True
        for replica_id in self.in_state(State.STARTING, State.UP):
            self._send(replica_id, protocol.STOPPING)
        for replica_id in self.in_state(State.UP):
            self._end_if_source(self.replicas[replica_id])

    def refuse_offer(self, receiver: str, digest: str, reason: str) -> None:
        self._send(receiver, protocol.REFUSED, digest, reason[:1000])

    def retire(self, name: str, keeps_waiting_messages: Callable[[Link], bool]) -> None:
        self._retiring.add(name)
        self._router.retire(name, keeps_waiting_messages)
        for replica in self.replicas_of(name):
            if replica.state is State.UP:
                self._end_if_source(replica)
            else:
                replica.kill()

    def apply(self, swap: GraphDiff) -> None:
        """Once all that leave have ended."""
        self._launcher.adopt(swap.new, swap.kept_outputs)
        self._router.rewire(swap.new, swap.kept_outputs)
        self._retiring.clear()
        self.graph, before, self.replicas = swap.new, self.replicas, {}
        for name, plan in swap.new.nodes.items():
            for replica_id in plan.replica_ids:
                goes_on = replica_id in before and before[replica_id].plan.context.run == plan.context.run
                resume = before[replica_id].resume if goes_on else None
                self.replicas[replica_id] = (
                    Replica(plan, replica_id, resume) if name in swap.to_start else before[replica_id]
                )
                self.replicas[replica_id].plan = plan
        for name in swap.to_stop:
            self._stats.figures.pop(name, None)
            for replica_id in swap.old.nodes[name].replica_ids:
                self._stats.problems.pop(replica_id, None)

    def end_all(self) -> None:
        for replica_id in self.in_state(State.STARTING, State.UP):
            self._send(replica_id, protocol.ABORT)
        self._server.flush()
        now = time.monotonic()
        for replica in self.replicas.values():
            if replica.worker:
                replica.worker.end_by(
                    now + (_START_GRACE_SECONDS if replica.state is State.STARTING else EXIT_SECONDS)
                )

    def _send(self, replica_id: str, *event: Any) -> None:
        if line := self._lines.get(replica_id):
            self._server.send(line, *event)

    def _handle(self, replica: Replica, verb: str, *arguments: Any) -> None:
        if replica.state is State.LEAVING:
            return  # Its last words, after it was given up.
        # Any thread may send these two, so they are no sign that the node's work goes on.
        if verb not in (protocol.ASK, protocol.FIGURES):
            replica.heard(arguments[0] if verb == protocol.DONE else 0)
        if verb == protocol.PUBLISH:
            self._publish(replica, arguments[0], arguments[1], Header(*arguments[2]))
        elif verb == protocol.DONE:
            self._done(replica, *arguments)
        elif verb == protocol.SKIPPED:
            self._skip(replica, Gap(*arguments[0]))
        elif verb == protocol.ASK:
            self._router.ask(replica.name, arguments[0])
        elif verb == protocol.FIGURES:
            self._stats.figures[replica.name] = arguments[0]
        elif verb == protocol.OFFER_PIECE:
            replica.offer += b64decode(arguments[0])
        elif verb == protocol.OFFERED:
            self.new_offers[replica.name], replica.offer = replica.offer, bytearray()
        elif verb == protocol.HEALTH:
            self._report(replica.replica_id, arguments[0])
        elif verb == protocol.READY:
            replica.ready()
            if self.is_capturing:
                log.info("node started", node=replica.replica_id, pid=replica.worker and replica.worker.pid)
                self._put_to_work(replica)
        elif verb == protocol.FINISHED:
            replica.finished()
            self._finish_if_last(replica)
        elif verb == protocol.FAILED:
            replica.fail(
                (InputError if arguments[0] else RunError)(f"node `{replica.replica_id}`: {arguments[1]}")
            )

    def _publish(self, replica: Replica, port: str, slot: int, header: Header) -> None:
        self._router.publish(replica.replica_id, port, slot, header)
        if replica.plan.is_source:
            whole, part = divmod(header.part + 1, replica.plan.context.outputs[port].parts)
            replica.resume = Resume(header.sequence + whole, header.monotonic_ns, part)
            if whole:
                self._stats.captured[replica.name] += 1
                self._stats.paces[replica.name].note(header.monotonic_ns, 0)

    def _skip(self, replica: Replica, gap: Gap) -> None:
        self._router.skip(replica.name, gap)
        if replica.plan.is_source:
            self._stats.captured[replica.name] += gap.length
            self._stats.dropped[replica.name] += gap.length
            replica.resume = Resume(gap.first + gap.length, time.monotonic_ns())

    def _done(self, replica: Replica, seconds: float, is_dropped: bool) -> None:
        name, stats = replica.name, self._stats
        input_name, item = self._router.done(replica.replica_id, is_dropped)
        stats.busy_seconds[name] += seconds
        if isinstance(item, Header) and item.part == replica.plan.context.inputs[input_name].parts - 1:
            stats.processed[name] += not is_dropped
            if not is_dropped:
                stats.paces[name].note(item.monotonic_ns, stats.busy_seconds[name])
            if not is_dropped or replica.resume is None:
                replica.resume = Resume(item.sequence + (not is_dropped), item.monotonic_ns)

    def _may_start(self, replica: Replica) -> bool:
        """The first replica starts alone, so that the others find its compiled kernels and engines."""
        return replica.replica_id == replica.name or self.replicas[replica.name].has_been_ready

    def _has_no_work_left(self, replica: Replica) -> bool:
        """Whether a replica that is down has nothing left to be started for."""
        if replica.name in self._retiring or (self._is_stopping and replica.plan.is_source):
            return True
        if replica.plan.observes:
            others = (x for x in self.replicas.values() if not x.plan.observes)
            return not self._retiring and all(other.state is State.ENDED for other in others)
        return any(replica.state is State.ENDED for replica in self.replicas_of(replica.name))

    def _finish_if_last(self, replica: Replica) -> None:
        if replica.name not in self._retiring and all(x.is_over for x in self.replicas_of(replica.name)):
            self._router.finished(replica.name)

    def _put_to_work(self, replica: Replica) -> None:
        if self._stats.problems.get(replica.replica_id, "").startswith("is down"):
            self._report(replica.replica_id, None)
        self._router.open(replica.replica_id)
        if replica.plan.is_source:
            self._send(replica.replica_id, *((protocol.END, True) if self._is_stopping else (protocol.GO,)))

    def _end_if_source(self, replica: Replica) -> None:
        if replica.plan.is_source:
            self._send(replica.replica_id, protocol.END, True)

    def _after_failure(self, replica: Replica, failure: InputError | RunError) -> None:
        sources = [other for other in self.replicas.values() if other.plan.is_source]
        is_over = all(source.state is State.ENDED for source in sources) and not self._retiring
        is_misconfigured = isinstance(failure, InputError) and replica.plan.is_source and not replica.resume
        if is_misconfigured or not (self.is_capturing and replica.plan.is_restarted):
            raise failure
        is_hopeless = all(
            x.failures_in_a_row >= _MOST_FAILURES_AT_THE_END for x in self.replicas_of(replica.name)
        )
        if is_over and is_hopeless and not replica.plan.observes:
            raise RunError(str(failure))
        self._stats.restarts[replica.name] += 1
        self._stats.problems[replica.replica_id] = f"is down: {failure}"
        delay = round(replica.restart_at - time.monotonic(), 1)
        log.error("node failed", node=replica.replica_id, cause=str(failure), restart_in_seconds=delay)

    def _report(self, replica_id: str, problem: str | None) -> None:
        if problem:
            self._stats.problems[replica_id] = problem
            log.error("unhealthy", node=replica_id, problem=problem)
        elif self._stats.problems.pop(replica_id, None):
            log.info("healthy again", node=replica_id)
