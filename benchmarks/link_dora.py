"""The two ends of the timed link as dora-rs nodes. They run in dora's own environment."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from dora import Node
from link_work import Arrivals, stamp, write_frame


def produce(node: Node, size: int, count: int, how: str, pause: float) -> None:
    own = np.ones(size // 8, np.uint64)
    wrapped = pa.array(own.view(np.uint8))  # Shares its memory.
    time.sleep(1)  # For the nodes to find each other.
    for number in range(count):
        time.sleep(pause)
        began = time.monotonic_ns()
        if how == "copied":
            stamp(own, began)
            node.send_output("frame", wrapped)
        else:
            with node.send_output_raw("frame", size) as buffer:
                frame = np.frombuffer(buffer, np.uint64)
                write_frame(frame, number)
                stamp(frame, began)
                del frame
    time.sleep(0.2)


def consume(node: Node, result: Path) -> None:
    arrivals = Arrivals()
    for event in node:
        if event["type"] == "INPUT":
            arrivals.note(event["value"].to_numpy().view(np.uint64))
    arrivals.save(result)


if os.environ["ROLE"] == "producer":
    produce(Node(), **json.loads(Path("job.json").read_text()))
else:
    consume(Node(), Path("result.json"))
