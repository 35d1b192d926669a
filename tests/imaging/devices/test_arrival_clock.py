import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subframes.imaging.devices.arrival_clock import ArrivalClock, lower_line

seeded = settings(derandomize=True, max_examples=40, deadline=None)
SEEDS, RATES = st.integers(0, 10**6), st.sampled_from([5, 12.5, 29.97, 30, 60, 240])


def clocked(arrivals, fps=30):
    """Returns each frame's number, its time and how long it was held, for a reader that polls at 5 Hz."""
    clock, results = ArrivalClock(fps), []

    def take_all(now):
        while settled := clock.take(now):
            results.append((*settled[:2], min(now, arrivals[-1]) - settled[2]))

    for arrival, following in zip(arrivals, [*arrivals[1:], arrivals[-1]], strict=True):
        clock.add(arrival, arrival)
        for now in np.arange(arrival, following + 1e-9, 0.2):
            take_all(now)
    take_all(math.inf)
    numbers, seconds, held = np.array(results).T
    assert len(numbers) == len(arrivals) and np.all(np.diff(seconds) > 0)
    return numbers.astype(int).tolist(), seconds, held


def delayed(times, delays):
    """A pipe keeps its order, so a frame waits for those before it."""
    return np.maximum.accumulate(1000 + times + delays) + 1e-5 * np.arange(len(times)) / len(times)


@seeded
@given(SEEDS, RATES, st.floats(0, 0.6))
def test_jitter_stalls_and_a_wrong_fps_invent_no_drop(seed, rate, jitter):
    random, times = np.random.default_rng(seed), np.arange(300) / rate
    delays = random.exponential(jitter / rate, 300)
    delays[random.integers(0, 300, 4)] += [1 / rate, 2 / rate, random.uniform(0, 1), random.uniform(0, 20)]
    assert clocked(delayed(times, delays))[0] == list(range(300))


@seeded
@given(SEEDS, RATES)
def test_lost_frames_are_counted_in_their_places_and_the_clock_is_steady(seed, rate):
    random = np.random.default_rng(seed)
    steps = np.ones(400, int)
    steps[np.arange(100, 380, 40) + random.integers(0, 30, 7)] = random.integers(2, 5, 7)
    true = np.cumsum(steps) - 1
    numbers, seconds, held = clocked(delayed(true / rate, random.exponential(0.04 / rate, 400)))
    assert numbers == true.tolist()
    assert np.abs(seconds - 1000 - true / rate)[50:].max() < 0.02 / rate
    assert np.median(held) == 0 or rate > 60
    assert held.max() < 2.3


@pytest.mark.parametrize("lost", [range(40, 150, 3), range(40, 150, 5), [40, 42], range(40, 70)])
def test_frequent_and_long_losses(lost):
    true = np.setdiff1d(np.arange(200), lost)
    assert clocked(delayed(true / 30, 0))[0] == true.tolist()


def test_a_loss_while_the_reader_stalled_lies_behind_the_frames_that_the_pipe_kept():
    true = np.r_[:60, 90:150]
    assert clocked(delayed(true / 30, np.where(true == 50, 1.32, 0)))[0] == true.tolist()


@pytest.mark.parametrize("later_rate", [10, 15, 20, 25, 29, 33, 60])
def test_a_change_of_pace_is_followed_and_is_no_drop(later_rate):
    times = np.r_[np.arange(100) / 30, 99 / 30 + np.arange(1, 201) / later_rate]
    numbers, seconds, _ = clocked(delayed(np.delete(times, 280), 0))
    assert numbers == [*range(280), *range(281, 300)]
    assert np.abs(seconds - 1000 - np.delete(times, 280)).max() < 0.55 / 30


@pytest.mark.parametrize("speed", [1.1, 1.5, 2, 3, 100])
def test_a_backlog_that_clears_slowly_is_no_drop(speed):
    times = np.arange(400) / 30
    arrivals = np.maximum(times, np.where(times >= 2, 3 + (times - 2) / speed, 0))
    assert clocked(delayed(arrivals, 0))[0] == list(range(400))


@seeded
@given(SEEDS)
def test_a_writer_with_no_beat_gets_no_drops(seed):
    arrivals = np.cumsum(np.random.default_rng(seed).exponential(0.3, 100))
    assert clocked(arrivals)[0] == list(range(100))


@seeded
@given(st.lists(st.floats(0, 1), min_size=2, max_size=30))
def test_no_line_through_two_arrivals_lies_below_all_and_nearer(intervals):
    points = list(enumerate(np.cumsum(np.add(intervals, 1e-3))))

    def distances(line):
        return np.array([arrival - line.at(number) for number, arrival in points])

    pairs = [distances(lower_line([a, b])) for a in points for b in points[a[0] + 1 :]]
    found = distances(lower_line(points))
    assert found.min() > -1e-9 and found.sum() <= min(x.sum() for x in pairs if x.min() > -1e-9) + 1e-6
