"""The running nodes of a graph: it acts on what their workers say, and restarts those that fail."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline import protocol
from subframes.pipeline.graph import Graph, Link
from subframes.pipeline.keeper import EXIT_SECONDS, Keeper, State
from subframes.pipeline.launcher import Launcher
from subframes.pipeline.node import Resume
from subframes.pipeline.router import Router
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.swap import Swap
from subframes.pipeline.switchboard import Switchboard
from subframes.pipeline.tally import Tally

# Once capture has ended, a node that cannot be brought back must not hold the run up for ever.
_MOST_FAILURES_AT_THE_END = 8


class Crew:
    def __init__(self, graph: Graph, switchboard: Switchboard, launcher: Launcher, tally: Tally) -> None:
        self.keepers = {name: Keeper(plan) for name, plan in graph.nodes.items()}
        self.graph, self.is_capturing = graph, False
        self._switchboard, self._launcher, self._tally = switchboard, launcher, tally
        self._router = Router(graph, self._send, tally.dropped)
        self._names: dict[bytes, str] = {}
        self._retiring: set[str] = set()
        self._is_stopping = False
        launcher.adopt(graph, kept_outputs=())

    def in_state(self, *states: State) -> list[str]:
        return [name for name, keeper in self.keepers.items() if keeper.state in states]

    def waiting(self, link: Link) -> int:
        return self._router.waiting(link)

    def handle(self, identity: bytes, verb: str, *arguments: Any) -> None:
        name = self._names.get(identity)
        if name is None or (keeper := self.keepers[name]).state is State.LEAVING:
            return  # Its last words, after it was given up.
        # Any thread may send these two, so they are no sign that the node's work goes on.
        if verb not in (protocol.ASK, protocol.FIGURES):
            keeper.heard(arguments[0] if verb == protocol.DONE else 0)
        if verb == protocol.PUBLISH:
            self._router.publish(name, arguments[0], arguments[1], header := Header(*arguments[2]))
            if keeper.plan.is_source:
                self._tally.captured[name] += 1
                self._tally.paces[name].note(header.monotonic_ns, 0)
                keeper.resume = Resume(header.sequence + 1, header.monotonic_ns)
        elif verb == protocol.DONE:
            self._done(name, *arguments)
        elif verb == protocol.SKIPPED:
            self._router.skip(name, gap := Gap(*arguments[0]))
            if keeper.plan.is_source:
                self._tally.captured[name] += gap.length
                self._tally.dropped[name] += gap.length
                keeper.resume = Resume(gap.first + gap.length, time.monotonic_ns())
        elif verb == protocol.ASK:
            self._router.ask(name, arguments[0])
        elif verb == protocol.FIGURES:
            self._tally.figures[name] = arguments[0]
        elif verb == protocol.HEALTH:
            self._report(name, arguments[0])
        elif verb == protocol.READY:
            keeper.ready()
            if self.is_capturing:
                log.info("node started", node=name, pid=keeper.worker and keeper.worker.pid)
                self._put_to_work(name)
        elif verb == protocol.FINISHED:
            keeper.finished()
            if name not in self._retiring:
                self._router.finished(name)
        elif verb == protocol.FAILED:
            keeper.fail((InputError if arguments[0] else RunError)(f"node `{name}`: {arguments[1]}"))

    def begin_capture(self) -> None:
        self.is_capturing = True
        for name in self.keepers:
            self._put_to_work(name)
        log.info(
            "running",
            run=self._launcher.run,
            pids={n: k.worker.pid for n, k in self.keepers.items() if k.worker},
        )

    def check(self, elapsed: float, on_trial: Callable[[str], bool]) -> None:
        """Finds dead and hung nodes, and starts those that are due. The failure of one `on_trial` is left."""
        for name, keeper in self.keepers.items():
            worker = keeper.worker
            if worker and keeper.check(elapsed, self._router.is_waiting(name)):
                del self._names[worker.identity]
                if gap := self._router.close(name, keeper.failure is not None):
                    log.error("skipped what keeps crashing the node", node=name, sequence=gap.first)
                if keeper.failure and not on_trial(name):
                    self._after_failure(name, keeper.failure)
            if keeper.state is not State.DOWN or (keeper.failure and on_trial(name)):
                continue
            if name in self._retiring or (keeper.plan.observes and self._is_only_observed()):
                keeper.state = State.ENDED
            elif self._is_stopping and keeper.plan.is_source:
                keeper.state = State.ENDED
                self._router.finished(name)
            elif time.monotonic() >= keeper.restart_at:
                keeper.started(worker := self._launcher.launch(name, keeper.resume))
                self._names[worker.identity] = name

    def has_progressed(self) -> bool:
        """Whether capture and the master copy have moved, or had nothing to do, since this was last true."""
        vital = {n: k for n, k in self.keepers.items() if k.plan.is_source or k.plan.keeps_master_copy}
        for name, keeper in vital.items():
            is_idle = keeper.state is State.ENDED or (
                keeper.state is State.UP and self._router.is_waiting(name)
            )
            if not keeper.has_progressed and not is_idle:
                return False
        for keeper in vital.values():
            keeper.has_progressed = False
        return True

    def poke(self) -> None:
        for name in self.in_state(State.UP):
            if not self.keepers[name].plan.is_source:
                self._send(name, protocol.POKE)

    def stop_sources(self) -> None:
        self._is_stopping = self._router.is_stopping = True
        for name in self.in_state(State.UP):
            self._end_if_source(name)

    def retire(self, name: str, keeps_waiting_messages: Callable[[Link], bool]) -> None:
        self._retiring.add(name)
        self._router.retire(name, keeps_waiting_messages)
        keeper = self.keepers[name]
        if keeper.state is State.UP:
            self._end_if_source(name)
        else:
            keeper.dismiss()

    def apply(self, swap: Swap) -> None:
        """Once all that leave have ended."""
        self._launcher.adopt(swap.new, swap.kept_outputs)
        self._router.rewire(swap.new, swap.kept_outputs)
        self._retiring.clear()
        self.graph = swap.new
        before, self.keepers = self.keepers, {}
        for name, plan in swap.new.nodes.items():
            resume = before[name].resume if name in before else None
            self.keepers[name] = Keeper(plan, resume) if name in swap.arriving else before[name]
            self.keepers[name].plan = plan
        for name in swap.leaving:
            self._tally.problems.pop(name, None)
            self._tally.figures.pop(name, None)

    def end_all(self) -> None:
        for name in self.in_state(State.UP):
            self._send(name, protocol.ABORT)
        deadline = time.monotonic() + EXIT_SECONDS
        for keeper in self.keepers.values():
            if keeper.worker:
                keeper.worker.end_by(0 if keeper.state is State.STARTING else deadline)

    def _send(self, name: str, *event: Any) -> None:
        if worker := self.keepers[name].worker:
            self._switchboard.send(worker.identity, *event)

    def _is_only_observed(self) -> bool:
        """Whether the run has ended, but for its observers."""
        ended = (keeper.state is State.ENDED or keeper.plan.observes for keeper in self.keepers.values())
        return all(ended) and not self._retiring

    def _put_to_work(self, name: str) -> None:
        keeper = self.keepers[name]
        if self._tally.problems.get(name, "").startswith("is down"):
            self._report(name, None)
        self._router.open(name)
        if keeper.plan.is_source:
            self._send(name, *((protocol.END, True) if self._is_stopping else (protocol.GO,)))

    def _end_if_source(self, name: str) -> None:
        if self.keepers[name].plan.is_source:
            self._send(name, protocol.END, True)

    def _done(self, name: str, seconds: float, is_dropped: bool) -> None:
        keeper = self.keepers[name]
        input_name, item = self._router.done(name, is_dropped)
        self._tally.busy_seconds[name] += seconds
        if isinstance(item, Header) and item.part == keeper.plan.context.inputs[input_name].parts - 1:
            self._tally.processed[name] += not is_dropped
            if not is_dropped:
                self._tally.paces[name].note(item.monotonic_ns, self._tally.busy_seconds[name])
            if not is_dropped or keeper.resume is None:
                keeper.resume = Resume(item.sequence + (not is_dropped), item.monotonic_ns)

    def _after_failure(self, name: str, failure: InputError | RunError) -> None:
        keeper = self.keepers[name]
        sources = [other for other in self.keepers.values() if other.plan.is_source]
        is_over = all(source.state is State.ENDED for source in sources) and not self._retiring
        is_misconfigured = isinstance(failure, InputError) and keeper.plan.is_source and not keeper.resume
        if is_misconfigured or not (self.is_capturing and keeper.plan.is_restarted):
            raise failure
        if is_over and not keeper.plan.observes and keeper.failures_in_a_row >= _MOST_FAILURES_AT_THE_END:
            raise RunError(str(failure))
        self._tally.restarts[name] += 1
        self._tally.problems[name] = f"is down: {failure}"
        delay = round(keeper.restart_at - time.monotonic(), 1)
        log.error("node failed", node=name, cause=str(failure), restart_in_seconds=delay)

    def _report(self, name: str, problem: str | None) -> None:
        if problem:
            self._tally.problems[name] = problem
            log.error("unhealthy", node=name, problem=problem)
        elif self._tally.problems.pop(name, None):
            log.info("healthy again", node=name)
