"""Runs one node in its own process."""

from __future__ import annotations

import errno
import os
import socket
import threading
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from subframes.errors import InputError, RunError, suggestion
from subframes.logs import flush_logs, label_logs, log, show_logs_without_blocking
from subframes.pipeline.graph.registry import load_node_class
from subframes.pipeline.monitoring.vitals import IS_FINISHING, Vitals
from subframes.pipeline.node import Node, Observer, Source
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.remote.link_node import LinkNode
from subframes.pipeline.transport import control
from subframes.pipeline.transport.control import Bell, ControlChannel
from subframes.pipeline.transport.shared_memory import ArrayStore, Descriptor
from subframes.pipeline.worker.config import WorkerConfig
from subframes.pipeline.worker.consumer import ConsumerLoop
from subframes.pipeline.worker.links import BEAT_SECONDS, Aborted, WorkerLinks
from subframes.pipeline.worker.source import run_source

_LOG_SECONDS = 0.5


def work(config_file: int, arrays_file: int, vitals_file: int, bell: int, control_socket: int) -> int:
    """Returns the exit status."""
    config = WorkerConfig.decode(Descriptor(config_file).read(), ArrayStore(Descriptor(arrays_file)))
    os.nice(config.niceness)
    show_logs_without_blocking(_LOG_SECONDS)
    label_logs(node=config.replica_id)
    channel = ControlChannel(socket.socket(fileno=control_socket))
    with closing(
        WorkerLinks(config, channel, Vitals(Descriptor(vitals_file)), Bell(Descriptor(bell)))
    ) as links:
        try:
            with suppress(Aborted):
                _run_node(config, links)
        except Exception as error:
            cause = _explain(error)
            flush_logs(_LOG_SECONDS)
            channel.send(control.FAILED, isinstance(error, InputError), cause)
            return 1
        channel.send(control.FINISHED)
        return 0


def _explain(error: BaseException) -> str:
    """Returns the cause in one line, and logs a traceback only for what looks like a mistake in the code."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return f"ran out of memory{f' ({error})' if str(error) else ''}; make the frames or queues smaller"
    if isinstance(error, InputError | RunError | OSError):
        return str(error)[:2000]
    log.error("node raised an exception", exc_info=error)
    return f"{type(error).__name__}: {error}"[:2000]


def _run_node(config: WorkerConfig, links: WorkerLinks) -> None:
    folder = Path(config.folder)
    node_class = load_node_class(config.import_path, folder)
    params = node_class.Params.model_validate(config.settings, context={"folder": folder})
    node = node_class(params, config.context)
    node.outputs, consumer = Outputs(links, config.context), ConsumerLoop(node, links)
    threading.excepthook = partial(_fail_for_thread, node, links)
    if isinstance(node, Source) and node.live:
        log.bind()  # This loads the logger now, rather than between two frames.
    if isinstance(node, Observer):
        node.ask = partial(_ask, node, links)
    if isinstance(node, LinkNode):
        node.links, node.claim_ahead = links, consumer.claim_ahead
    links.wait()  # The run may have failed during the imports.
    try:
        node.start()
        links.channel.send(control.READY)
        while not links.is_wired:
            links.wait(BEAT_SECONDS)
        if isinstance(node, Source):
            run_source(node, links)
        else:
            consumer.run()
        links.vitals.words[IS_FINISHING] = 1
        node.finish()
    finally:
        node.close()


def _fail_for_thread(node: Node, links: WorkerLinks, death: threading.ExceptHookArgs) -> None:
    """A node cannot be trusted without one of its threads, so it fails as if its own had raised."""
    if death.exc_value and not isinstance(death.exc_value, SystemExit):
        thread = death.thread.name if death.thread else "unknown"
        links.thread_failure = f"its thread `{thread}` has died: {_explain(death.exc_value)}"
        node.outputs.report(links.thread_failure, key="thread")
        links.bell.ring()


def _ask(node: Node, links: WorkerLinks, name: str) -> None:
    if name not in node.context.inputs:
        raise RunError(f"there is no input `{name}` to ask for; {suggestion(name, node.context.inputs)}")
    links.ask(name)
