"""Writes small raw recordings in the test's own process, with pixels that follow from their numbers."""

import numpy as np

from subframes import Camera, make_mask
from subframes.imaging.recordings.folder import RecordingFolder
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.recordings.raw.index import describe_segment
from subframes.imaging.recordings.raw.recorder import RawRecorder, RawSettings
from subframes.imaging.recordings.raw.stored_camera import store_camera
from subframes.imaging.recordings.raw.verify import verify_recording
from subframes.pipeline.node import Context
from subframes.pipeline.streams import MAIN, Header, Message

CAMERA = Camera(make_mask((4, 16, 20)), fps=10)
EPOCH = 1_800_000_000


def pixels(sequence):
    return np.random.default_rng(sequence).integers(0, 4096, CAMERA.size, np.uint16)


def measurement(sequence, start=0, clock=0, **notes):
    """Taken `start` seconds into the boot, plus a tenth for each number. The wall clock is `clock` ahead."""
    steady = round(1e9 * start) + sequence * 10**8
    wall = (EPOCH + clock) * 10**9 + steady
    return Measurement(sequence, wall, steady, sequence / 10, notes, pixels(sequence))


def recorder(path, run="run", camera=CAMERA, dtype="uint16", mount=None, about={}, **settings):  # noqa: B006
    folder = RecordingFolder(path, describe_segment, mount)
    about = {"run": run, "node": "raw", **about}
    made = RawRecorder(folder, RawSettings(**settings), store_camera(camera, dtype), about)
    made.prepare()
    return made


def record(path, entries, **settings):
    """`entries` are measurements and gaps, or just sequence numbers."""
    writing = recorder(path, **settings)
    written = [writing.write(measurement(x) if isinstance(x, int) else x) for x in entries]
    writing.close()
    assert all(written), writing.error
    return writing


def counts(path):
    found = verify_recording(path)
    return found.measurements, found.missing, found.damaged


def numbers(folder):
    """Of the files that are named like raw segments."""
    return sorted(int(path.name[:6]) for path in folder.glob("[0-9]*Z.mcap"))


class Collected:
    """Stands where a graph would, and keeps all that a node sends, drops and reports."""

    is_interrupted = False

    def __init__(self):
        self.sent, self.gaps, self.dropped, self.problems, self.figures = [], [], 0, {}, {}
        self.room = True

    def has_room(self):
        return self.room

    def send(self, data):
        self.sent.append(Message(np.array(data), self.header))

    def skip(self, gap):
        self.gaps.append(gap)

    def drop(self):
        self.dropped += 1

    def report(self, problem, key=""):
        self.problems = {k: v for k, v in (self.problems | {key: problem}).items() if v}

    def show(self, **figures):
        self.figures |= figures


def started(node_class, spec, peers=(), live=True, run="run", **settings):
    """A node that has been planned and started in this process, beside nodes with the settings `peers`."""
    named = {str(number): params for number, params in enumerate(peers)}
    context = Context(
        "node", {MAIN: spec}, siblings=list(peers), peers=named, behind_live_source=live, run=run
    )
    node = node_class(node_class.Params(**settings), context)
    context.outputs, node.outputs = {MAIN: node.describe()}, Collected()
    node.start()
    return node


def message_of(item, data=None, part=0):
    header = Header(item.sequence, part, item.host_ns, item.monotonic_ns, item.sensor_seconds, item.notes)
    return Message(item.data if data is None else data, header)
