"""The two ends of a timed link, and a node that times arrivals, as subframes nodes."""

import json
import time
from typing import Literal

import numpy as np
from link_work import Arrivals, read_frame, stamp, write_frame

from subframes import Node, Params, Source
from subframes.nodes.reconstruct import Reconstruct
from subframes.pipeline.streams import Spec
from subframes.settings import ConfigPath


class Producer(Source):
    class Params(Params):
        size: int
        count: int
        how: Literal["flat_out", "copied", "in_place"]
        pause: float = 0

    def describe(self):
        return Spec("numbers", (self.params.size // 8,), "uint64", length=self.params.count)

    def read(self):
        how, own = self.params.how, np.ones(self.output.shape, np.uint64)
        for number in range(self.params.count):
            if self.params.pause:
                time.sleep(self.params.pause)
            began = time.monotonic_ns()
            frame = own if how == "copied" else self.outputs.next_array()
            if how != "copied":
                write_frame(frame, number)
            if how != "flat_out":
                stamp(frame, began)
            yield frame


class Consumer(Node):
    class Params(Params):
        path: ConfigPath
        reads: bool

    def describe(self):
        return None

    def start(self):
        self.arrivals = Arrivals()

    def process(self, message, outputs):
        if self.params.reads:
            read_frame(message.data, message.header.sequence)
        self.arrivals.note(message.data)

    def finish(self):
        self.arrivals.save(self.params.path)


class TimedReconstruct(Reconstruct):
    """Notes how long its own work took, up to the moment at which the result is sent."""

    def process(self, message, outputs):
        send, began = outputs.send, time.perf_counter()

        def timed(*arguments):
            outputs.note(solver_seconds=time.perf_counter() - began)
            send(*arguments)

        outputs.send = timed
        super().process(message, outputs)
        outputs.send = send


class Stopwatch(Node):
    """Writes the time since capture of each result, and the solver's part in it."""

    class Params(Params):
        path: ConfigPath

    def describe(self):
        return None

    def start(self):
        self.rows = []

    def process(self, message, outputs):
        header = message.header
        self.rows.append([(time.monotonic_ns() - header.monotonic_ns) / 1e9, header.notes["solver_seconds"]])

    def finish(self):
        self.params.path.write_text(json.dumps(self.rows))


class Silent(Source):
    """A triggered camera whose trigger never comes."""

    live = may_be_idle = True

    def describe(self):
        return Spec("measurements", (256, 256), "uint16", rate=30)

    def read(self):
        while True:
            self.wait(0.1)
        yield
