"""This process's cores, and its tie to its parent."""

from __future__ import annotations

import ctypes
import os
import signal


def available_cores() -> int:
    # Unlike the machine's core count, the affinity follows taskset and systemd's CPUAffinity.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


_PR_SET_PDEATHSIG = 1


def die_with_parent(number: int = signal.SIGKILL) -> None:
    """Has the kernel send this process that signal when the thread that started it ends."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))
