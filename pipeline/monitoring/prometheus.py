"""A graph's status as Prometheus metrics."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from subframes.pipeline.status import Status

_Reading = tuple[str, Callable[[dict[str, Any]], float | None]]

_COUNTERS: dict[str, _Reading] = {
    "processed": ("Measurements captured or dealt with.", lambda node: node["processed"]),
    "dropped": ("Measurements dropped at this node.", lambda node: node["dropped"]),
    "restarts": ("Restarts after a crash or a hang.", lambda node: node["restarts"]),
    "busy_seconds": ("Time spent on work, without waits.", lambda node: node["busy_seconds"]),
}
_GAUGES: dict[str, _Reading] = {
    "node_up": ("Whether the node runs.", lambda node: node["state"] == "running"),
    "node_healthy": ("Whether the node has no problem.", lambda node: not node["problem"]),
    "busy_for_seconds": ("Time spent on the message in hand.", lambda node: node["busy_for"] or 0),
    "queue_waiting": ("Messages that wait.", lambda node: node["queue"] and node["queue"]["waiting"]),
    "queue_size": ("Messages that may wait.", lambda node: node["queue"] and node["queue"]["size"]),
    "latency_median_seconds": (
        "Recent time from capture until the node is done.",
        lambda node: node["latency"] and node["latency"]["median"],
    ),
    "latency_p99_seconds": (
        "The 99th percentile of that time.",
        lambda node: node["latency"] and node["latency"]["p99"],
    ),
}


class StatusMetrics(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, nodes = self._status, self._status["nodes"]
        yield GaugeMetricFamily("subframes_healthy", "Whether it runs with no problem.", status["healthy"])
        yield GaugeMetricFamily("subframes_running_seconds", "Time since capture began.", status["seconds"])
        for kind, readings in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for metric, (meaning, read) in readings.items():
                family = kind(f"subframes_{metric}", meaning, labels=["node", "type"])
                for name, node in nodes.items():
                    if (value := read(node)) is not None:
                        family.add_metric([name, node["type"]], value)
                yield family
        figures = GaugeMetricFamily(
            "subframes_figure", "A number that a node shows.", labels=["node", "name"]
        )
        for name, node in nodes.items():
            for figure, value in node["figures"].items():
                if not isinstance(value, str):
                    figures.add_metric([name, figure], value)
        yield figures
