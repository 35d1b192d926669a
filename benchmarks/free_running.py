"""A stand-in for a camera that runs on whatever happens to the graph, and keeps a count of its own."""

import time
from pathlib import Path

import numpy as np

from subframes import Params, Source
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
                # Like a driver, it has a second's worth of buffers.
                due = int((time.monotonic() - origin) * rate)
                number = due + 1 if number < 0 and self.context.resume else max(number + 1, due - int(rate))
                self.wait(origin + number / rate - time.monotonic())
                print(number, file=taken)
                yield Capture(frame(number, self.output.shape), number)
