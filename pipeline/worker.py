"""Runs one node in its own process."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

from structlog.contextvars import bind_contextvars

from subframes.errors import InputError, RunError
from subframes.logs import log
from subframes.pipeline import protocol
from subframes.pipeline.assignment import Assignment
from subframes.pipeline.channel import Aborted, Channel
from subframes.pipeline.node import Node, Source
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.registry import load_node_class
from subframes.pipeline.shared_memory import ArrayStore, Slots
from subframes.pipeline.streams import MAIN, Capture, Gap, Header, Message


class _Stopped(BaseException):
    """Unwinds a source's `read`, past any `except Exception` of its own."""


def work(assignment_descriptor: int, arrays_descriptor: int) -> int:
    """Returns the exit status."""
    with os.fdopen(assignment_descriptor, "rb") as file:
        assignment = Assignment.decode(file.read(), ArrayStore(arrays_descriptor))
    bind_contextvars(node=assignment.context.name)
    channel = Channel(assignment.address, assignment.identity)
    try:
        _run_node(assignment, channel)
    except Exception as error:
        is_foreseen = isinstance(error, InputError | RunError | OSError)
        if not is_foreseen:
            log.exception("node raised an exception")
        message = str(error) if is_foreseen else f"{type(error).__name__}: {error}"
        channel.send(protocol.FAILED, isinstance(error, InputError), message[:2000])
        return 1
    else:
        channel.send(protocol.FINISHED)
        return 0
    finally:
        channel.close()


def _run_node(assignment: Assignment, channel: Channel) -> None:
    context, folder = assignment.context, Path(assignment.folder)
    node_class = load_node_class(assignment.import_path, folder)
    node = node_class(
        node_class.Params.model_validate(assignment.settings, context={"folder": folder}), context
    )
    inputs = {name: Slots(fd, context.inputs[name], False) for name, fd in assignment.input_slots.items()}
    slots = {port: Slots(fd, context.outputs[port], True) for port, fd in assignment.output_slots.items()}
    outputs = Outputs(channel, context.outputs, slots)
    try:
        node.start()
        channel.send(protocol.READY)
        if isinstance(node, Source):
            _run_source(node, channel, outputs)
        else:
            _run_consumer(node, channel, inputs, outputs)
        node.finish()
    except Aborted:
        pass
    finally:
        node.close()


def _run_consumer(node: Node, channel: Channel, inputs: dict[str, Slots], outputs: Outputs) -> None:
    while (event := channel.next_work())[0] != protocol.END:
        verb, input_name, *arguments = event
        start = time.perf_counter() - channel.seconds_waited
        if verb == protocol.MESSAGE:
            outputs.header = Header(*arguments[1])
            node.process(Message(inputs[input_name][arguments[0]], outputs.header, input_name), outputs)
        else:
            gap = Gap(*arguments[0])
            node.skip(gap)
            if input_name == node.input_names[0]:
                channel.send(protocol.SKIPPED, gap)
        channel.send(protocol.DONE, input_name, time.perf_counter() - channel.seconds_waited - start)


def _run_source(source: Source, channel: Channel, outputs: Outputs) -> None:
    def wait(seconds: float) -> None:
        channel.listen(seconds)
        if channel.told_to_end:
            raise _Stopped

    source.wait = wait
    if channel.next_work()[0] != protocol.GO:
        return
    name, expected = source.context.name, 0
    with suppress(_Stopped):
        for item in source.read():
            data, sequence, sensor_seconds, notes = item if isinstance(item, Capture) else Capture(item)
            sequence = expected if sequence is None else sequence
            if sequence < expected:
                raise RunError(f"sequence number {sequence} came after {expected - 1}")
            if sequence > expected:
                channel.send(protocol.SKIPPED, Gap(expected, sequence - expected, name))
            expected = sequence + 1
            outputs.header = Header(
                sequence, 0, time.time_ns(), time.monotonic_ns(), sensor_seconds, notes or {}
            )
            channel.listen()
            if source.live and not channel.has_credit(MAIN):
                channel.send(protocol.SKIPPED, Gap(sequence, 1, name))
            else:
                outputs.send(data)
            if channel.told_to_end:
                return
