"""Starts and watches a node's process."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from subframes.pipeline.transport.shared_memory import ArrayStore
from subframes.pipeline.worker.config import WorkerConfig

# The search path is the supervisor's own, so that a file in the working folder shadows nothing.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[5:]; "
    "from subframes.pipeline.worker.bootstrap import main; main(*map(int, sys.argv[2:5]))"
)
_LAST_WORDS_SECONDS = 0.1


class WorkerProcess:
    def __init__(self, worker_config: WorkerConfig, arrays: ArrayStore, gpu: str | None) -> None:
        self._exited_at: float | None = None
        # A file rather than an argument, which other users could read.
        with os.fdopen(os.memfd_create("subframes-assignment"), "w+b") as file:
            file.write(worker_config.encode(arrays))
            file.seek(0)
            descriptors = [file.fileno(), arrays.descriptor]
            arguments = [worker_config.replica_id, *map(str, [os.getpid(), *descriptors]), *sys.path]
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[
                    *descriptors,
                    worker_config.channel,
                    *worker_config.input_slots.values(),
                    *worker_config.output_slots.values(),
                ],
                env=_environment(worker_config.context.threads) | _only_gpu(gpu),
                # Out of reach of the terminal's Ctrl-C. A new session might void its niceness.
                preexec_fn=os.setpgrp,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def cause_of_death(self) -> str | None:
        """None while it lives, and for a moment after, as its last messages may still be on their way."""
        status = self._process.poll()
        if status is None:
            return None
        self._exited_at = self._exited_at or time.monotonic()
        if time.monotonic() - self._exited_at < _LAST_WORDS_SECONDS:
            return None
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    @property
    def is_gone(self) -> bool:
        return self._process.poll() is not None

    def cpu_ticks(self) -> int:
        fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return int(fields[11]) + int(fields[12])

    def kill(self) -> None:
        self._process.kill()

    def end_by(self, deadline: float) -> None:
        """Waits for it to exit, and at the deadline kills it."""
        try:
            self._process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _only_gpu(gpu: str | None) -> dict[str, str]:
    """Any library in the process then takes it for the first."""
    if gpu is None:
        return {}
    is_numbered_already = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"} & set(os.environ)
    as_nvidia_smi = {} if is_numbered_already else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return {"CUDA_VISIBLE_DEVICES": gpu, **as_nvidia_smi}


def _environment(threads: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    # Each library would otherwise start a spinning thread for every core, in every process.
    return inherited | {
        "NUMBA_NUM_THREADS": str(threads),
        "OMP_NUM_THREADS": str(threads),
        "OMP_WAIT_POLICY": "passive",
        "OPENBLAS_NUM_THREADS": "1",
    }
