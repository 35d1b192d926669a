"""Puts a running graph's state into JSON values, as docs/graphs.md describes them."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any

from subframes.pipeline.monitoring.stats import RunStats
from subframes.pipeline.status import Status
from subframes.pipeline.supervisor.pool import WorkerPool
from subframes.pipeline.supervisor.replica import State

_STATES = {State.STARTING: "starting", State.UP: "running", State.DOWN: "down", State.ENDED: "ended"}


def snapshot(pool: WorkerPool, stats: RunStats, run: str, state: str, seconds: float) -> Status:
    graph = pool.graph
    links = [
        {
            **asdict(link),
            **{key: getattr(graph.spec(link), key) for key in ("kind", "shape", "dtype", "parts")},
            "waiting": pool.waiting(link),
        }
        for link in graph.links
    ]
    return {
        "run": run,
        "pid": os.getpid(),
        "config": str(graph.config),
        "host": graph.host,
        "state": state,
        "healthy": state != "starting" and not stats.problems,
        "seconds": seconds,
        "nodes": {
            name: _node(pool, stats, name, [link for link in links if link["consumer"] == name])
            for name in graph.nodes
        },
        "links": links,
    }


def _node(pool: WorkerPool, stats: RunStats, name: str, links: list[dict[str, Any]]) -> dict[str, Any]:
    plan = pool.graph.nodes[name]
    replicas = [
        {
            "state": _STATES.get(replica.state, "down" if replica.failure else "ended"),
            "pid": replica.worker and replica.worker.pid,
        }
        for replica in pool.replicas_of(name)
    ]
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
        "queue": {key: sum(link[key] for link in links) for key in ("waiting", "size")} if links else None,
        "dropped": stats.dropped[name],
        "restarts": stats.restarts[name],
        "problem": "; ".join(dict.fromkeys(problems)) or None,
        "folders": [str(folder) for folder in plan.written_folders],
        "figures": stats.figures.get(name, {}),
    }
