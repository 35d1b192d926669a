"""Gives numbers and times to frames that bring neither, from when they arrive.

Frame n arrives at `start + n * period + delay`, and a delay is never negative. So the sensor's clock is the
line that the arrivals touch from above. A frame that is late by half a period or more is held back until the
next few show why. If they catch up, it was only delayed. If they all stay late by a whole number of periods,
so many frames were lost. Otherwise the writer has changed its pace, and the line is fitted anew.
"""

from __future__ import annotations

from collections import deque
from itertools import accumulate, pairwise
from statistics import median
from typing import Generic, NamedTuple, TypeVar

# Distances from the line are in periods.
_LATE, _ON_LINE, _EXACTLY = 0.5, 0.15, 0.03
_LEAST_FRAMES, _HISTORY, _REFIT_EVERY = 6, 256, 8
# A writer that has no clock of its own slips now and then, and a slip may look like a loss.
_DISTRUST_FRAMES = 128
_LEAST_HOLD_SECONDS, _MOST_HOLD_SECONDS = 0.25, 2.0

Item = TypeVar("Item")
Point = tuple[int, float]


class Line(NamedTuple):
    number: int
    seconds: float
    period: float

    def at(self, number: int) -> float:
        return self.seconds + (number - self.number) * self.period

    def lateness(self, number: int, arrival: float) -> float:
        return (arrival - self.at(number)) / self.period

    def fits(self, points: list[Point]) -> bool:
        """Tells whether enough arrivals lie on it for a lost frame to stand out."""
        close = sum(abs(self.lateness(*point)) < _ON_LINE for point in points)
        return len(points) >= _LEAST_FRAMES and 2 * close > len(points)


def lower_line(points: list[Point]) -> Line:
    """Returns the line below all of two or more points that is nearest to them in sum.

    It is the edge of their lower convex hull that spans their mean number.
    """
    hull: list[Point] = []
    for point in points:
        while len(hull) > 1 and _slope(hull[-2], hull[-1]) >= _slope(hull[-1], point):
            hull.pop()
        hull.append(point)
    middle = sum(number for number, _ in points) / len(points)
    left, right = next(edge for edge in pairwise(hull) if edge[1][0] >= middle)
    return Line(*left, max(_slope(left, right), 1e-6))


def _slope(left: Point, right: Point) -> float:
    return (right[1] - left[1]) / (right[0] - left[0])


class ArrivalClock(Generic[Item]):
    """Takes items with their times of arrival, and gives them back in order with a number and a time."""

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps
        self._line: Line | None = None
        self._history: deque[Point] = deque(maxlen=_HISTORY)
        self._held: deque[tuple[Item, float]] = deque()
        self._number = 0
        self._last_arrival: float | None = None
        self._last_seconds = float("-inf")
        self._cleared = self._trusted_from = 0

    def add(self, item: Item, arrival: float) -> None:
        self._held.append((item, arrival))

    def take(self, now: float) -> tuple[int, float, Item] | None:
        """Returns the next number, time and item, if they are settled. An infinite `now` settles all."""
        if not self._held or not (self._cleared or self._settle(now)):
            return None
        assert self._line
        (item, arrival), number = self._held.popleft(), self._number
        self._number, self._cleared, self._last_arrival = number + 1, self._cleared - 1, arrival
        if (lateness := self._line.lateness(number, arrival)) < _LATE:
            self._history.append((number, arrival))
            if lateness < -_ON_LINE or number % _REFIT_EVERY == 0 or len(self._history) < 2 * _REFIT_EVERY:
                self._refit()
        self._last_seconds = max(min(self._line.at(number), arrival), self._last_seconds + 1e-6)
        return number, self._last_seconds, item

    def _settle(self, now: float) -> bool:
        """Decides on the oldest held frames if it can, and notes how many are cleared to go."""
        if not self._line:
            return self._has_waited(now) and self._start_anew()
        late = [self._line.lateness(self._number + n, arrival) for n, (_, arrival) in enumerate(self._held)]
        is_in_burst = self._held[0][1] - (self._last_arrival or 0) < _ON_LINE * self._period
        if (least := min(late)) < _LATE:
            self._cleared = late.index(least) + 1
        elif late[0] - least > (_ON_LINE if is_in_burst else 1 - _ON_LINE):
            # It came in a burst. A full pipe keeps the older frames, so any loss lies behind it.
            self._cleared = 1
        elif not self._has_waited(now):
            return False
        elif self._is_loss(self._line, late):
            self._number, self._cleared = self._number + round(least), 1
        else:
            self._trusted_from = self._number + _DISTRUST_FRAMES
            self._start_anew()
        return True

    def _is_loss(self, line: Line, late: list[float]) -> bool:
        history = list(self._history)
        if self._number < self._trusted_from or not line.fits(history):
            return False
        jitter = median(line.lateness(*point) for point in history)
        return abs(min(late) - round(min(late))) < max(_EXACTLY, 2 * jitter) and _keeps_the_beat(late)

    def _has_waited(self, now: float) -> bool:
        first, last = self._held[0][1], self._held[-1][1]
        return (
            (len(self._held) >= _LEAST_FRAMES and last - first >= _LEAST_HOLD_SECONDS)
            or now - last > max(4.5 * self._period, _LEAST_HOLD_SECONDS)
            or now - first > _MOST_HOLD_SECONDS
        )

    def _start_anew(self) -> bool:
        points = [(self._number + n, arrival) for n, (_, arrival) in enumerate(self._held)]
        if len(points) >= _LEAST_FRAMES:
            self._line, self._cleared = lower_line(points), len(points)
        else:
            interval = self._period if self._last_arrival is None else points[0][1] - self._last_arrival
            self._line, self._cleared = Line(*points[0], max(interval, 1e-6)), 1
        self._history.clear()
        self._period = self._line.period
        return True

    def _refit(self) -> None:
        if self._cleared or len(points := list(self._history)) < _LEAST_FRAMES:
            return
        self._line = lower_line(points)
        recent = points[-2 * _REFIT_EVERY :]
        # After a change of pace, the older arrivals only mislead.
        if not self._line.fits(recent) and (line := lower_line(recent)).fits(recent):
            self._line, self._history = line, deque(recent, _HISTORY)
            self._trusted_from = self._number + _DISTRUST_FRAMES
        self._period = self._line.period


def _keeps_the_beat(late: list[float]) -> bool:
    """Tells whether frames that are late by so many periods still come on the old clock's beats."""
    floor = list(accumulate(reversed(late), min))[::-1]
    on_beat = [
        round(least)
        for value, least in zip(late, floor, strict=True)
        if value - least < _ON_LINE and abs(least - round(least)) < _ON_LINE
    ]
    # A writer that has halved its rate is on a new beat with every frame.
    repeats = len(on_beat) - len(set(on_beat))
    return round(floor[0]) in on_beat and repeats >= 2 and 2 * len(on_beat) > len(late)
