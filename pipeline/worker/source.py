"""Numbers and sends what a source captures."""

from __future__ import annotations

import time
from contextlib import suppress

from subframes.errors import RunError
from subframes.pipeline.monitoring.vitals import Activity
from subframes.pipeline.node import Source
from subframes.pipeline.streams import Capture, Gap, Header
from subframes.pipeline.worker.links import WorkerLinks


class _Stopped(BaseException):
    """Unwinds a source's `read`, past any `except Exception` of its own."""


def run_source(source: Source, links: WorkerLinks) -> None:
    def wait(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        links.wait(seconds, Activity.WAITING_FOR_INPUT)
        while not links.is_interrupted and (left := deadline - time.monotonic()) > 0:
            links.wait(left, Activity.WAITING_FOR_INPUT)
        if links.is_interrupted:
            raise _Stopped

    source.wait = wait
    outputs, name, resume, is_live = source.outputs, source.context.name, source.context.resume, source.live
    expected = resume.sequence if resume else 0
    offset: int | None = None
    with suppress(_Stopped):
        wait(0)
        for item in source.read():
            data, number, sensor_seconds, notes, host_ns = (
                item if isinstance(item, Capture) else Capture(item)
            )
            if offset is None:  # After a restart, a camera may count from 0 again.
                counts_on = number is not None and number >= expected
                offset = 0 if counts_on else source.due_sequence() - (expected if number is None else number)
                sequence = offset + (expected if number is None else number)
            else:
                sequence = expected if number is None else offset + number
            sequence = int(sequence)
            if sequence < expected:
                raise RunError(f"sequence number {sequence} came after {expected - 1}")
            if sequence > expected:
                outputs.skip(Gap(expected, sequence - expected, name))
            expected = sequence + 1
            times = host_ns or time.time_ns(), time.monotonic_ns(), sensor_seconds
            outputs.header = Header(sequence, 0, *times, notes or {})
            if not is_live or outputs.has_room():
                outputs.send(data)
            else:
                outputs.skip(Gap(sequence, 1, name))
            links.wait()
            if links.is_interrupted:
                return
