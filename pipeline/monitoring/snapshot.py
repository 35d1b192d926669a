"""Puts a running graph's state into JSON values, as docs/status.md describes them."""

from __future__ import annotations

import os
import time
from dataclasses import asdict
from typing import Any

from subframes.pipeline.graph.model import Link
from subframes.pipeline.monitoring.stats import RunStats
from subframes.pipeline.monitoring.vitals import BUSY_SINCE_NS
from subframes.pipeline.status import Status
from subframes.pipeline.supervisor.pool import WorkerPool
from subframes.pipeline.supervisor.replica import Replica, State


def snapshot(pool: WorkerPool, stats: RunStats, state: str, seconds: float) -> Status:
    graph = pool.graph
    links = [_link(pool, link) for link in graph.links]
    return {
        "run": pool.run,
        "pid": os.getpid(),
        "config": str(graph.config),
        "host": graph.host,
        "state": state,
        "healthy": state != "starting" and not stats.problems and not stats.graph_problems,
        "problems": list(stats.graph_problems.values()),
        "seconds": seconds,
        "nodes": {
            name: _node(pool, stats, name, [link for link in links if link["consumer"] == name])
            for name in graph.nodes
        },
        "links": links,
    }


def _link(pool: WorkerPool, link: Link) -> dict[str, Any]:
    spec, in_hand = pool.graph.spec(link), pool.graph.capacity(link) - link.size
    messages = 0 if link.is_observed else pool.wiring.links[link.consumer, link.input].messages()
    return {
        **asdict(link),
        **{key: getattr(spec, key) for key in ("kind", "shape", "dtype", "parts")},
        "waiting": min(max(0, messages - in_hand), link.size),
    }


def _node(pool: WorkerPool, stats: RunStats, name: str, links: list[dict[str, Any]]) -> dict[str, Any]:
    plan = pool.graph.nodes[name]
    replicas = [{"state": _state(x), "pid": x.worker and x.worker.pid} for x in pool.replicas_of(name)]
    workers = [x.worker for x in pool.everyone() if x.name == name and x.worker]
    busy_since = min(filter(None, (x.vitals.words[BUSY_SINCE_NS] for x in workers)), default=None)
    problems = [stats.problems[replica_id] for replica_id in plan.replica_ids if replica_id in stats.problems]
    return {
        "type": plan.type,
        **next((replica for replica in replicas if replica["state"] == "running"), replicas[0]),
        "replicas": replicas,
        "live": plan.live,
        "takes_trigger": plan.takes_trigger,
        "processed": stats.captured[name] - stats.dropped[name] if plan.is_source else stats.processed[name],
        **stats.paces[name].recent(),
        "busy_seconds": stats.busy_seconds.get(name, 0.0),
        "busy_for": busy_since and max(0, time.monotonic_ns() - busy_since) / 1e9,
        "queue": {key: sum(link[key] for link in links) for key in ("waiting", "size")} if links else None,
        "dropped": stats.dropped[name],
        "restarts": stats.restarts[name],
        "problem": "; ".join(dict.fromkeys(problems)) or None,
        "folders": [str(folder) for folder in plan.written_folders],
        "figures": stats.figures.get(name, {}),
    }


def _state(replica: Replica) -> str:
    if replica.is_over:
        return "ended"
    return "down" if replica.failure else "running" if replica.state is State.UP else "starting"
