"""`subframes reconstruct --scheduler`, on a Dask cluster of real processes on loopback."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from distributed import Client
from helpers import ENVIRONMENT, json_lines, running, scene_frames, subframes, wait_for

from subframes import Camera, make_mask, simulate
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.models import artifact_path
from subframes.imaging.recordings.folder import RecordingFolder
from subframes.imaging.recordings.raw.format import Measurement, Missing
from subframes.imaging.recordings.raw.index import describe_segment
from subframes.imaging.recordings.raw.recorder import RawRecorder, RawSettings
from subframes.imaging.recordings.raw.stored_camera import store_camera

CAMERA = Camera(make_mask((8, 32, 48)), bayer="GRBG", order="alternate")
LATER_CAMERA = Camera(make_mask((8, 32, 48), seed=1), bayer="GRBG", black=50, fps=15)
COUNT, CHANGE, GAP = 200, 100, range(44, 47)
VIDEO = ("--white-balance", "auto", "--show-time", "--method", "gap-tv", "--steps", 2, "--threads", 1)
# Loaded by a worker. It dies in the midst of its work, once `fuse` names a journal that holds a resume point.
DOOM = """
import os
from pathlib import Path
from distributed import WorkerPlugin

class Doom(WorkerPlugin):
    def transition(self, key, start, finish, **details):
        fuse = Path("fuse")
        if finish == "executing" and fuse.exists() and (journal := Path(fuse.read_text())).exists():
            if journal.read_text().count("\\n") > 1:
                os.kill(os.getpid(), 9)

async def dask_setup(worker):
    await worker.plugin_add(Doom())
