"""A child's first steps, before the slow imports: from here on it cannot outlive its supervisor."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

from subframes.process import die_with_parent


def main(function: str, supervisor_pid: int, oom_score: int, *descriptors: int) -> None:
    die_with_parent()
    if os.getppid() != supervisor_pid:  # It died before the line above.
        sys.exit(1)
    # These often reach the whole group at once. The supervisor alone acts on them, to drain in order.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A terminal might stop it for logging from the background.
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    if oom_score:
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(str(oom_score))
    sys.exit(resolve_name(function)(*descriptors))
