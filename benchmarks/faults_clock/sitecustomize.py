"""Shifts the wall clock of each Python process that finds this, by the seconds in the file `clock-shift`."""

import mmap
import time
from pathlib import Path

with Path("clock-shift").open("rb") as file:
    _shift = memoryview(mmap.mmap(file.fileno(), 8, access=mmap.ACCESS_READ)).cast("q")
_real_ns = time.time_ns
time.time_ns = lambda: _real_ns() + _shift[0] * 10**9
time.time = lambda: time.time_ns() / 1e9
