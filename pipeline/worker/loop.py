"""Runs one node in its own process."""

from __future__ import annotations

import os
import time
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path

from structlog.contextvars import bind_contextvars

from subframes.errors import InputError, RunError, suggestion
from subframes.logs import log
from subframes.pipeline.graph.registry import load_node_class
from subframes.pipeline.node import Node, Observer, Source
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Capture, Gap, Header, Message
from subframes.pipeline.transport import protocol
from subframes.pipeline.transport.client import Aborted, ControlClient
from subframes.pipeline.transport.shared_memory import ArrayStore, Slots
from subframes.pipeline.worker.config import WorkerConfig


class _Stopped(BaseException):
    """Unwinds a source's `read`, past any `except Exception` of its own."""


def work(assignment_descriptor: int, arrays_descriptor: int) -> int:
    """Returns the exit status."""
    with os.fdopen(assignment_descriptor, "rb") as file:
        worker_config = WorkerConfig.decode(file.read(), ArrayStore(arrays_descriptor))
    os.nice(worker_config.niceness)
    bind_contextvars(node=worker_config.replica_id)
    channel = ControlClient(worker_config.channel)
    try:
        with suppress(Aborted):
            _run_node(worker_config, channel)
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


def _run_node(worker_config: WorkerConfig, channel: ControlClient) -> None:
    context, folder = worker_config.context, Path(worker_config.folder)
    node_class = load_node_class(worker_config.import_path, folder)
    node = node_class(
        node_class.Params.model_validate(worker_config.settings, context={"folder": folder}), context
    )
    inputs = {name: Slots(fd, context.inputs[name], False) for name, fd in worker_config.input_slots.items()}
    slots = {port: Slots(fd, context.outputs[port], True) for port, fd in worker_config.output_slots.items()}
    node.outputs = outputs = Outputs(channel, context.outputs, slots)
    if node_class.look_ahead is not Node.look_ahead:
        channel.pending_look_ahead = deque()
    if isinstance(node, Observer):
        node.ask = partial(_ask, node, channel)
    channel.poll()  # The run may have failed during the imports.
    try:
        node.start()
        channel.send(protocol.READY)
        if isinstance(node, Source):
            _run_source(node, channel, outputs)
        else:
            _run_consumer(node, channel, inputs, outputs)
        node.finish()
    finally:
        node.close()


def _ask(node: Node, channel: ControlClient, name: str) -> None:
    if name not in node.context.inputs:
        raise RunError(f"there is no input `{name}` to ask for; {suggestion(name, node.context.inputs)}")
    channel.send(protocol.ASK, name)


def _run_consumer(node: Node, channel: ControlClient, inputs: dict[str, Slots], outputs: Outputs) -> None:
    channel.on_tick = node.tick
    while (event := channel.next_work())[0] != protocol.END:
        if event[0] == protocol.TRIGGER:
            node.on_trigger_signal()
            continue
        if channel.pending_look_ahead is not None:
            channel.poll()
        while channel.pending_look_ahead:
            _, name, slot, header = channel.pending_look_ahead.popleft()
            node.look_ahead(Message(inputs[name][slot], Header(*header), name))
        verb, input_name, *arguments = event
        start, outputs.is_dropped = time.perf_counter() - channel.seconds_waited, False
        if verb == protocol.MESSAGE:
            outputs.header = Header(*arguments[1])
            _process(node, Message(inputs[input_name][arguments[0]], outputs.header, input_name), outputs)
        else:
            node.skip(Gap(*arguments[0]))
        channel.send(protocol.DONE, time.perf_counter() - channel.seconds_waited - start, outputs.is_dropped)


def _process(node: Node, message: Message, outputs: Outputs) -> None:
    try:
        node.process(message, outputs)
    except InputError as error:  # The message is at fault, so a restart would not help.
        if not node.context.behind_live_source:
            raise
        log.warning("skipped", sequence=message.header.sequence, cause=str(error))
        outputs.drop()


def _run_source(source: Source, channel: ControlClient, outputs: Outputs) -> None:
    def wait(seconds: float) -> None:
        channel.listen(seconds)
        if channel.told_to_end:
            raise _Stopped

    source.wait = wait
    if channel.next_work()[0] != protocol.GO:
        return
    name, resume = source.context.name, source.context.resume
    expected = resume.sequence if resume else 0
    offset: int | None = None
    with suppress(_Stopped):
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
            if sequence < expected:
                raise RunError(f"sequence number {sequence} came after {expected - 1}")
            if sequence > expected:
                outputs.skip(Gap(expected, sequence - expected, name))
            expected = sequence + 1
            times = host_ns or time.time_ns(), time.monotonic_ns(), sensor_seconds
            outputs.header = Header(sequence, 0, *times, notes or {})
            if not source.live or outputs.has_room():
                outputs.send(data)
            else:
                outputs.skip(Gap(sequence, 1, name))
            channel.poll()
            if channel.told_to_end:
                return
