"""Reconstructs a run of measurements into files, in pieces that others solve. It can be resumed."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from subframes.imaging.batch.cluster.journal import Journal, ResumePoint
from subframes.imaging.batch.cluster.worker import Chunk, ClusterJob, Rendered
from subframes.imaging.batch.convert import Target, append_to_each, chunk_length, notes_of
from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.camera.model import Camera
from subframes.imaging.isp.tone_mapping import DisplaySettings
from subframes.imaging.recordings.raw.format import Measurement
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log


class PendingChunk:
    """A piece on its way: what the client has to remember of it."""

    def __init__(self, piece: Chunk, mark: ResumePoint, target: Target) -> None:
        self.heads = [item._replace(data=np.empty(0)) for item in piece.measurements]
        self.mark, self._display = mark, target.display
        self.needs_samples = bool(self._display and self._display.is_adaptive)
        self.notes: list[dict[str, object]] = []

    def looks(self, samples: list[np.ndarray] | None) -> list[DisplaySettings | None]:
        """How each measurement is shown. To be called once for each order, in sequence."""
        looks = []
        for index in range(len(self.heads)):
            if self._display and samples:
                self._display.adapt(samples[index])
            looks.append(self._display.frozen_settings if self._display else None)
            self.notes.append(self._display.notes if self._display else {})
        self.mark.display = self._display.state if self._display else None
        return looks


Executor = Callable[
    [ClusterJob, Iterator[tuple[PendingChunk, Chunk]]], Generator[tuple[PendingChunk, Rendered], None, None]
]
"""Has a `ClusterWorker` solve and render each piece, and gives them back in sequence."""


def convert_in_chunks(
    measurements: Iterable[Measurement],
    camera: Camera,
    settings: SolverSettings,
    target: Target,
    farm: Executor,
    on_progress: Callable[[int], None],
) -> tuple[int, int, set[str]]:
    """Returns the number of frames, how many of them this run made, and by which methods."""
    job, length, methods = ClusterJob(camera, settings, target), chunk_length(camera, target), set()
    journal, source = Journal(target, camera, _deciding_settings(camera, job, target)), _Source(measurements)
    with journal.held():
        expected, resumed = _catch_up(source, journal, target, on_progress), journal.mark.measurements
        journal.open_files()
        pieces = iter(lambda: Chunk(list(islice(source, length))), Chunk([]))
        with closing(farm(job, ((PendingChunk(x, source.mark(), target), x) for x in pieces))) as finished:
            for order, rendered in finished:
                for head, look, (contents, method) in zip(order.heads, order.notes, rendered, strict=True):
                    notes = notes_of(head, method) | look
                    append_to_each(journal.files, contents, head.sequence, expected, notes)
                    expected = head.end
                    methods.add(method)
                if len(rendered) == length:  # A short last piece is longer once the recording has grown.
                    journal.advance(order.mark)
                on_progress(order.mark.measurements)
    return source.count * camera.subframes, (source.count - resumed) * camera.subframes, methods


class _Source(Iterator[Measurement]):
    """Knows an input by its content, so that it may move or grow between two runs, but not change."""

    def __init__(self, measurements: Iterable[Measurement]) -> None:
        self._measurements, self._digest, self.count = iter(measurements), hashlib.sha256(), 0

    def __next__(self) -> Measurement:
        item = next(self._measurements)
        self._digest.update(f"{item.sequence} {item.host_ns}".encode())
        self._digest.update(np.ascontiguousarray(item.data).data)
        self.count += 1
        return item

    def mark(self) -> ResumePoint:
        return ResumePoint(measurements=self.count, digest=self._digest.hexdigest())


def _catch_up(source: _Source, journal: Journal, target: Target, on_progress: Callable[[int], None]) -> int:
    """Reads past what an earlier run finished. Returns the sequence number that should come next."""
    if not (done := journal.mark.measurements):
        return 0
    last = deque(islice(source, done), maxlen=1)
    if source.mark().digest != journal.mark.digest:
        raise journal.refusal(f"the input's first {done} measurements are not those of the unfinished run")
    if target.display and journal.mark.display:
        target.display.state = journal.mark.display
    log.info("resuming", measurements_done=done)
    on_progress(done)
    return last[0].end


def _deciding_settings(camera: Camera, job: ClusterJob, target: Target) -> dict[str, Any]:
    return {
        "camera": camera.settings,
        "mask": mask_digest(camera.mask),
        **job.software,
        **job.settings.model_dump(exclude={"threads", "check_mask"}),
        **({"model": hashlib.sha256(job.model).hexdigest()} if job.model else {}),
        **(target.video.model_dump() if target.video else {}),
        **(target.display.settings.model_dump() if target.display else {}),
        "posterior": target.posterior_path and target.posterior_path.name,
    }
