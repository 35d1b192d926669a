"""A background task that a recorder repeats, and that nothing but `stop` ends."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextvars import copy_context
from threading import Event, Thread

from subframes.errors import InputError
from subframes.logs import log

CPU_SHARE = 0.01
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
_STUCK_SECONDS = 120


def describe_error(error: BaseException) -> str:
    """The cause in a few words, without the file's name or an error number."""
    if isinstance(error, OSError | InputError):
        return getattr(error, "strerror", None) or str(error)
    return f"{type(error).__name__}: {error}"


def pause_after(cpu_seconds: float) -> float:
    """How long to rest after a pass of that cost, so as to take `CPU_SHARE` of a core."""
    return min(max(cpu_seconds / CPU_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE)


class Housekeeper:
    """Runs a task at once, then again and again in a thread of its own, and a last time when stopped."""

    def __init__(self, name: str, task: Callable[[], None]) -> None:
        self._name, self._task = name, task
        self._is_wanted, self._has_run = Event(), Event()
        self._is_stopping = False
        self._failure: str | None = None
        self._busy_since: float | None = None
        # The context names the node in the log.
        self._thread = Thread(target=copy_context().run, args=[self._repeat], name=name, daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why the last pass failed, or that the present one does not end."""
        since = self._busy_since
        is_stuck = since is not None and time.monotonic() - since > _STUCK_SECONDS
        return f"{self._name} has been stuck for over {_STUCK_SECONDS} s" if is_stuck else self._failure

    def note_progress(self) -> None:
        """Lets a long pass show that it is not stuck."""
        self._busy_since = time.monotonic()

    def wake(self) -> None:
        self._is_wanted.set()

    def wait_for_first_pass(self) -> None:
        self._has_run.wait()

    def stop(self, patience: float | None = None) -> None:
        """Waits for a last pass, for at most `patience` seconds."""
        self._is_stopping = True
        self.wake()
        self._thread.join(patience)

    def _repeat(self) -> None:
        previous_cost = 0.0
        while True:
            self._is_wanted.clear()
            is_last, began = self._is_stopping, time.thread_time()
            self._run_once()
            if is_last:
                return
            cost = time.thread_time() - began
            # One costly pass, such as the first, must not leave the disk unwatched for long.
            self._is_wanted.wait(pause_after(min(cost, previous_cost)))
            previous_cost = cost

    def _run_once(self) -> None:
        self._busy_since = time.monotonic()
        try:
            self._task()
            self._failure = None
        except Exception as error:
            failure = f"{self._name} fails: {describe_error(error)}"
            if failure != self._failure and not isinstance(error, OSError | InputError):
                log.exception(f"{self._name} raised an exception")
            self._failure = failure
        self._busy_since = None
        self._has_run.set()
