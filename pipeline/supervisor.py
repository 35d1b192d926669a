"""Runs a graph: one fresh process per node, from warm-up to the end of the stream."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline import protocol
from subframes.pipeline.assignment import Assignment
from subframes.pipeline.graph import Graph
from subframes.pipeline.processes import WorkerProcess
from subframes.pipeline.router import Router
from subframes.pipeline.shared_memory import ArrayStore, create_slots
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.switchboard import Switchboard
from subframes.pipeline.tally import DropWarnings, Tally

_TICK_SECONDS = 0.1
_DRAIN_SECONDS = 60.0
_EXIT_SECONDS = 3.0


class Supervisor:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.tally = Tally()
        self._router = Router(graph, self._send, self.tally.dropped)
        self._workers: dict[str, WorkerProcess] = {}
        self._names: dict[bytes, str] = {}
        self._starting = set(graph.nodes)
        self._running = set(graph.nodes)
        self._started_at: float | None = None
        self._stop_requests = 0
        self._drain_deadline: float | None = None

    def stop(self) -> None:
        """Stops the sources and drains the graph; called again, gives up. Safe in a signal handler."""
        self._stop_requests += 1

    def run(self, on_progress: Callable[[Tally], None] = lambda tally: None) -> Tally:
        """Returns when every node has finished. Whatever happens, no process is left."""
        with ExitStack() as cleanup:
            self._switchboard = Switchboard()
            cleanup.callback(self._switchboard.close)
            cleanup.callback(self._end_workers)
            self._start_workers(cleanup)
            warnings, next_tick = DropWarnings(self.tally), 0.0
            while self._running:
                for identity, event in self._switchboard.receive(_TICK_SECONDS):
                    if identity in self._names:
                        self._handle(self._names[identity], *event)
                if self._started_at is not None:
                    self.tally.seconds = time.monotonic() - self._started_at
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + _TICK_SECONDS
                    self._check_workers()
                    self._check_stop()
                    warnings.check()
                    if self._started_at is not None:
                        on_progress(self.tally)
        return self.tally

    def _start_workers(self, cleanup: ExitStack) -> None:
        graph, arrays = self._graph, ArrayStore()
        cleanup.callback(os.close, arrays.descriptor)
        slots = {}
        for name, plan in graph.nodes.items():
            for port, spec in plan.context.outputs.items():
                slots[name, port] = create_slots(name, spec, graph.slots(name, port))
                cleanup.callback(os.close, slots[name, port])
            assignment = Assignment(
                plan.import_path,
                plan.settings,
                str(graph.folder),
                replace(plan.context, shared={}),
                self._switchboard.address,
                self._switchboard.new_identity(),
                {
                    link.input: slots[link.producer, link.port]
                    for link in graph.links
                    if link.consumer == name
                },
                {port: slots[name, port] for port in plan.context.outputs},
            )
            self._workers[name] = WorkerProcess(assignment, arrays)
            self._names[self._workers[name].identity] = name

    def _send(self, name: str, *event: Any) -> None:
        self._switchboard.send(self._workers[name].identity, *event)

    def _handle(self, name: str, verb: str, *arguments: Any) -> None:
        plan = self._graph.nodes[name]
        if verb == protocol.PUBLISH:
            self._router.publish(name, arguments[0], arguments[1], Header(*arguments[2]))
            if plan.is_source:
                self.tally.captured[name] += 1
        elif verb == protocol.DONE:
            header = self._router.done(name, arguments[0])
            self.tally.busy_seconds[name] += arguments[1]
            if header and header.part == plan.context.inputs[arguments[0]].parts - 1:
                self.tally.processed[name] += 1
        elif verb == protocol.SKIPPED:
            gap = Gap(*arguments[0])
            self._router.skip(name, gap)
            if plan.is_source:
                self.tally.captured[name] += gap.length
                self.tally.dropped[name] += gap.length
        elif verb == protocol.READY:
            self._starting.remove(name)
            if not self._starting:
                self._begin_capture()
        elif verb == protocol.FINISHED:
            self._running.remove(name)
            self._router.finished(name)
        elif verb == protocol.FAILED:
            is_input_at_fault, message = arguments
            raise (InputError if is_input_at_fault else RunError)(f"node `{name}`: {message}")

    def _begin_capture(self) -> None:
        self._router.start()
        self._tell_sources(protocol.GO)
        self._started_at = time.monotonic()
        log.info("running", pids={name: worker.pid for name, worker in self._workers.items()})

    def _tell_sources(self, verb: str) -> None:
        for name in self._running:
            if self._graph.nodes[name].is_source:
                self._send(name, verb)

    def _check_workers(self) -> None:
        for name in self._running:
            if cause := self._workers[name].cause_of_death():
                raise RunError(f"node `{name}` {cause}")

    def _check_stop(self) -> None:
        if not self._stop_requests:
            return
        if self._starting:
            raise KeyboardInterrupt
        if self._drain_deadline is None:
            log.info("stopping; interrupt again to give up what is queued")
            self._drain_deadline = time.monotonic() + _DRAIN_SECONDS
            self.tally.stopped_early = any(self._has_an_end(name) for name in self._running)
            self._tell_sources(protocol.END)
        if self._stop_requests > 1 or time.monotonic() > self._drain_deadline:
            raise RunError(f"gave up waiting for: {', '.join(sorted(self._running))}")

    def _has_an_end(self, name: str) -> bool:
        plan = self._graph.nodes[name]
        return plan.is_source and not plan.live and all(spec.length for spec in plan.context.outputs.values())

    def _end_workers(self) -> None:
        for name in self._running & set(self._workers):
            self._send(name, protocol.ABORT)
        deadline = time.monotonic() + _EXIT_SECONDS
        for name, worker in self._workers.items():
            worker.end_by(0 if name in self._starting else deadline)
