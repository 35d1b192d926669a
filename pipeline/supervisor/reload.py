"""Takes on a config that is read again, or a stream from another host, and goes back if that fails."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline.graph.model import Graph
from subframes.pipeline.supervisor.planning import Planning
from subframes.pipeline.supervisor.pool import WorkerPool
from subframes.pipeline.supervisor.replica import Replica, State
from subframes.pipeline.supervisor.wiring import Wiring
from subframes.pipeline.transport import control
from subframes.pipeline.transport.shared_memory import Descriptor

_PLANNING_SECONDS = 45.0
_OVERDUE_SECONDS = 10.0

OnOutcome = Callable[[str | None], None]
"""It is given the reason for a refusal, or None."""


class Reloader:
    """A reload goes through planning, the start of any overlapping sources, and the switch."""

    def __init__(self, pool: WorkerPool, problems: dict[str, str]) -> None:
        """A refusal stands in `problems` until a reload succeeds."""
        self._pool, self._problems = pool, problems
        self._step: Callable[[], None] | None = None
        self._planning: Planning | None = None
        self._receiver: str | None = None
        """The one whose offer is the cause, if any."""
        self._offers: dict[str, Descriptor] = {}
        """By receiver, what the running graph was planned with."""

    @property
    def is_busy(self) -> bool:
        return self._step is not None

    @property
    def may_begin(self) -> bool:
        """Whether a new reload can begin. It takes the place of one that seems stuck."""
        is_overdue = self.is_busy and time.monotonic() > self._began + _OVERDUE_SECONDS
        is_settled = not (self._pool.outgoing or self._pool.wiring.leaving)
        return is_settled and (not self.is_busy or (is_overdue and not self._receiver))

    def begin(self, overrides: Sequence[str] | None = None, on_outcome: OnOutcome = lambda _: None) -> None:
        self.cancel("a newer reload took its place")
        self._receiver, self._on_outcome, self._new_offers = None, on_outcome, self._offers
        self._plan(before=None, text=None, **{} if overrides is None else {"overrides": tuple(overrides)})

    def take_offer(self, receiver: str, offer: Descriptor | None) -> None:
        self._receiver, self._on_outcome = receiver, lambda _: None
        others = {name: other for name, other in self._offers.items() if name != receiver}
        self._new_offers = others | ({receiver: offer} if offer else {})
        self._plan(before=self._pool.graph)

    def advance(self) -> None:
        if self._step:
            self._step()

    def cancel(self, cause: str) -> None:
        """Ends a reload that has not taken effect. One that has is left as it stands."""
        if self._step:
            self._step = None
            self._pool.cancel_standby()
            for replica in self._pool.replicas.values():
                replica.is_pending_rollback = False
            self._on_outcome(cause)
        self._end_planning()

    def _plan(self, before: Graph | None, **changes: object) -> None:
        self._undone_for: str | None = None
        self._began = time.monotonic()
        origin = self._pool.graph.origin
        assert origin
        try:
            origin = replace(origin, host=self._pool.graph.host, **changes)  # type: ignore[arg-type]
            self._planning, self._step = Planning(origin, self._new_offers, before), self._await_plan
        except OSError as error:
            self._refuse(str(error))

    def _end_planning(self) -> None:
        if self._planning:
            self._planning.close()
        self._planning = None

    def _await_plan(self) -> None:
        pool, planning = self._pool, self._planning
        assert planning
        if not planning.is_done:
            if time.monotonic() > self._began + _PLANNING_SECONDS:
                self._refuse(f"checking the config took more than {_PLANNING_SECONDS:g} s")
            return
        if pool.standby:  # Those of a cancelled reload are not gone yet.
            return
        try:
            if any(x.is_over for x in pool.replicas.values()) and not self._receiver:
                raise RunError("a stream has already ended")
            wiring = Wiring(planning.result(), pool.wiring)
        except Exception as error:  # Whatever the new config holds, the running graph goes on.
            self._refuse(str(error) if isinstance(error, InputError | RunError) else repr(error))
            return
        self._end_planning()
        assert wiring.diff
        self._diff, old, new = wiring.diff, wiring.diff.old, wiring.graph
        if new.metrics != old.metrics:
            log.warning("a change to `metrics` takes effect at the next start")
        replaced = [name for name in self._diff.to_start if name in old.nodes]
        pool.prepare(wiring, [x for x in replaced if old.nodes[x].can_overlap and new.nodes[x].can_overlap])
        self._step = lambda: self._await_standby(wiring)

    def _await_standby(self, wiring: Wiring) -> None:
        pool = self._pool
        if failure := next((replica.failure for replica in pool.standby if replica.failure), None):
            self._refuse(f"a new node could not start: {failure}")
        elif all(replica.state is State.UP for replica in pool.standby):
            # A node that was failing before says nothing about the new config.
            failing = {x.name for x in pool.replicas.values() if x.outage or not x.has_been_ready}
            pool.switch(wiring)
            pool.has_reloaded |= not self._receiver
            for replica in self._new_replicas():
                is_new = not replica.has_been_ready and replica.name not in failing
                replica.is_pending_rollback = is_new and self._can_be_undone(replica)
            self._step = self._await_start

    def _can_be_undone(self, replica: Replica) -> bool:
        # Part of a stream from a file may have been taken already, and raw recording goes on regardless.
        return not self._receiver or (replica.plan.is_restarted and not replica.plan.context.keeps_trying)

    def _new_replicas(self) -> list[Replica]:
        assert self._pool.wiring.diff
        return [
            replica for name in self._pool.wiring.diff.to_start for replica in self._pool.replicas_of(name)
        ]

    def _await_start(self) -> None:
        pool, replicas = self._pool, self._new_replicas()
        failed = next((x for x in replicas if x.is_pending_rollback and x.failure), None)
        if pool.outgoing or pool.wiring.leaving:
            for replica in pool.outgoing if failed and pool.graph.is_on_raw_path(failed.name) else []:
                if not replica.plan.is_raw_recorder:  # Going back must not wait for a solver either.
                    replica.kill()
        elif failed:
            self._go_back(str(failed.failure))
        elif all(x.has_been_ready or x.is_over or pool.replicas[x.name].outage or x.outage for x in replicas):
            self._conclude()

    def _go_back(self, cause: str) -> None:
        log.warning("going back to the config before", cause=cause)
        self._undone_for = f"a new node could not start: {cause}"
        try:
            self._pool.switch(Wiring(self._diff.old, self._pool.wiring))
        except (RunError, OSError) as error:
            for replica in self._pool.replicas.values():
                replica.is_pending_rollback = False
            self._refuse(f"{self._undone_for}; going back failed too: {error}")

    def _conclude(self) -> None:
        if self._undone_for:
            self._refuse(self._undone_for)
            return
        self._step, self._offers = None, self._new_offers
        if not self._receiver:
            self._problems.pop("reload", None)
        event = "stream changed" if self._receiver else "reloaded"
        log.info(event, stopped=self._diff.to_stop, started=self._diff.to_start)
        self._on_outcome(None)

    def _refuse(self, cause: str) -> None:
        self._step = None
        self._end_planning()
        self._pool.cancel_standby()
        if not self._receiver:
            self._problems["reload"] = (
                f"the last reload was refused, so the config before it still runs: {cause}"
            )
            log.error("not reloaded", cause=cause)
            self._on_outcome(cause)
        elif offer := self._new_offers.get(self._receiver):
            digest = hashlib.sha256(offer.read()).hexdigest()
            self._pool.replicas[self._receiver].send(control.REFUSED, digest, cause[:1000])
