"""The supervisor's handle on one worker: its process, its control channel and its counts."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import replace

from subframes.pipeline.graph.model import Graph, NodePlan
from subframes.pipeline.monitoring import vitals
from subframes.pipeline.monitoring.stats import RunStats
from subframes.pipeline.node import Resume
from subframes.pipeline.supervisor.child import ChildProcess
from subframes.pipeline.transport.control import Bell, ControlChannel
from subframes.pipeline.transport.shared_memory import Descriptor
from subframes.pipeline.worker.config import WorkerConfig

# When cores or memory run short, all but capture and raw recording give way.
_NICENESS, _OBSERVER_NICENESS = 10, 19
_OOM_SCORE = 500


class WorkerProcess(ChildProcess):
    def __init__(
        self, graph: Graph, name: str, replica: int, run: str, resume: Resume | None, bell: Bell
    ) -> None:
        plan = graph.nodes[name]
        self._name, replica_id, niceness = name, plan.replica_ids[replica], _niceness(graph, plan)
        self._counted: Counter[int] = Counter()
        context = replace(plan.context, run=plan.context.run or run, resume=resume)
        config = WorkerConfig(
            plan.import_path, plan.settings, str(graph.folder), context, replica_id, replica, niceness
        )
        # It goes in a file rather than an argument, which other users could read.
        config_file = Descriptor.of_memory("config", config.encode(graph.arrays))
        self.vitals = vitals.Vitals(Descriptor.of_memory("vitals"))
        self.channel, other_end = ControlChannel.create()
        files = (config_file, graph.arrays.descriptor, self.vitals.descriptor, bell.descriptor)
        gpu = plan.gpus[replica % len(plan.gpus)] if plan.gpus else None
        with other_end:
            super().__init__(
                replica_id,
                "subframes.pipeline.worker.loop:work",
                [*(file.number for file in files), other_end.fileno()],
                _OOM_SCORE if niceness else 0,
                _thread_limits(context.threads) | _only_gpu(gpu),
            )

    def count_into(self, stats: RunStats) -> None:
        """Adds what it has done since this was last called."""
        name, words, counted = self._name, self.vitals.words, self._counted
        totals = {
            vitals.CAPTURED: stats.captured,
            vitals.PROCESSED: stats.processed,
            vitals.DROPPED: stats.dropped,
        }
        for word, total in totals.items():
            if new := words[word] - counted[word]:
                counted[word] += new
                total[name] += new
        if new := words[vitals.BUSY_NS] - counted[vitals.BUSY_NS]:
            counted[vitals.BUSY_NS] += new
            stats.busy_seconds[name] += new / 1e9
        stats.paces[name].extend(self.vitals.new_samples())


def _niceness(graph: Graph, plan: NodePlan) -> int:
    if plan.observes:
        return _OBSERVER_NICENESS
    return _NICENESS if plan.context.behind_live_source and not graph.is_on_raw_path(plan.context.name) else 0


def _only_gpu(gpu: str | None) -> dict[str, str]:
    """Any library in the process then takes that GPU for the first."""
    if gpu is None:
        return {}
    is_numbered_already = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"} & set(os.environ)
    as_nvidia_smi = {} if is_numbered_already else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return {"CUDA_VISIBLE_DEVICES": gpu, **as_nvidia_smi}


def _thread_limits(threads: int) -> dict[str, str]:
    # Each library would otherwise start a spinning thread for every core, in every process.
    return {
        "NUMBA_NUM_THREADS": str(threads),
        "OMP_NUM_THREADS": str(threads),
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_NUM_THREADS": "1",
    }
