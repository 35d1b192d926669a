"""Hands the chunks of a conversion to a Dask cluster."""

from __future__ import annotations

import asyncio
import logging
import secrets
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from subframes.errors import InputError, RunError
from subframes.imaging.batch.cluster.client import PendingChunk
from subframes.imaging.batch.cluster.worker import Chunk, ClusterJob, ClusterWorker, Rendered
from subframes.logs import log

try:
    import distributed
    from distributed.comm.addressing import get_address_host_port
except ModuleNotFoundError as error:
    raise InputError('--scheduler needs Dask; in the checkout, run: pip install ".[cluster]"') from error

# A thread solves one chunk while two more wait for the client's display, or to be fetched.
_CHUNKS_PER_THREAD = 3
_LOOK_FOR_WORKERS_SECONDS = 2


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            host, port = get_address_host_port(address)
        except (ValueError, NotImplementedError):
            host, port = "", 0
        if not host or not 0 < port < 2**16:
            raise InputError(f"--scheduler: write an address like tcp://10.0.0.5:8786, not `{address}`")
        self._address = address

    def execute(
        self, job: ClusterJob, chunks: Iterator[tuple[PendingChunk, Chunk]]
    ) -> Generator[tuple[PendingChunk, Rendered], None, None]:
        try:
            client = distributed.Client(self._address)
        except (OSError, TypeError) as error:  # The latter for tls:// without certificates.
            raise RunError(f"no Dask scheduler answers at {self._address} ({error})") from error
        # Measurements travel within their tasks, so that the scheduler can give a lost one to another worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        logging.getLogger("distributed.client").addFilter(_is_no_abandoned_reconnection)
        with client:
            try:
                yield from _Scheduling(client, job).through(chunks)
            except (InputError, RunError):
                raise
            except distributed.KilledWorker as error:
                raise RunError("one chunk has ended several workers; they may lack memory") from error
            except (Exception, asyncio.CancelledError) as error:
                if client.status != "running":
                    raise RunError(f"lost the scheduler at {self._address}") from error
                raise RunError(f"the work on the cluster failed: {type(error).__name__}: {error}") from error


def _is_no_abandoned_reconnection(record: logging.LogRecord) -> bool:
    """Dask logs a traceback when a client that has lost its scheduler is closed."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


class _Scheduling:
    def __init__(self, client: distributed.Client, job: ClusterJob) -> None:
        self._client, self._token, self._threads = client, secrets.token_hex(8), -1
        self._worker = client.submit(ClusterWorker, job, key=f"worker-{self._token}")
        self._solving: deque[tuple[PendingChunk, distributed.Future, distributed.Future | None]] = deque()
        self._rendering: deque[tuple[PendingChunk, distributed.Future]] = deque()

    def through(
        self, chunks: Iterator[tuple[PendingChunk, Chunk]]
    ) -> Iterator[tuple[PendingChunk, Rendered]]:
        solving, rendering = self._solving, self._rendering
        while True:
            room = _CHUNKS_PER_THREAD * max(1, self._count_threads())
            while len(solving) + len(rendering) < room and (item := next(chunks, None)):
                self._solve(*item)
            while solving and (solving[0][2] is None or solving[0][2].done()):
                pending, solved, samples = solving.popleft()
                displays = pending.displays(samples.result() if samples else None)
                rendering.append((pending, self._submit(ClusterWorker.render, pending, solved, displays)))
                del solved  # Or its worker would have to keep it.
            if rendering and rendering[0][1].done():
                yield rendering[0][0], rendering.popleft()[1].result()
            elif heads := [queue[0][-1] for queue in (solving, rendering) if queue]:
                with suppress(distributed.TimeoutError):
                    distributed.wait(heads, _LOOK_FOR_WORKERS_SECONDS, "FIRST_COMPLETED")
            else:
                return

    def _solve(self, pending: PendingChunk, chunk: Chunk) -> None:
        solved = self._submit(ClusterWorker.solve, pending, chunk)
        samples = self._submit(ClusterWorker.sample, pending, solved) if pending.needs_samples else None
        self._solving.append((pending, solved, samples))

    def _submit(self, step: Any, pending: PendingChunk, *arguments: Any) -> distributed.Future:
        """Earlier chunks go first, as they are written in order."""
        place = pending.end.measurements
        key = (f"{step.__name__}-{self._token}", place)
        return self._client.submit(step, self._worker, *arguments, key=key, priority=-place)

    def _count_threads(self) -> int:
        workers = self._client.nthreads()
        if (threads := sum(workers.values())) != self._threads:
            log.info("cluster" if workers else "waiting for workers", workers=len(workers), threads=threads)
        self._threads = threads
        return threads
