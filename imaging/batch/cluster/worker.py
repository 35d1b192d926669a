"""What a cluster's worker does with a chunk of measurements. It needs none of the client's files."""

from __future__ import annotations

import hashlib
import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from subframes.errors import InputError
from subframes.imaging import models
from subframes.imaging.batch.convert import Target, display_sample, render
from subframes.imaging.camera.model import Camera, join_camera, split_camera
from subframes.imaging.decoding.decoder import Decoded, Decoder
from subframes.imaging.files.frame_times import FrameTimes
from subframes.imaging.files.inputs import Input
from subframes.imaging.files.video.encoder import VideoEncoder
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import show_logs

Rendered = list[tuple[list[Any], dict[str, Any]]]
"""For each measurement: the frames or packets for each output, and its sidecar notes."""


class Item(NamedTuple):
    measurement: Measurement
    """It has been tracked, and travels without its camera."""
    camera: int
    """The place of its camera among the job's."""
    times: FrameTimes


@dataclass
class Chunk:
    """Consecutive measurements. It is a class of its own, as Dask would search a list for tasks."""

    items: list[Item]
    results: list[tuple[list[np.ndarray], str]] = field(default_factory=list)
    """Each one's `Decoded.solved` and method, once it is solved."""

    def __sizeof__(self) -> int:
        """Dask goes by this size, to keep a solved chunk on its worker and to manage memory."""
        return sum(array.nbytes for arrays, _ in self.results for array in arrays)


@cache
def software() -> dict[str, str]:
    """Returns the versions that must be the same on every machine for chunks to fit together."""
    digest = hashlib.sha256()
    for path in sorted(Path(models.__file__).parent.glob("*.onnx")):
        digest.update(path.read_bytes())
    return {"subframes": version("subframes"), "PyAV": version("av"), "models": digest.hexdigest()[:16]}


class ClusterJob:
    """All that a worker is told once."""

    def __init__(self, source: Input, settings: SolverSettings, target: Target) -> None:
        # A binary mask shrinks some twenty times.
        self.cameras = zlib.compress(pickle.dumps([split_camera(x) for x in source.cameras]), 1)
        self.frame_shape, self.transfer = source.frame_shape, source.camera.transfer
        self.settings, self.video, self.posterior = settings, target.frames.video, bool(target.posterior)
        self.software = software()
        path = Path(settings.model).expanduser()
        is_own = settings.model not in models.SHIPPED_MODELS and path.is_file()
        self.model = path.read_bytes() if is_own else None


class ClusterWorker:
    """A job on one worker. Its decoders serve chunk after chunk, and go when it does."""

    def __init__(self, job: ClusterJob) -> None:
        show_logs()
        self._job = job
        self._idle: list[Decoder] = []
        self._model_folders: list[TemporaryDirectory[str]] = []

    def __reduce__(self) -> tuple[type[ClusterWorker], tuple[ClusterJob]]:
        return ClusterWorker, (self._job,)

    def solve(self, chunk: Chunk) -> Chunk:
        with self._borrowed() as decoder:
            decoded = [decoder(x.measurement._replace(camera=self._cameras[x.camera])) for x in chunk.items]
        return Chunk(chunk.items, [(x.solved, x.method) for x in decoded])

    def sample(self, solved: Chunk) -> list[np.ndarray]:
        """Returns what the client's display needs, since it alone sees the measurements in order."""
        assert self._job.video
        return [display_sample(decoded, self._job.video) for decoded in self._decoded(solved)]

    def render(self, solved: Chunk, displays: list[DisplaySettings | None]) -> Rendered:
        video, rendered, packets = self._job.video, [], []
        encoder = VideoEncoder(self._job.frame_shape, video) if video else None
        for decoded, item, display in zip(self._decoded(solved), solved.items, displays, strict=True):
            frames, notes = render(
                decoded, ToneMapper(display, self._job.transfer) if display else None, video
            )
            if encoder:
                packets += encoder.encode(frames.pop(0), item.times)
            rendered.append((frames, notes))
        if encoder:
            packets += encoder.finish()
            length = len(packets) // len(rendered)
            for index, (frames, _) in enumerate(rendered):
                frames.insert(0, packets[index * length : (index + 1) * length])
        return rendered

    @cached_property
    def _cameras(self) -> list[Camera]:
        parts = pickle.loads(zlib.decompress(self._job.cameras))
        return [join_camera(values, arrays, check=False) for values, arrays in parts]

    def _decoded(self, solved: Chunk) -> Iterator[Decoded]:
        for item, (arrays, method) in zip(solved.items, solved.results, strict=True):
            yield Decoded(self._cameras[item.camera], item.measurement, arrays, method)

    @contextmanager
    def _borrowed(self) -> Iterator[Decoder]:
        """Each of the worker's threads gets a decoder to itself."""
        try:
            try:
                decoder = self._idle.pop()
            except IndexError:
                decoder = self._new_decoder()
            yield decoder
            self._idle.append(decoder)
        except InputError as error:  # Its subclasses would not survive the way to the client.
            message = str(error)
            for folder in self._model_folders:
                message = message.replace(f"{folder.name}/", "")
            raise InputError(message) from None

    def _new_decoder(self) -> Decoder:
        job = self._job
        for name, own in software().items():
            if own != job.software[name]:
                raise InputError(
                    f"a worker has {name} {own}, not {job.software[name]}; install the same on every machine"
                )
        changes: dict[str, Any] = {"threads": job.settings.threads or 1}
        if job.model is not None:
            self._model_folders.append(folder := TemporaryDirectory(prefix="subframes-"))
            path = Path(folder.name, Path(job.settings.model).name)
            path.write_bytes(job.model)
            changes["model"] = str(path)
        settings = job.settings.model_copy(update=changes)
        return Decoder(self._cameras[0], settings, posterior=job.posterior, parallel=1)
