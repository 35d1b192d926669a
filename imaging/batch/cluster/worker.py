"""What a cluster's worker does with a piece of a recording. It needs none of the client's files."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from subframes.errors import InputError
from subframes.imaging import models
from subframes.imaging.batch.convert import Target, frames_for_files
from subframes.imaging.camera.model import Camera
from subframes.imaging.files.video.encoder import VideoEncoder
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper, sample_of
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.recordings.raw.segment_writer import packed_mask
from subframes.imaging.solvers.reconstructor import Reconstructor
from subframes.imaging.solvers.settings import SolverSettings

Solved = list[tuple[list[np.ndarray], str]]
"""For each measurement: what `Reconstructor.solve` gave, and the method."""
Rendered = list[tuple[list[Any], str]]
"""For each measurement: the frames or packets for each file, and the method."""


@dataclass
class Chunk:
    """A class of its own, as Dask would search a list for tasks."""

    measurements: list[Measurement]


@cache
def software() -> dict[str, str]:
    """What must be the same everywhere for pieces to fit together."""
    digest = hashlib.sha256()
    for path in sorted(Path(models.__file__).parent.glob("*.onnx")):
        digest.update(path.read_bytes())
    return {"subframes": version("subframes"), "PyAV": version("av"), "models": digest.hexdigest()[:16]}


class ClusterJob:
    """All that a worker is told once."""

    def __init__(self, camera: Camera, settings: SolverSettings, target: Target) -> None:
        self.maskless_camera, self.mask = camera.model_copy(update={"mask": None}), packed_mask(camera.mask)
        self.settings, self.video, self.posterior = settings, target.video, bool(target.posterior_path)
        self.software = software()
        path = Path(settings.model).expanduser()
        is_own = settings.model not in models.SHIPPED_MODELS and path.is_file()
        self.model = path.read_bytes() if is_own else None


class ClusterWorker:
    """A job on one worker. Its solvers serve piece after piece, and go when it does."""

    def __init__(self, job: ClusterJob) -> None:
        self._job = job
        self._idle: list[Reconstructor] = []
        self._model_folders: list[TemporaryDirectory[str]] = []

    def __reduce__(self) -> tuple[type[ClusterWorker], tuple[ClusterJob]]:
        return ClusterWorker, (self._job,)

    def solve(self, piece: Chunk) -> Solved:
        solved = []
        with self._borrowed() as reconstructor:
            for item in piece.measurements:
                cycle = item.notes.get("cycle")
                results = reconstructor.solve(item.data, item.sequence, self._job.posterior, cycle)
                solved.append((results, reconstructor.description))
        return solved

    def sample(self, solved: Solved) -> list[np.ndarray]:
        """What the client's display needs, since it alone sees the measurements in order."""
        is_colour = self._job.maskless_camera.bayer
        return [sample_of(np.moveaxis(x[0], 1, -1) if is_colour else x[0]) for x, _ in solved]

    def render(self, solved: Solved, looks: list[DisplaySettings | None]) -> Rendered:
        rendered, packets = [], []
        with self._borrowed() as reconstructor:
            camera, video = reconstructor.camera, self._job.video
            encoder = VideoEncoder(camera.frame_shape, video) if video else None
            for (results, method), look in zip(solved, looks, strict=True):
                display = ToneMapper(look, camera.transfer) if look else None
                contents: list[Any] = frames_for_files(reconstructor, results, display)
                if encoder:
                    packets += encoder.encode(contents.pop(0))
                rendered.append((contents, method))
        if encoder:
            packets += encoder.finish()
            for index, (contents, _) in enumerate(rendered):
                contents.insert(0, packets[index * camera.subframes : (index + 1) * camera.subframes])
        return rendered

    @contextmanager
    def _borrowed(self) -> Iterator[Reconstructor]:
        """Each of the worker's threads gets one to itself."""
        try:
            try:
                reconstructor = self._idle.pop()
            except IndexError:
                reconstructor = self._build()
            yield reconstructor
            self._idle.append(reconstructor)
        except InputError as error:  # Its subclasses would not survive the way to the client.
            message = str(error)
            for folder in self._model_folders:
                message = message.replace(f"{folder.name}/", "")
            raise InputError(message) from None

    def _build(self) -> Reconstructor:
        job = self._job
        for name, own in software().items():
            if own != job.software[name]:
                raise InputError(
                    f"a worker has {name} {own}, not {job.software[name]}; install the same on every machine"
                )
        keywords = job.settings.model_dump() | {"threads": job.settings.threads or 1}
        if job.model is not None:
            self._model_folders.append(folder := TemporaryDirectory(prefix="subframes-"))
            path = Path(folder.name, Path(job.settings.model).name)
            path.write_bytes(job.model)
            keywords["model"] = str(path)
        with np.load(io.BytesIO(job.mask)) as archive:
            mask = archive["mask"].astype(np.float32)
        return Reconstructor(job.maskless_camera.model_copy(update={"mask": mask}), **keywords)
