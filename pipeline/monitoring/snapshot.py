"""Puts a running graph's state into JSON values, as docs/graphs.md describes them."""

from __future__ import annotations

import os
from dataclasses import asdict
from typing import Any

from subframes.pipeline.monitoring.stats import Tally
from subframes.pipeline.status import Status
from subframes.pipeline.supervisor.pool import Crew
from subframes.pipeline.supervisor.replica import State

_STATES = {State.STARTING: "starting", State.UP: "running", State.DOWN: "down", State.ENDED: "ended"}


def snapshot(crew: Crew, tally: Tally, run: str, state: str, seconds: float) -> Status:
    graph = crew.graph
    links = [
        {
            **asdict(link),
            **{key: getattr(graph.spec(link), key) for key in ("kind", "shape", "dtype", "parts")},
            "waiting": crew.waiting(link),
        }
        for link in graph.links
    ]
    return {
        "run": run,
        "pid": os.getpid(),
        "config": str(graph.config),
        "host": graph.host,
        "state": state,
        "healthy": state != "starting" and not tally.problems,
        "seconds": seconds,
        "nodes": {
            name: _node(crew, tally, name, [link for link in links if link["consumer"] == name])
            for name in graph.nodes
        },
        "links": links,
    }


def _node(crew: Crew, tally: Tally, name: str, links: list[dict[str, Any]]) -> dict[str, Any]:
    plan = crew.graph.nodes[name]
    replicas = [
        {
            "state": _STATES.get(keeper.state, "down" if keeper.failure else "ended"),
            "pid": keeper.worker and keeper.worker.pid,
        }
        for keeper in crew.keepers_of(name)
    ]
    problems = [tally.problems[seat] for seat in plan.seats if seat in tally.problems]
    return {
        "type": plan.type,
        **next((replica for replica in replicas if replica["state"] == "running"), replicas[0]),
        "replicas": replicas,
        "live": plan.live,
        "processed": tally.captured[name] - tally.dropped[name] if plan.is_source else tally.processed[name],
        **tally.paces[name].recent(),
        "busy_seconds": tally.busy_seconds.get(name, 0.0),
        "queue": {key: sum(link[key] for link in links) for key in ("waiting", "size")} if links else None,
        "dropped": tally.dropped[name],
        "restarts": tally.restarts[name],
        "problem": "; ".join(dict.fromkeys(problems)) or None,
        "folders": [str(folder) for folder in plan.written_folders],
        "figures": tally.figures.get(name, {}),
    }
