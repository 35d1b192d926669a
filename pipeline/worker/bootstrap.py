"""A worker's first steps, before the slow imports: from here on it cannot outlive its supervisor."""

import os
import signal
import sys

from subframes.process import die_with_parent


def main(supervisor_pid: int, assignment_descriptor: int, arrays_descriptor: int) -> None:
    die_with_parent()
    if os.getppid() != supervisor_pid:  # It died before the line above.
        sys.exit(1)
    # These often reach the whole group at once. The supervisor alone acts on them, to drain in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A terminal might stop it for logging from the background.

    from subframes.pipeline.worker.loop import work

    sys.exit(work(assignment_descriptor, arrays_descriptor))
