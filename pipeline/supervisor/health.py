"""Finds what is wrong with each node, for the status and the log."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator

from subframes.logs import log
from subframes.pipeline.graph.model import NodePlan
from subframes.pipeline.monitoring import vitals
from subframes.pipeline.monitoring.stats import RunStats
from subframes.pipeline.supervisor.policy import START_SECONDS
from subframes.pipeline.supervisor.pool import WorkerPool
from subframes.pipeline.supervisor.replica import Replica, State

LOSS_SECONDS = 60.0
_STALL_SECONDS, _FILE_STALL_SECONDS, _STALL_FACTOR = 2.0, 30.0, 5
_SILENCE_SECONDS, _SILENCE_FRAMES, _FIRST_FRAME_SECONDS = 2.0, 5, 5.0
_LOG_SECONDS = 1.0
_OWN = "reported: "


class Health:
    def __init__(self, pool: WorkerPool, stats: RunStats) -> None:
        self._pool, self._stats = pool, stats
        self._logged: defaultdict[str, dict[str, tuple[str, float]]] = defaultdict(dict)
        """By replica and key, each problem as it was last logged, and when."""
        self._reports: dict[str, tuple[object, dict[str, str]]] = {}
        self._dropped: dict[str, int] = {}
        self._losses: defaultdict[str, deque[tuple[float, str, int]]] = defaultdict(deque)
        """By raw recorder: when, where and how many."""

    def check(self) -> None:
        pool, stats = self._pool, self._stats
        self._note_losses()
        replicas = pool.replicas | {x.replica_id: x for x in pool.outgoing if x.replica_id in pool.replicas}
        for replica_id, replica in replicas.items():
            problems = dict(self._problems(replica, self._logged[replica_id].keys()))
            self._log_changes(replica_id, problems)
            if problems:
                stats.problems[replica_id] = "; ".join(problems.values())
            else:
                stats.problems.pop(replica_id, None)
        for table in (stats.problems, stats.figures, self._logged, self._reports):
            for gone in table.keys() - replicas.keys():
                del table[gone]

    def _problems(self, replica: Replica, known: Collection[str]) -> Iterator[tuple[str, str]]:
        yield from self._reported(replica).items()
        if replica.outage:
            yield "down", f"is down: {replica.outage}"
        elif replica.state is State.STARTING and replica.in_state_for > START_SECONDS:
            if self._pool.is_capturing:
                yield "starting", f"has not started after {replica.in_state_for:.0f} s"
        elif replica.state is State.UP and replica.is_wired:
            if self._is_stalled(replica, "stalled" in known):
                yield "stalled", f"has been stalled for {replica.silence:.0f} s"
            elif _is_silent(replica):
                yield "silent", f"has captured nothing for {replica.since_job:.0f} s"
        if losses := self._losses.get(replica.replica_id):
            count, places = sum(x[2] for x in losses), ", ".join(dict.fromkeys(x[1] for x in losses))
            yield "loss", f"lost {count} raw measurement{'s' * (count > 1)} in the last minute, at {places}"

    def _reported(self, replica: Replica) -> dict[str, str]:
        version, problems = self._reports.get(replica.replica_id, (None, {}))
        if not (worker := replica.worker):
            return problems if replica.state is State.ENDED else {}
        if version != (latest := (worker.pid, worker.vitals.version)):
            reported, figures = worker.vitals.read_report()
            problems = {_OWN + key: text for key, text in reported.items()}
            self._reports[replica.replica_id] = latest, problems
            if figures or replica.number == 0:
                self._stats.figures[replica.name] = figures
        return problems

    def _is_stalled(self, replica: Replica, was_stalled: bool) -> bool:
        """Whether it has shown no life for much longer than its work on a message takes."""
        if replica.silence <= _STALL_SECONDS or not replica.worker:
            return False
        if replica.worker.vitals.words[vitals.IS_FINISHING]:  # Closing a file may take longer than a message.
            return False
        limit = _STALL_SECONDS if replica.plan.is_restarted else _FILE_STALL_SECONDS
        is_working = replica.worker.vitals.words[vitals.ACTIVITY] == vitals.Activity.WORKING
        if replica.plan.live:  # It may wait for each frame in a call of its own.
            limit = max(limit, _silence_limit(replica.plan) or 0)
        elif is_working and not replica.plan.is_raw_recorder:
            usual = self._stats.paces[replica.name].usual_work()
            limit = max(limit, replica.start_seconds if usual is None else _STALL_FACTOR * usual)
        # A process that only lacks a core is slow rather than stalled, so it gets longer.
        is_slow = replica.silence < 3 * limit and not was_stalled and replica.worker.is_computing()
        return replica.silence > limit and not is_slow

    def _note_losses(self) -> None:
        now, graph = time.monotonic(), self._pool.graph
        new = {name: count - self._dropped.get(name, 0) for name, count in self._stats.dropped.items()}
        self._dropped = dict(self._stats.dropped)
        for recorder, path in graph.raw_paths_by_recorder.items():
            losses = self._losses[recorder]
            losses.extend((now, name, new[name]) for name in sorted(path) if new.get(name))
            while losses and losses[0][0] < now - LOSS_SECONDS:
                losses.popleft()

    def _log_changes(self, replica_id: str, problems: dict[str, str]) -> None:
        logged, now = self._logged[replica_id], time.monotonic()
        for key, text in problems.items():
            before, when = logged.get(key, (None, 0.0))
            if before is None or (key.startswith(_OWN) and text != before and now > when + _LOG_SECONDS):
                logged[key] = text, now
                if key != "down":  # The failure itself has been logged.
                    log.error("unhealthy", node=replica_id, problem=text)
        for key in logged.keys() - problems.keys():
            log.info("problem solved", node=replica_id, problem=logged.pop(key)[0])
            if not logged:
                log.info("healthy again", node=replica_id)


def _silence_limit(plan: NodePlan) -> float | None:
    rate = next((spec.rate for spec in plan.context.outputs.values()), None)
    return plan.silence_seconds or (rate and max(_SILENCE_SECONDS, _SILENCE_FRAMES / rate))


def _is_silent(replica: Replica) -> bool:
    plan = replica.plan
    if not plan.live or not replica.worker or (plan.may_be_idle and not plan.silence_seconds):
        return False
    if not (limit := _silence_limit(plan)):
        return False
    has_captured = replica.worker.vitals.words[vitals.JOBS]
    return replica.since_job > (limit if has_captured else max(limit, _FIRST_FRAME_SECONDS))
