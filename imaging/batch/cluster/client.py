"""Decodes an input into files, in chunks that other machines solve. It can be resumed."""

from __future__ import annotations

import hashlib
import json
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from subframes.errors import InputError
from subframes.imaging.batch.cluster.journal import Journal, ResumePoint
from subframes.imaging.batch.cluster.worker import Chunk, ClusterJob, Item, Rendered
from subframes.imaging.batch.convert import Summary, Target, append_to_each, chunk_length
from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.camera.model import Camera, split_camera
from subframes.imaging.decoding.decoder import Decoder
from subframes.imaging.files.frame_times import FrameClock
from subframes.imaging.files.inputs import Input
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.solvers.settings import SolverSettings
from subframes.logs import log


class PendingChunk:
    """What the client remembers of a chunk that is on its way."""

    def __init__(self, lines: list[tuple[int, dict[str, Any]]], end: ResumePoint, display: ToneMapper | None):
        """`lines` holds each measurement's sequence number, and the notes that time it."""
        self.lines, self.end, self._display = lines, end, display
        self.needs_samples = bool(display and display.is_adaptive)

    def displays(self, samples: list[np.ndarray] | None) -> list[DisplaySettings | None]:
        """Returns how each measurement is shown. Call it once for each chunk, in order."""
        if not self._display:
            return [None] * len(self.lines)
        settings: list[DisplaySettings | None] = []
        for index in range(len(self.lines)):
            if samples:
                self._display.adapt(samples[index])
            settings.append(self._display.frozen_settings)
        self.end.display = self._display.state
        return settings


Executor = Callable[
    [ClusterJob, Iterator[tuple[PendingChunk, Chunk]]], Generator[tuple[PendingChunk, Rendered], None, None]
]
"""Has a `ClusterWorker` solve and render each chunk, and gives them back in order."""


def convert_in_chunks(
    source: Input,
    settings: SolverSettings,
    target: Target,
    on_progress: Callable[[int], None],
    executor: Executor,
) -> Summary:
    """Does what `convert` does, and goes on from where the same command last stopped."""
    job, length, methods = ClusterJob(source, settings, target), chunk_length(source, target), set()
    journal = Journal(source, target, _deciding_settings(source.camera, job, target))
    reader = _ChunkReader(source, settings, target)
    with journal.held():
        resumed = journal.point.measurements
        expected = reader.catch_up(journal) if resumed else 0
        on_progress(resumed)
        journal.open_files()
        with closing(executor(job, reader.chunks(length))) as finished:
            for pending, rendered in finished:
                for (sequence, timing), (frames, notes) in zip(pending.lines, rendered, strict=True):
                    append_to_each(journal.files, frames, sequence, expected, notes | timing)
                    expected = sequence + 1
                    methods.add(notes["method"])
                if len(rendered) == length:  # A short last chunk is longer once the recording has grown.
                    journal.advance(pending.end)
                on_progress(pending.end.measurements)
        if reader.error:
            raise reader.error
    return Summary(reader.count, resumed, methods, journal.files[0].details)


class _ChunkReader:
    """Does all that needs the measurements in order: it tracks them, times them and digests them.

    The digest lets an input move or grow between two commands, but not change.
    """

    def __init__(self, source: Input, settings: SolverSettings, target: Target) -> None:
        self._source, self._display = source, target.display
        self._tracker, self._digest = Decoder(source.camera, settings), hashlib.sha256()
        self._clock = FrameClock(target.frames.description(source))
        self._items, self.count = self._read(), 0
        self.error: InputError | None = None
        """A bad measurement ends the chunks, so that those which are under way are still written."""

    def catch_up(self, journal: Journal) -> int:
        """Reads past what is finished, and returns the sequence number that should come next."""
        point = journal.point
        last = deque(islice(self._items, point.measurements), maxlen=1)
        if self._digest.hexdigest() != point.digest:
            raise journal.refusal(
                f"the input's first {point.measurements} measurements are not those of the unfinished command"
            )
        if self._display and point.display:
            self._display.state = point.display
        log.info("resuming", measurements_done=point.measurements)
        return last[0][0].measurement.end

    def chunks(self, length: int) -> Iterator[tuple[PendingChunk, Chunk]]:
        try:
            while taken := list(islice(self._items, length)):
                lines = [(item.measurement.sequence, timing) for item, timing in taken]
                end = ResumePoint(measurements=self.count, digest=self._digest.hexdigest())
                yield PendingChunk(lines, end, self._display), Chunk([item for item, _ in taken])
        except InputError as error:
            self.error = error

    def _read(self) -> Iterator[tuple[Item, dict[str, Any]]]:
        places, last = {id(camera): place for place, camera in enumerate(self._source.cameras)}, 0
        for item in self._source.read():
            if (place := places[id(item.camera or self._source.camera)]) != last:
                self._digest.update(
                    json.dumps(_camera_settings(self._source.cameras[last := place])).encode()
                )
            self._digest.update(f"{item.sequence} {item.host_ns}".encode())
            self._digest.update(np.ascontiguousarray(item.data).data)
            tracked = self._tracker.track(item)._replace(camera=None)
            clocks = {"sensor_seconds": item.sensor_seconds, "host_ns": item.host_ns}
            timing = self._clock.begin(item.sequence, item.notes | clocks)
            self.count += 1
            yield Item(tracked, place, self._clock.next_frames(self._source.camera.subframes)), timing


def _camera_settings(camera: Camera) -> dict[str, Any]:
    return {"camera": camera.settings} | {name: mask_digest(x) for name, x in split_camera(camera)[1].items()}


def _deciding_settings(camera: Camera, job: ClusterJob, target: Target) -> dict[str, Any]:
    video = target.frames.video
    return {
        **_camera_settings(camera),
        **job.software,
        **job.settings.model_dump(exclude={"threads"}),
        **({"model": hashlib.sha256(job.model).hexdigest()} if job.model else {}),
        **(video.model_dump() if video else {}),
        **(target.display.settings.model_dump() if target.display else {}),
        "posterior": target.posterior and target.posterior.path.name,
    }
