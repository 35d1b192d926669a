import numpy as np
import pytest
from helpers import write_config

from subframes import RunError
from subframes.nodes.capture.grab import grab, running
from subframes.pipeline.node import Context, Source
from subframes.pipeline.streams import MAIN, Spec

SOURCE = """
from pathlib import Path
from subframes import Source
from subframes.pipeline.streams import Spec

class Counter(Source):
    def describe(self):
        return Spec("measurements", self.context.config["camera"]["mask"].shape[1:], "uint16")

    def read(self):
        step = int(Path(__file__).with_name("step").read_text())
        for number in range(5):
            self.outputs.show(number=number)
            self.outputs.report(None, "cable")
            array = self.outputs.next_array()
            array[...] = 10 * step + number
            yield array
"""


def test_each_grab_gives_fresh_copies_from_a_source_that_fills_the_next_array(tmp_path):
    (tmp_path / "counting.py").write_text(SOURCE)
    config = write_config(tmp_path, {"capture": {"type": "counting:Counter"}})
    for step in (1, 2):
        (tmp_path / "step").write_text(str(step))
        frames = np.array(list(grab(config, (4, 6), None, 3)))
        assert frames.shape == (3, 4, 6) and frames[:, 0, 0].tolist() == [10 * step + n for n in (2, 3, 4)]
    with pytest.raises(RunError, match="ended after 3 of 4"):
        list(grab(config, (4, 6), None, 4))


def test_two_buckets_come_apart_as_the_config_lays_them_out(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (3, 4, 12), np.uint8)
    frames.tofile(tmp_path / "frames.bin")
    nodes = {"capture": {"type": "capture.pipe", "path": "frames.bin", "format": "uint8"}}
    config = write_config(tmp_path, nodes, buckets=2, bucket_layout="side-by-side")
    (frame,) = grab(config, (4, 6), None, 1)
    assert np.array_equal(frame, [frames[2, :, :6], frames[2, :, 6:]])


def test_a_source_that_only_waits_is_given_up_and_closed():
    class Silent(Source):
        is_closed = False

        def read(self):
            while True:
                self.wait(60)
            yield

        def close(self):
            self.is_closed = True

    source = Silent(None, Context("capture", {}, outputs={MAIN: Spec("measurements", (2, 2), "uint8")}))
    with running(source, 0.01) as frames:
        assert list(frames) == []
    assert source.is_closed
