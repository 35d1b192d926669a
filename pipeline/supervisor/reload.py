"""Replaces the nodes that a config read again, or a stream from another host, has changed."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from subframes.logs import log
from subframes.pipeline.graph.diff import GraphDiff
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.remote.stream_info import decode_offer, digest_of
from subframes.pipeline.supervisor.pool import WorkerPool
from subframes.pipeline.supervisor.replica import Replica, State

_RETIRE_SECONDS = 30.0


class Reloader:
    def __init__(self, graph: Graph, pool: WorkerPool, read: Callable[[], Graph]) -> None:
        self._graph, self._pool, self._read = graph, pool, read
        self._reading: Future[Graph] | None = None
        self._swap: GraphDiff | None = None
        self._deadline = 0.0
        self._offered: tuple[str, bytearray] | None = None
        """The receiver and its offer, if those are the cause."""

    @property
    def is_busy(self) -> bool:
        return bool(self._reading or self._swap)

    def begin(self) -> None:
        self._offered = None
        self._plan(lambda: self._read().with_offers(self._graph.offers))

    def take_offer(self, receiver: str, encoded: bytearray) -> None:
        self._offered = receiver, encoded
        others = {name: offer for name, offer in self._graph.offers.items() if name != receiver}
        self._plan(
            lambda: self._graph.with_offers(others | ({receiver: decode_offer(encoded)} if encoded else {}))
        )

    def is_pending_rollback(self, replica: Replica) -> bool:
        """Whether the node is new, and its failure to start would undo the reload."""
        swap = self._swap
        is_new = bool(swap and swap.is_applied and not swap.undone_for and replica.name in swap.to_start)
        # Part of a stream from a file may have been taken already, so that cannot be undone.
        return is_new and (replica.plan.is_restarted or not self._offered) and not replica.has_been_ready

    def advance(self) -> None:
        if self._reading and self._reading.done():
            reading, self._reading = self._reading, None
            if error := reading.exception():
                self._give_up(str(error))
            elif self._pool.in_state(State.ENDED) and not self._offered:
                self._give_up("a stream has already ended")
            else:
                self._swap = GraphDiff(self._graph, reading.result())
                if self._swap.new.metrics != self._swap.old.metrics:
                    log.warning("a change to `metrics` takes effect at the next start")
        if self._swap and not self._swap.is_applied:
            self._retire_next(self._swap)
        elif self._swap:
            self._await_arrivals(self._swap)

    def _plan(self, plan: Callable[[], Graph]) -> None:
        # In a thread, since no message moves while the supervisor's own is busy.
        reader = ThreadPoolExecutor(1, "reload")
        self._reading = reader.submit(plan)
        reader.shutdown(wait=False)

    def _give_up(self, cause: str) -> None:
        if not self._offered:
            log.error("not reloaded", cause=cause)
            return
        receiver, encoded = self._offered
        self._pool.refuse_offer(receiver, digest_of([memoryview(encoded)]), cause)

    def _retire_next(self, swap: GraphDiff) -> None:
        while not swap.retiring or all(x.state is State.ENDED for x in self._pool.replicas_of(swap.retiring)):
            if not swap.to_retire:
                self._pool.apply(swap)
                self._graph, swap.is_applied = swap.new, True
                return
            swap.retiring, self._deadline = swap.to_retire.pop(0), time.monotonic() + _RETIRE_SECONDS
            self._pool.retire(swap.retiring, swap.keeps_waiting_messages)
        if time.monotonic() > self._deadline:  # It may be waiting for a consumer that is down.
            for replica in self._pool.replicas_of(swap.retiring):
                replica.kill()

    def _await_arrivals(self, swap: GraphDiff) -> None:
        replicas = [replica for name in swap.to_start for replica in self._pool.replicas_of(name)]
        failures = [
            x.failure for x in replicas if x.state is State.DOWN and x.failure and not x.has_been_ready
        ]
        if failures and not swap.undone_for:
            log.warning("going back to the config before", cause=str(failures[0]))
            self._swap = GraphDiff(swap.new, swap.old, undone_for=str(failures[0]))
        elif failures or all(replica.has_been_ready or replica.state is State.ENDED for replica in replicas):
            if swap.undone_for:
                self._give_up(f"a new node could not start: {swap.undone_for}")
            else:
                log.info(
                    "stream changed" if self._offered else "reloaded",
                    stopped=swap.to_stop,
                    started=swap.to_start,
                )
            self._swap = None
