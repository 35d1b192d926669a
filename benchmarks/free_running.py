"""A camera that runs on whatever happens to the graph, and a sink. Both keep counts of their own."""

import time
from pathlib import Path

import numpy as np

from subframes import Node, Params, Source
from subframes.imaging.files.camera_file import camera_for
from subframes.nodes.specs import measurement_spec
from subframes.pipeline.streams import Capture


def frame(number: int, shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(number).integers(0, 4096, shape, np.uint16)


class FreeRunning(Source):
    """Writes the number of each frame that it takes to a file named after the run."""

    class Params(Params):
        folder: Path

    live = True
    depends_on_meta = False

    def describe(self):
        return measurement_spec(camera_for(None, self.context.config["camera"]), "uint16")

    def read(self):
        origin_path = self.params.folder / f"{self.context.run}.origin"
        if not origin_path.exists():
            origin_path.with_suffix(".new").write_text(repr(time.monotonic()))
            origin_path.with_suffix(".new").rename(origin_path)
        origin, rate, number = float(origin_path.read_text()), self.output.rate, -1
        with origin_path.with_suffix(".taken").open("a", buffering=1) as taken:
            while True:
                # Like a driver, it has buffers, for three seconds.
                due = int((time.monotonic() - origin) * rate)
                number = (
                    due + 1 if number < 0 and self.context.resume else max(number + 1, due - int(3 * rate))
                )
                self.wait(origin + number / rate - time.monotonic())
                print(number, file=taken)
                yield Capture(frame(number, self.output.shape), number)


class Tally(Node):
    """Writes the first and the end of the sequence numbers that each message or gap covers."""

    class Params(Params):
        folder: Path

    def describe(self):
        return None

    def start(self):
        self.file = (self.params.folder / f"{self.context.run}.tally").open("a", buffering=1)

    def process(self, message, outputs):
        self.file.write(f"{message.header.sequence} {message.header.sequence + 1}\n")

    def skip(self, gap):
        self.file.write(f"{gap.first} {gap.first + gap.length}\n")
