"""How many cores this process may use."""

import os


def available_cores() -> int:
    # Unlike the machine's core count, the affinity follows taskset and systemd's CPUAffinity.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
