"""Numbers with their units, for people to read."""

from __future__ import annotations

# Each unit, with the least amount that is written in it.
_TIMES = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 0))
_SIZES = (("TB", 1e12, 1), ("GB", 1e9, 1), ("MB", 1e6, 1), ("kB", 1e3, 0))


def figure(value: float) -> str:
    return f"{value:.1f}" if value < 99.95 else f"{value:.0f}"


def duration(seconds: float) -> str:
    return _scaled(seconds, _TIMES)


def size(count: float) -> str:
    return _scaled(count, _SIZES)


def _scaled(value: float, units: tuple[tuple[str, float, int], ...]) -> str:
    name, unit, _ = next((x for x in units if value >= x[1] * x[2]), units[-1])
    return f"{value / unit:.{1 if value < 9.95 * unit else 0}f} {name}"
