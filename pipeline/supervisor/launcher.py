"""Owns a run's shared memory, and starts workers with their share of it."""

from __future__ import annotations

import os
import secrets
import time
from collections.abc import Collection
from dataclasses import replace

from subframes.pipeline.graph.model import Graph, NodePlan
from subframes.pipeline.node import Resume
from subframes.pipeline.supervisor.worker_process import WorkerProcess
from subframes.pipeline.transport.shared_memory import ArrayStore, reserve_slots
from subframes.pipeline.worker.config import WorkerConfig

# Behind a live source, all but capture and the master copy give way when the cores run short.
_NICENESS, _OBSERVER_NICENESS = 10, 19


class Launcher:
    def __init__(self) -> None:
        self.run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
        self._slots: dict[tuple[str, str], int] = {}
        self._arrays = ArrayStore()

    def adopt(self, graph: Graph, kept_outputs: Collection[tuple[str, str]]) -> None:
        """Workers that go on running keep what they have mapped."""
        self.close(kept_outputs)
        self._graph, self._arrays = graph, ArrayStore()
        for name, plan in graph.nodes.items():
            for port, spec in plan.context.outputs.items():
                if (name, port) not in self._slots:
                    self._slots[name, port] = os.memfd_create(f"subframes-{name[:48]}")
                reserve_slots(self._slots[name, port], spec, graph.slots(name, port))

    def launch(self, name: str, replica_id: str, resume: Resume | None, channel: int) -> WorkerProcess:
        graph, plan = self._graph, self._graph.nodes[name]
        worker_config = WorkerConfig(
            plan.import_path,
            plan.settings,
            str(graph.folder),
            replace(
                plan.context,
                config={},
                siblings=[],
                peers={},
                config_path=None,
                run=plan.context.run or self.run,
                resume=resume,
            ),
            replica_id,
            channel,
            {
                link.input: self._slots[link.producer, link.port]
                for link in graph.links
                if link.consumer == name
            },
            {port: self._slots[name, port] for port in plan.context.outputs},
            _niceness(plan),
        )
        gpu = plan.gpus[plan.replica_ids.index(replica_id) % len(plan.gpus)] if plan.gpus else None
        return WorkerProcess(worker_config, self._arrays, gpu)

    def close(self, kept_outputs: Collection[tuple[str, str]] = ()) -> None:
        os.close(self._arrays.descriptor)
        for key in set(self._slots) - set(kept_outputs):
            os.close(self._slots.pop(key))


def _niceness(plan: NodePlan) -> int:
    if plan.observes:
        return _OBSERVER_NICENESS
    return _NICENESS if plan.context.behind_live_source and not plan.is_raw_recorder else 0
