"""The running nodes of a graph: it starts their workers, restarts those that fail, and ends their links."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from selectors import EVENT_READ, BaseSelector

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.monitoring.stats import RunStats
from subframes.pipeline.supervisor import policy
from subframes.pipeline.supervisor.replica import EXIT_SECONDS, Replica, State
from subframes.pipeline.supervisor.wiring import LinkMemory, Wiring
from subframes.pipeline.transport import control
from subframes.pipeline.transport.shared_memory import Descriptor

# This is enough to remove a file that it has just made, but not to build an engine.
_ABORT_START_SECONDS = 0.5
_DRAIN_SECONDS = 30.0


class WorkerPool:
    def __init__(self, graph: Graph, run: str, selector: BaseSelector, stats: RunStats) -> None:
        self.run, self.wiring, self._selector, self._stats = run, Wiring(graph), selector, stats
        self.replicas = {x.replica_id: x for name in graph.nodes for x in _new_replicas(self.wiring, name)}
        self.outgoing: list[Replica] = []
        """Those that a reload has replaced, until they are gone. Their successors wait for that."""
        self.standby: list[Replica] = []
        """Sources that are started before the reload that brings them takes effect."""
        self.new_offers: dict[str, Descriptor | None] = {}
        """By receiver, what another host offers. None says that its stream has gone."""
        self.is_capturing = self.is_stopping = self.has_reloaded = False
        self.given_up: dict[str, str] = {}
        """The nodes that could not be brought back before the end, with the reason."""
        self.bell = control.Bell()
        """It makes the supervisor look at once."""
        self._exiting: set[Replica] = set()
        self._to_trigger: set[str] = set()

    @property
    def graph(self) -> Graph:
        return self.wiring.graph

    @property
    def has_ended(self) -> bool:
        return all(replica.state is State.ENDED for replica in self.everyone())

    @property
    def is_steady(self) -> bool:
        """Whether no process is coming or going, so that the supervisor can look less often."""
        now = time.monotonic()
        return not self._exiting and not any(
            x.state is State.LEAVING or (x.state is State.DOWN and now < x.restart_at < now + 0.5)
            for x in self.everyone()
        )

    def everyone(self) -> list[Replica]:
        return [*self.outgoing, *self.replicas.values(), *self.standby]

    def in_state(self, *states: State) -> list[str]:
        return [replica.replica_id for replica in self.everyone() if replica.state in states]

    def replicas_of(self, name: str) -> list[Replica]:
        return [self.replicas[replica_id] for replica_id in self.graph.nodes[name].replica_ids]

    def begin_capture(self) -> None:
        self.is_capturing = True
        log.info(
            "running", run=self.run, pids={n: x.worker.pid for n, x in self.replicas.items() if x.worker}
        )
        # Consumers come first, so that they are waiting when the first message comes.
        for replica in reversed(self.replicas.values()):
            self._put_to_work(replica)

    def check(self, elapsed: float) -> None:
        """Finds dead and hung workers, ends the links that are over, and starts the workers that are due."""
        for replica in self.everyone():
            if replica.worker:
                self._check_worker(replica, elapsed)
        self._check_outgoing(elapsed)
        self._check_links()
        for replica in self.everyone():
            if replica.state is State.DOWN:
                self._check_down(replica)
            elif self.is_capturing:
                self._put_to_work(replica)
        self.count()

    def count(self) -> None:
        """Brings the statistics up to date."""
        for replica in self.everyone():
            if replica.worker:
                replica.worker.count_into(self._stats)
        for memory in self._links():
            if drops := memory.new_drops():
                self._stats.dropped[memory.link.consumer] += drops

    def has_progressed(self) -> bool:
        """Whether capture and raw recording have shown life since this was last true."""
        paths = self.graph.raw_paths or [{name for name, plan in self.graph.nodes.items() if plan.is_source}]
        replicas = [*self.outgoing, *self.replicas.values()]
        alive = {x.name for x in replicas if x.has_progressed or x.state is State.ENDED}
        if not any(path <= alive for path in paths):
            return False
        for replica in replicas:
            replica.has_progressed = False
        return True

    def on_trigger_signal(self) -> list[str]:
        """Returns the nodes that take it. One that is starting gets it once it has started."""
        takers = [
            x for x in self.replicas.values() if x.plan.takes_trigger and not (x.plan.is_source or x.is_over)
        ]
        self._to_trigger.update(replica.replica_id for replica in takers)
        return list(dict.fromkeys(replica.name for replica in takers))

    def stop_sources(self) -> None:
        self.is_stopping = True
        for replica in self.everyone():
            replica.send(control.STOPPING)
            replica.restart_at = 0

    def prepare(self, wiring: Wiring, sources: Collection[str]) -> None:
        """Starts those sources of a new graph while the ones that they replace still run."""
        self.standby = [replica for name in sources for replica in _new_replicas(wiring, name)]
        for replica in self.standby:
            replica.is_pending_rollback, replica.resume = True, self.replicas[replica.name].resume

    def cancel_standby(self) -> None:
        for replica in self.standby:
            replica.kill()

    def switch(self, wiring: Wiring) -> None:
        """Takes on a new graph. Nodes that stay get its links at once, and each other one is replaced."""
        assert wiring.diff and not self.outgoing
        self.count()
        for key, memory in wiring.links.items():
            if key not in wiring.diff.kept_links and memory.link.producer not in wiring.diff.to_start:
                memory.pause(wiring.graph.nodes[memory.link.producer].replicas > 1)
        before, self.wiring, self.replicas = self.replicas, wiring, {}
        for replica in before.values():
            if replica.name in wiring.diff.to_stop:
                self._retire(replica)
            else:
                replica.wiring = wiring
                if replica.is_wired and replica.state is State.UP:
                    replica.send_wiring()
        standby, self.standby = {replica.name: replica for replica in self.standby}, []
        for name, plan in wiring.graph.nodes.items():
            if name in wiring.diff.to_start:
                replicas = [standby[name]] if name in standby else _new_replicas(wiring, name)
            else:
                replicas = [before[replica_id] for replica_id in plan.replica_ids]
            self.replicas |= {replica.replica_id: replica for replica in replicas}

    def end_all(self) -> None:
        now, everyone = time.monotonic(), self.everyone()
        for replica in everyone:
            replica.send(control.ABORT)
        for replica in everyone:
            if replica.worker:
                is_starting = replica.state is State.STARTING
                replica.worker.end_by(now + (_ABORT_START_SECONDS if is_starting else EXIT_SECONDS))
                replica.worker.channel.close()

    def _links(self) -> Iterator[LinkMemory]:
        yield from self.wiring.links.values()
        yield from self.wiring.leaving

    def _check_worker(self, replica: Replica, elapsed: float) -> None:
        worker = replica.worker
        assert worker
        if not worker.is_gone:
            if hang := replica.watch(elapsed):
                self._fail(replica, RunError(f"node `{replica.replica_id}` {hang}"))
            elif self.is_stopping and policy.will_not_start(self, replica):
                self._give_up(replica.name, f"node `{replica.replica_id}` never started")
            return
        self._take_events(replica)
        if replica.state is not State.LEAVING:
            self._fail(replica, RunError(f"node `{replica.replica_id}` {worker.cause_of_death()}"))
        worker.count_into(self._stats)
        self._stop_listening(replica)
        self._exiting.discard(replica)
        replica.bury()

    def _check_outgoing(self, elapsed: float) -> None:
        for replica in self.outgoing:
            if not replica.plan.is_raw_recorder and all(x.is_closed for x in replica.links_to_drain or ()):
                replica.drained_for += elapsed
                if replica.drained_for > _DRAIN_SECONDS:  # It may be waiting for a consumer that is down.
                    replica.kill()
        for replica in [x for x in self.outgoing if x.state is State.ENDED]:
            self.outgoing.remove(replica)
            successor = self.replicas.get(replica.replica_id)
            if (
                successor
                and successor.plan.context.run == replica.plan.context.run
                and not successor.is_wired
            ):
                # Only an overlapping source is up already, and an outage before the reload is still a gap.
                is_seamless = successor.state is State.UP and not replica.outage
                successor.resume = replica.resume and replica.resume._replace(is_seamless=is_seamless)
            if replica.name in self.graph.nodes and not self.is_being_replaced(replica.name):
                for link in self.wiring.inputs_of(replica.name):
                    link.forget_claims()
        self.standby = [replica for replica in self.standby if replica.state is not State.ENDED]

    def _check_links(self) -> None:
        leaving = self.wiring.leaving
        for memory in self._links():
            link, is_leaving = memory.link, memory in leaving
            writers = [x for x in (*self.outgoing, *self.replicas.values()) if x.name == link.producer]
            if is_leaving:  # A producer that stays writes to it until it has taken on its new links.
                writers = [x for x in writers if x in self.outgoing or (x.is_wired and x.unconfirmed_wirings)]
            elif not any(x.is_wired and x.unconfirmed_wirings for x in writers):
                memory.pause(False)
            readers = [x for x in self.outgoing if x.name == link.consumer]
            readers += [] if is_leaving else self.replicas_of(link.consumer)
            if not memory.is_closed and all(replica.is_over for replica in writers):
                memory.close()
                for replica in readers:
                    replica.send(control.WAKE)
            is_unread = all(replica.state is State.ENDED for replica in readers)
            if is_unread and (lost := memory.discard()) and not link.is_observed:
                self._stats.dropped[link.consumer] += lost
        if leaving and not self.outgoing and all(x.is_closed and x.is_empty for x in leaving):
            self.count()
            leaving.clear()
            for replica in self.replicas.values():
                if replica.is_wired and replica.state is State.UP and replica.plan.context.outputs:
                    replica.send_wiring()  # It lets go of the old links' memory.

    def _check_down(self, replica: Replica) -> None:
        if policy.has_no_work_left(self, replica):
            replica.kill()
        elif policy.is_hopeless(self, replica):
            self._give_up(replica.name, replica.outage or "")
        elif time.monotonic() >= replica.restart_at and policy.may_start(self, replica):
            try:
                worker = replica.launch(self.run, self.bell)
            except OSError as error:
                self._fail(replica, RunError(f"node `{replica.replica_id}` cannot get a process: {error}"))
                return
            self._selector.register(worker.channel, EVENT_READ, partial(self._take_events, replica))
            if self.is_stopping:
                replica.send(control.STOPPING)
            if replica.links_to_drain is not None:
                replica.send(control.RETIRE, [link.id for link in replica.links_to_drain])

    def _take_events(self, replica: Replica) -> None:
        try:
            while replica.worker and (event := replica.worker.channel.receive()):
                if replica.state is not State.LEAVING:
                    self._handle(replica, event)
        except EOFError:
            self._exiting.add(replica)
            self._stop_listening(replica)

    def _stop_listening(self, replica: Replica) -> None:
        if replica.worker:
            with suppress(KeyError):
                self._selector.unregister(replica.worker.channel)

    def _handle(self, replica: Replica, event: control.Event) -> None:
        verb, arguments, descriptors = event
        if verb == control.READY:
            replica.ready()
            if self.is_capturing and replica.worker:
                log.info("node started", node=replica.replica_id, pid=replica.worker.pid)
        elif verb == control.REWIRED:
            replica.unconfirmed_wirings -= 1
        elif verb == control.OFFERED:
            self.new_offers[replica.name] = descriptors[0] if descriptors else None
        elif verb == control.FINISHED:
            replica.finished()
        elif verb == control.FAILED:
            kind = InputError if arguments[0] else RunError
            self._fail(replica, kind(f"node `{replica.replica_id}`: {arguments[1]}"))

    def _put_to_work(self, replica: Replica) -> None:
        if replica.state is not State.UP or replica in self.standby:
            return
        is_current = replica not in self.outgoing
        if not replica.is_wired:
            if is_current and self.is_being_replaced(replica.name):
                return
            replica.send_wiring()
        if is_current and replica.replica_id in self._to_trigger:
            self._to_trigger.remove(replica.replica_id)
            replica.send(control.TRIGGER)

    def _retire(self, replica: Replica) -> None:
        """It finishes the work in hand, and drains the links that its successor does not take over."""
        self.outgoing.append(replica)
        leaving = [link for link in replica.inputs if link in self.wiring.leaving]
        replica.links_to_drain, replica.is_pending_rollback = [] if replica.plan.observes else leaving, False
        if (replica.state is State.UP and replica.is_wired) or policy.must_drain(replica):
            replica.restart_at = 0
            replica.send(control.RETIRE, [link.id for link in replica.links_to_drain])
        elif not replica.is_over:
            replica.kill()
            replica.release_other_replicas()

    def is_being_replaced(self, name: str) -> bool:
        return any(replica.name == name for replica in self.outgoing)

    def _give_up(self, name: str, cause: str) -> None:
        log.error("gave up on a node", node=name, cause=cause)
        for replica in self.everyone():
            if replica.name == name:
                replica.kill()
                if not replica.plan.observes:
                    self.given_up[name] = cause

    def _fail(self, replica: Replica, failure: InputError | RunError) -> None:
        replica.fail(failure)
        if replica.is_pending_rollback:
            return
        if policy.is_fatal(self, replica, failure):
            raise failure
        self._stats.restarts[replica.name] += 1
        delay = round(replica.restart_at - time.monotonic(), 1)
        log.error("node failed", node=replica.replica_id, cause=str(failure), restart_in_seconds=delay)


def _new_replicas(wiring: Wiring, name: str) -> list[Replica]:
    return [Replica(wiring, name, number) for number in range(wiring.graph.nodes[name].replicas)]
