"""Writes small raw recordings in the test's own process, with pixels that follow from their numbers."""

import numpy as np

from subframes import Camera, make_mask
from subframes.imaging.recordings.folder import RecordingFolder
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.recordings.raw.index import describe_segment
from subframes.imaging.recordings.raw.recorder import RawRecorder, RawSettings
from subframes.imaging.recordings.raw.stored_camera import store_camera
from subframes.imaging.recordings.raw.verify import verify_recording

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
