"""Times what the `reconstruct` node does around its network, against one plain copy of its output.

    python benchmarks/host_work.py [--size 1080x1920] [--repeats 5]

The node itself runs in this process, as behind a live camera, and writes into arrays that stand for its
link's slots. Only the network is left out: its runner takes the inputs and returns a fixed result. So the
time covers tracking, levels, scaling, packing into tiles, the checks, and unpacking.
"""

import argparse
import time
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from subframes import Camera, make_mask
from subframes.imaging.camera.bayer import split_planes
from subframes.imaging.solvers.net import solver as net_solver
from subframes.nodes import specs
from subframes.nodes.reconstruct import Reconstruct
from subframes.pipeline.node import Context
from subframes.pipeline.streams import MAIN, Header, Message

TARGET = 2
SETTLING, ROUND = 24, 16


class StubRunner:
    """Copies its input once, as binding it to a session does, and returns frames of the right shape."""

    def __init__(self, model, provider, threads, masks, *_):
        self._frames = np.full((len(masks), *masks.shape[-3:]), 0.5, np.float32)
        self._bound = np.empty((*masks.shape[1:-3], *masks.shape[-2:]), np.float32)

    def __call__(self, images, ceiling):
        for image in images:
            self._bound[...] = image
        return self._frames


class Slots:
    """Stands for `Outputs`. It has several slots, so that none is still in the cache when its turn comes."""

    def __init__(self, spec):
        self.slots, self._turn = np.ones((2 * spec.parts, *spec.shape), np.float32), 0

    @contextmanager
    def write(self, port=MAIN, part=None):
        self._turn += 1
        yield self.slots[self._turn % len(self.slots)]

    def note(self, **notes):
        self.notes = notes

    def show(self, **figures):
        pass

    def report(self, problem, key=""):
        assert not problem, problem


def started_node(camera):
    spec = specs.measurement_spec(camera, "uint16")
    if camera.bayer:
        spec = spec.replace(kind=specs.MEASUREMENT_PLANES, shape=camera.planes_shape)
    context = Context("reconstruct", {MAIN: spec}, connected_outputs={MAIN}, behind_live_source=True)
    # This is the artifact that a GPU runs. There its tiles are larger, and this work is cheaper.
    node = Reconstruct(Reconstruct.Params(method="net", provider="cpu", precision="fp16"), context)
    context.outputs = node.describe()
    with patch.object(net_solver, "open_runner", StubRunner):
        node.start()
    return node


def cpu_seconds(work):
    start = time.thread_time()
    work()
    return time.thread_time() - start


def measure(size, bayer, repeats):
    camera = Camera(make_mask((8, *size)), bayer=bayer, black=200, white=4095)
    rows, columns = np.indices(size, np.float32)
    scene = 250 + 150 * np.sin(rows / 37) * np.cos(columns / 53)
    counts = np.random.default_rng(0).poisson(200 + scene * camera.mask.sum(axis=0)).astype(np.uint16)
    counts = split_planes(counts, bayer) if bayer else counts
    counts.flags.writeable = False
    node = started_node(camera)
    outputs, source = Slots(node.output), np.ones(camera.solved_shape, np.float32)

    def copy():
        for part in np.split(source, node.output.parts):
            with outputs.write() as slot:
                slot[...] = part

    def process(sequence):
        node.process(Message(counts, Header(sequence, 0, 0, 0, None, {})), outputs)

    for sequence in range(SETTLING):
        process(sequence)
    # The tracker's full checks come at intervals, which one round must span.
    times = [
        (
            cpu_seconds(lambda n=n: [process(SETTLING + ROUND * n + k) for k in range(ROUND)]) / ROUND,
            cpu_seconds(lambda: [copy() for _ in range(ROUND)]) / ROUND,
        )
        for n in range(repeats)
    ]
    assert outputs.notes["camera_state"] == {"mask": "fits"}, outputs.notes
    return *np.median(times, axis=0), float(np.median(np.divide(*np.transpose(times))))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", default="1080x1920")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    size = tuple(map(int, options.size.split("x")))
    print("| Sensor | Host work | One copy | Ratio | Target |\n|---|---|---|---|---|")
    for name, bayer in (("mono", None), ("Bayer RGGB", "RGGB"), ("Bayer BGGR", "BGGR")):
        work, copy, ratio = measure(size, bayer, options.repeats)
        print(f"| {name} | {1e3 * work:.1f} ms | {1e3 * copy:.1f} ms | {ratio:.2f} | {TARGET} |", flush=True)


if __name__ == "__main__":
    main()