"""


class Cluster:
    """Its processes have a folder of their own, so they find none of the client's files by its name."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        (folder / "doom.py").write_text(DOOM)
        self.scheduler = self._start("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        self.workers = [self.add_worker("--preload", "doom.py"), self.add_worker()]
        self.client = stack.enter_context(Client(scheduler_file=str(folder / "scheduler.json")))
        self.address = json.loads((folder / "scheduler.json").read_text())["address"]
        self.client.wait_for_workers(2, timeout=90)

    def add_worker(self, *options):
        local = ("--local-directory", ".", "--dashboard-address", "127.0.0.1:0")
        return self._start("worker", "--no-nanny", "--nthreads", "1", *local, *options)

    def _start(self, role, *options):
        shared = ("--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "scheduler.json")
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *shared, *options]
        environment = ENVIRONMENT | {"TMPDIR": str(self.folder)}
        process = self._stack.enter_context(subprocess.Popen(command, cwd=self.folder, env=environment))
        self._stack.callback(process.kill)
        return process

    @contextmanager
    def stalled_after(self, chunks):
        """Workers that are asked to solve a later chunk wait."""

        def stall(on):
            import threading

            from subframes.imaging.decoding.decoder import Decoder

            def solve(self, measurement):
                if measurement.sequence >= 15 * chunks + len(GAP):
                    Decoder.go_on.wait()
                return Decoder.plain_solve(self, measurement)

            if on:
                Decoder.go_on, Decoder.plain_solve = threading.Event(), Decoder.__call__
                Decoder.__call__ = solve
            else:
                Decoder.__call__ = Decoder.plain_solve
                Decoder.go_on.set()

        self.client.run(stall, True)
        try:
            yield
        finally:
            self.client.run(stall, False)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        yield Cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """`raw/`, of two runs with different cameras, each with a gap and changing light; and a local video."""
    folder, scene = tmp_path_factory.mktemp("archive"), scene_frames(80, colour=True)
    for run, camera, sequences in [("a", CAMERA, range(CHANGE)), ("b", LATER_CAMERA, range(COUNT - CHANGE))]:
        raw, stored = RecordingFolder(folder / "raw", describe_segment), store_camera(camera, "u2")
        recorder = RawRecorder(raw, RawSettings(segment_length=2), stored, {"run": run, "node": "raw"})
        recorder.prepare()
        signals, start = simulate(scene, camera) - camera.black, 10**18 + (run == "b") * 10**10
        for n in sequences:
            counts = np.uint16(camera.black + signals[n % 10] * (1 + n / 10 if n < 25 else 0.4))
            if n not in GAP:
                recorder.write(Measurement(n, start + n * 10**8, n * 10**8, n / 30, {}, counts))
            elif n == GAP[0]:
                recorder.write(Missing(n, len(GAP), "capture"))
        recorder.close()
    subframes("reconstruct", "raw", "-o", "local.mp4", *VIDEO, cwd=folder)
    return folder


def assert_same(made, local):
    assert made.read_bytes() == local.read_bytes()
    assert json_lines(f"{made}.jsonl") == json_lines(f"{local}.jsonl")
    assert not [*made.parent.glob("*.partial-*"), *made.parent.glob("*.resume")]


def resume_points(journal):
    return [line["measurements"] for line in json_lines(journal)[1:]]


def test_a_lost_worker_changes_nothing(cluster, archive, tmp_path):
    (cluster.folder / "fuse").write_text(str(tmp_path / "x.mp4.resume"))
    options = ("-o", "x.mp4", *VIDEO, "--scheduler", cluster.address)
    result = subframes("reconstruct", archive / "raw", *options, cwd=tmp_path)
    assert cluster.workers[0].wait(1) == -9
    assert f"Wrote {8 * (COUNT - 2 * len(GAP))} frames" in result.stdout
    assert_same(tmp_path / "x.mp4", archive / "local.mp4")
    assert len({line.get("display_scale") for line in json_lines(tmp_path / "x.mp4.jsonl")}) > 3


def test_a_killed_command_resumes_but_only_as_the_same_command(cluster, archive, tmp_path):
    (cluster.folder / "fuse").unlink(missing_ok=True)
    options = ("-o", "x.mp4", *VIDEO, "--scheduler", cluster.address)

    def refusal(*arguments):
        return subframes("reconstruct", *arguments, *options, cwd=tmp_path, status=2).stderr

    with cluster.stalled_after(8), running("reconstruct", archive / "raw", *options, cwd=tmp_path):
        wait_for(lambda: len(json_lines(tmp_path / "x.mp4.partial-1.packets.jsonl")) > 32)
        assert "another `subframes reconstruct` is writing" in refusal(archive / "raw")
    with (tmp_path / "x.mp4.resume").open("a") as journal:
        journal.write('{"measurements": 9')
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "differs from this one in: crf" in refusal(archive / "raw", "--crf", 30)
    assert "not those of the unfinished command" in refusal(archive / "raw", "--start", 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

    done = resume_points(tmp_path / "x.mp4.resume")[-1]
    moved = shutil.copytree(archive / "raw", tmp_path / "moved")
    result = subframes("reconstruct", moved, *options, cwd=tmp_path)
    assert done >= 15 and f'"measurements_done": {done}, "event": "resuming"' in result.stderr
    assert_same(tmp_path / "x.mp4", archive / "local.mp4")


def test_arrays_resume_after_a_bad_measurement_is_mended(cluster, folder):
    (cluster.folder / "fuse").unlink(missing_ok=True)
    measurements = np.tile(simulate(scene_frames(40), Camera(np.load(folder / "mask.npy"))), (8, 1, 1))
    np.save(folder / "y.npy", np.where(np.arange(40)[:, None, None] == 35, np.nan, measurements))
    command = ("reconstruct", "y.npy", "--mask", "mask.npy", "--steps", 4)
    options = ("-o", "x.npy", "--posterior", "other/sd.tif", "--scheduler", cluster.address)
    assert "measurement 35 holds NaN" in subframes(*command, *options, cwd=folder, status=2).stderr
    assert resume_points(folder / "x.npy.resume")[-1] == 30 and not (folder / "x.npy").exists()

    np.save(folder / "y.npy", measurements)
    subframes(*command, *options, cwd=folder)
    subframes(*command, "-o", "local.npy", "--posterior", "local-sd.tif", cwd=folder)
    assert_same(folder / "x.npy", folder / "local.npy")
    assert_same(folder / "other/sd.tif", folder / "local-sd.tif")


def test_a_model_travels_to_the_workers_and_their_errors_come_back(cluster, folder):
    shutil.copy(artifact_path("fast", "int8"), folder / "mine.onnx")
    (folder / "broken.onnx").write_text("no model")
    np.save(folder / "y.npy", simulate(scene_frames(16), Camera(np.load(folder / "mask.npy"))))
    local = ("reconstruct", "y.npy", "--mask", "mask.npy", "--method", "net", "--codec", "ffv1")
    command = (*local, "-o", "x.mkv", "--scheduler", cluster.address, "--model")
    before = set(folder.iterdir())
    assert "error: broken.onnx: is not" in subframes(*command, "broken.onnx", cwd=folder, status=2).stderr
    assert set(folder.iterdir()) == before
    assert "(net, mine.onnx" in subframes(*command, "mine.onnx", cwd=folder).stdout
    subframes(*local, "-o", "local.mkv", "--model", "mine.onnx", cwd=folder)
    assert np.array_equal(*(list(read_video(folder / x, False, depth=16)) for x in ("x.mkv", "local.mkv")))


def test_an_address_that_is_none(archive, tmp_path):
    options = ("-o", "x.npy", "--scheduler", "127.0.0.1")
    result = subframes("reconstruct", archive / "raw", *options, cwd=tmp_path, status=2)
    assert "write an address like" in result.stderr and not list(tmp_path.iterdir())
