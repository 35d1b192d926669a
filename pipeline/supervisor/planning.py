"""Plans a graph in a process of its own.

So the user's code is read afresh, its crash or hang cannot harm a running graph, and the libraries that
checking needs do not stay in the supervisor's memory.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from subframes.errors import InputError, RunError
from subframes.pipeline.graph.origin import Origin
from subframes.pipeline.supervisor.child import ChildProcess

if TYPE_CHECKING:
    from subframes.pipeline.graph.model import Graph
    from subframes.pipeline.transport.shared_memory import Descriptor

_OOM_SCORE = 1000


class Planning:
    """This imports little before the child starts, so that the two processes load their libraries at once."""

    def __init__(
        self, origin: Origin, offers: Mapping[str, Descriptor] = {}, before: Graph | None = None
    ) -> None:
        """`offers` holds what other hosts offer, by receiver. Nodes that none touches stay as `before`."""
        self._files = [os.fdopen(os.memfd_create("subframes-plan"), "r+b") for _ in range(3)]
        numbers = {name: offer.number for name, offer in offers.items()}
        request: dict[str, object] = {"origin": asdict(origin), "offers": numbers, "before": None}
        inherited = list(numbers.values())
        if before:
            from subframes.pipeline.graph.serialise import encode_graph

            inherited.append(before.arrays.descriptor.number)
            request["before"] = encode_graph(before, before.arrays).decode(), inherited[-1]
        self._files[0].write(json.dumps(request).encode())
        self._files[0].flush()
        descriptors = [*(file.fileno() for file in self._files), *inherited]
        self._process = ChildProcess("planner", f"{__name__}:plan", descriptors, _OOM_SCORE)

    @property
    def is_done(self) -> bool:
        return self._process.is_gone

    def result(self) -> Graph:
        """Waits for the graph. Raises `InputError` or `RunError` if there is none."""
        from subframes.pipeline.graph.serialise import decode_graph
        from subframes.pipeline.transport.shared_memory import ArrayStore, Descriptor

        self._process.wait()
        _, result, arrays = (Descriptor(os.dup(file.fileno())) for file in self._files)
        outcome, _, text = result.read().partition(b" ")
        if outcome == b"graph":
            return decode_graph(text, ArrayStore(arrays))
        if outcome == b"refused":
            raise InputError(json.loads(text))
        raise RunError(json.loads(text) if text else f"checking the config {self._process.cause_of_death()}")

    def close(self) -> None:
        self._process.end_by(0)
        for file in self._files:
            file.close()


def plan(request_file: int, result_file: int, arrays_file: int, *inherited: int) -> None:
    """The child's work."""
    from subframes.logs import flush_logs, show_logs_without_blocking
    from subframes.pipeline.graph.serialise import decode_graph, encode_graph
    from subframes.pipeline.remote.stream_info import decode_offer
    from subframes.pipeline.transport.shared_memory import ArrayStore, Descriptor

    show_logs_without_blocking(0)
    request = json.loads(Descriptor(request_file).read())
    origin, before = Origin(**request["origin"]), request["before"]
    try:
        offers = {name: decode_offer(Descriptor(number).read()) for name, number in request["offers"].items()}
        before = before and decode_graph(before[0].encode(), ArrayStore(Descriptor(before[1])))
        graph = resolve_name(origin.planner)(origin, offers, before)
        result = b"graph " + encode_graph(graph, ArrayStore(Descriptor(arrays_file)))
    except InputError as error:
        result = b"refused " + json.dumps(str(error)).encode()
    except (RunError, OSError) as error:
        result = b"failed " + json.dumps(str(error)).encode()
    except MemoryError:
        result = b'failed "checking the config ran out of memory"'
    with open(result_file, "wb") as file:
        file.write(result)
    sys.stdout.flush()
    flush_logs(0.5)
    os._exit(0)  # A thread that the user's code has started must not keep it alive.
