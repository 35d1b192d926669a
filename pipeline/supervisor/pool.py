"""The running nodes of a graph: it acts on what their workers say, and restarts those that fail."""

from __future__ import annotations

import time
from base64 import b64decode
from collections.abc import Callable
from functools import partial
from typing import Any

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.graph.diff import Swap
from subframes.pipeline.graph.model import Graph, Link
from subframes.pipeline.monitoring.stats import Tally
from subframes.pipeline.node import Resume
from subframes.pipeline.routing.router import Router
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.supervisor.launcher import Launcher
from subframes.pipeline.supervisor.replica import EXIT_SECONDS, Keeper, State
from subframes.pipeline.transport import protocol
from subframes.pipeline.transport.server import Line, Switchboard

# Once capture has ended, a node that cannot be brought back must not hold the run up for ever.
_MOST_FAILURES_AT_THE_END = 8
# Enough to remove a file that it has just made, but not to build an engine.
_START_GRACE_SECONDS = 0.5


class Crew:
    def __init__(self, graph: Graph, switchboard: Switchboard, launcher: Launcher, tally: Tally) -> None:
        self.keepers = {seat: Keeper(plan, seat) for plan in graph.nodes.values() for seat in plan.seats}
        self.graph, self.is_capturing = graph, False
        self._switchboard, self._launcher, self._tally = switchboard, launcher, tally
        self._router = Router(graph, self._send, tally.dropped)
        self._lines: dict[str, Line] = {}
        self.new_offers: dict[str, bytearray] = {}
        """By receiver. An empty one says that its stream has gone."""
        self._retiring: set[str] = set()
        self._is_stopping = False
        launcher.adopt(graph, kept_outputs=())

    def in_state(self, *states: State) -> list[str]:
        return [seat for seat, keeper in self.keepers.items() if keeper.state in states]

    def keepers_of(self, name: str) -> list[Keeper]:
        return [self.keepers[seat] for seat in self.graph.nodes[name].seats]

    def waiting(self, link: Link) -> int:
        return self._router.waiting(link)

    def begin_capture(self) -> None:
        self.is_capturing = True
        for keeper in self.keepers.values():
            self._put_to_work(keeper)
        log.info(
            "running",
            run=self._launcher.run,
            pids={n: k.worker.pid for n, k in self.keepers.items() if k.worker},
        )

    def check(self, elapsed: float, on_trial: Callable[[Keeper], bool]) -> None:
        """Finds dead and hung nodes, and starts those that are due. The failure of one `on_trial` is left."""
        for seat, keeper in self.keepers.items():
            if keeper.worker and keeper.check(elapsed, self._router.is_waiting(seat)):
                self._switchboard.hang_up(self._lines.pop(seat))
                if gap := self._router.close(seat, keeper.failure is not None):
                    log.error("skipped what keeps crashing the node", node=seat, sequence=gap.first)
                if keeper.failure and not on_trial(keeper):
                    self._after_failure(keeper, keeper.failure)
            if keeper.state is not State.DOWN or (keeper.failure and on_trial(keeper)):
                continue
            if self._is_needless(keeper):
                keeper.state = State.ENDED
                self._finish_if_last(keeper)
            elif time.monotonic() >= keeper.restart_at and self._may_start(keeper):
                self._lines[seat], far_end = self._switchboard.connect(partial(self._handle, keeper))
                if self._is_stopping:
                    self._send(seat, protocol.STOPPING)
                with far_end:
                    keeper.started(self._launcher.launch(keeper.name, seat, keeper.resume, far_end.fileno()))

    def has_progressed(self) -> bool:
        """Whether capture and the master copy have moved, or had nothing to do, since this was last true."""
        vital = [x for x in self.keepers.values() if x.plan.is_source or x.plan.keeps_master_copy]
        for keeper in vital:
            is_idle = keeper.state is State.ENDED or (
                keeper.state is State.UP and self._router.is_waiting(keeper.seat)
            )
            if not keeper.has_progressed and not is_idle:
                return False
        for keeper in vital:
            keeper.has_progressed = False
        return True

    def poke(self) -> None:
        for seat in self.in_state(State.UP):
            if not self.keepers[seat].plan.is_source:
                self._send(seat, protocol.POKE)

    def stop_sources(self) -> None:
        self._is_stopping = self._router.is_stopping = True
        for seat in self.in_state(State.STARTING, State.UP):
            self._send(seat, protocol.STOPPING)
        for seat in self.in_state(State.UP):
            self._end_if_source(self.keepers[seat])

    def refuse_offer(self, receiver: str, digest: str, reason: str) -> None:
        self._send(receiver, protocol.REFUSED, digest, reason[:1000])

    def retire(self, name: str, keeps_waiting_messages: Callable[[Link], bool]) -> None:
        self._retiring.add(name)
        self._router.retire(name, keeps_waiting_messages)
        for keeper in self.keepers_of(name):
            if keeper.state is State.UP:
                self._end_if_source(keeper)
            else:
                keeper.dismiss()

    def apply(self, swap: Swap) -> None:
        """Once all that leave have ended."""
        self._launcher.adopt(swap.new, swap.kept_outputs)
        self._router.rewire(swap.new, swap.kept_outputs)
        self._retiring.clear()
        self.graph, before, self.keepers = swap.new, self.keepers, {}
        for name, plan in swap.new.nodes.items():
            for seat in plan.seats:
                goes_on = seat in before and before[seat].plan.context.run == plan.context.run
                resume = before[seat].resume if goes_on else None
                self.keepers[seat] = Keeper(plan, seat, resume) if name in swap.arriving else before[seat]
                self.keepers[seat].plan = plan
        for name in swap.leaving:
            self._tally.figures.pop(name, None)
            for seat in swap.old.nodes[name].seats:
                self._tally.problems.pop(seat, None)

    def end_all(self) -> None:
        for seat in self.in_state(State.STARTING, State.UP):
            self._send(seat, protocol.ABORT)
        self._switchboard.flush()
        now = time.monotonic()
        for keeper in self.keepers.values():
            if keeper.worker:
                keeper.worker.end_by(
                    now + (_START_GRACE_SECONDS if keeper.state is State.STARTING else EXIT_SECONDS)
                )

    def _send(self, seat: str, *event: Any) -> None:
        if line := self._lines.get(seat):
            self._switchboard.send(line, *event)

    def _handle(self, keeper: Keeper, verb: str, *arguments: Any) -> None:
        if keeper.state is State.LEAVING:
            return  # Its last words, after it was given up.
        # Any thread may send these two, so they are no sign that the node's work goes on.
        if verb not in (protocol.ASK, protocol.FIGURES):
            keeper.heard(arguments[0] if verb == protocol.DONE else 0)
        if verb == protocol.PUBLISH:
            self._publish(keeper, arguments[0], arguments[1], Header(*arguments[2]))
        elif verb == protocol.DONE:
            self._done(keeper, *arguments)
        elif verb == protocol.SKIPPED:
            self._skip(keeper, Gap(*arguments[0]))
        elif verb == protocol.ASK:
            self._router.ask(keeper.name, arguments[0])
        elif verb == protocol.FIGURES:
            self._tally.figures[keeper.name] = arguments[0]
        elif verb == protocol.OFFER_PIECE:
            keeper.offer += b64decode(arguments[0])
        elif verb == protocol.OFFERED:
            self.new_offers[keeper.name], keeper.offer = keeper.offer, bytearray()
        elif verb == protocol.HEALTH:
            self._report(keeper.seat, arguments[0])
        elif verb == protocol.READY:
            keeper.ready()
            if self.is_capturing:
                log.info("node started", node=keeper.seat, pid=keeper.worker and keeper.worker.pid)
                self._put_to_work(keeper)
        elif verb == protocol.FINISHED:
            keeper.finished()
            self._finish_if_last(keeper)
        elif verb == protocol.FAILED:
            keeper.fail((InputError if arguments[0] else RunError)(f"node `{keeper.seat}`: {arguments[1]}"))

    def _publish(self, keeper: Keeper, port: str, slot: int, header: Header) -> None:
        self._router.publish(keeper.seat, port, slot, header)
        if keeper.plan.is_source:
            whole, part = divmod(header.part + 1, keeper.plan.context.outputs[port].parts)
            keeper.resume = Resume(header.sequence + whole, header.monotonic_ns, part)
            if whole:
                self._tally.captured[keeper.name] += 1
                self._tally.paces[keeper.name].note(header.monotonic_ns, 0)

    def _skip(self, keeper: Keeper, gap: Gap) -> None:
        self._router.skip(keeper.name, gap)
        if keeper.plan.is_source:
            self._tally.captured[keeper.name] += gap.length
            self._tally.dropped[keeper.name] += gap.length
            keeper.resume = Resume(gap.first + gap.length, time.monotonic_ns())

    def _done(self, keeper: Keeper, seconds: float, is_dropped: bool) -> None:
        name, tally = keeper.name, self._tally
        input_name, item = self._router.done(keeper.seat, is_dropped)
        tally.busy_seconds[name] += seconds
        if isinstance(item, Header) and item.part == keeper.plan.context.inputs[input_name].parts - 1:
            tally.processed[name] += not is_dropped
            if not is_dropped:
                tally.paces[name].note(item.monotonic_ns, tally.busy_seconds[name])
            if not is_dropped or keeper.resume is None:
                keeper.resume = Resume(item.sequence + (not is_dropped), item.monotonic_ns)

    def _may_start(self, keeper: Keeper) -> bool:
        """The first replica starts alone, so that the others find its compiled kernels and engines."""
        return keeper.seat == keeper.name or self.keepers[keeper.name].has_been_ready

    def _is_needless(self, keeper: Keeper) -> bool:
        """Whether a replica that is down has nothing left to be started for."""
        if keeper.name in self._retiring or (self._is_stopping and keeper.plan.is_source):
            return True
        if keeper.plan.observes:
            others = (x for x in self.keepers.values() if not x.plan.observes)
            return not self._retiring and all(other.state is State.ENDED for other in others)
        return any(replica.state is State.ENDED for replica in self.keepers_of(keeper.name))

    def _finish_if_last(self, keeper: Keeper) -> None:
        if keeper.name not in self._retiring and all(x.is_over for x in self.keepers_of(keeper.name)):
            self._router.finished(keeper.name)

    def _put_to_work(self, keeper: Keeper) -> None:
        if self._tally.problems.get(keeper.seat, "").startswith("is down"):
            self._report(keeper.seat, None)
        self._router.open(keeper.seat)
        if keeper.plan.is_source:
            self._send(keeper.seat, *((protocol.END, True) if self._is_stopping else (protocol.GO,)))

    def _end_if_source(self, keeper: Keeper) -> None:
        if keeper.plan.is_source:
            self._send(keeper.seat, protocol.END, True)

    def _after_failure(self, keeper: Keeper, failure: InputError | RunError) -> None:
        sources = [other for other in self.keepers.values() if other.plan.is_source]
        is_over = all(source.state is State.ENDED for source in sources) and not self._retiring
        is_misconfigured = isinstance(failure, InputError) and keeper.plan.is_source and not keeper.resume
        if is_misconfigured or not (self.is_capturing and keeper.plan.is_restarted):
            raise failure
        is_hopeless = all(
            x.failures_in_a_row >= _MOST_FAILURES_AT_THE_END for x in self.keepers_of(keeper.name)
        )
        if is_over and is_hopeless and not keeper.plan.observes:
            raise RunError(str(failure))
        self._tally.restarts[keeper.name] += 1
        self._tally.problems[keeper.seat] = f"is down: {failure}"
        delay = round(keeper.restart_at - time.monotonic(), 1)
        log.error("node failed", node=keeper.seat, cause=str(failure), restart_in_seconds=delay)

    def _report(self, seat: str, problem: str | None) -> None:
        if problem:
            self._tally.problems[seat] = problem
            log.error("unhealthy", node=seat, problem=problem)
        elif self._tally.problems.pop(seat, None):
            log.info("healthy again", node=seat)
