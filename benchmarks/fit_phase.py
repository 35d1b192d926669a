"""Fits the limits at which the tracker turns a to-and-fro mask round. Usage: fit_phase.py FOOTAGE

It films balls, wheels and training clips through simulated piezo rigs, and keeps what both tests say of
each pair of exposures. A grid search then replays that, as it is and with a slip at several moments. The
scenes and the rig are not those of `tracking.py phase`. Run it again when `fast` or `fast-colour` changes.
"""

import sys
from itertools import islice, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from tracking import ball, swept_streams, wheel

from subframes.export.training.dataset import HELD_OUT_EVERY, find_sources, read_frames
from subframes.imaging.tracking.phase.finder import Cusum, Limits
from subframes.imaging.tracking.planes import planes_of
from subframes.imaging.tracking.tracker import Tracker

EXPOSURES, SLIPS, TARGET = 20, (0, 4, 8), 4
# An exposure that plays backwards on a steady rig counts this much more than one after a slip.
STEADY_WEIGHT = 20
# A call of the solver costs about a quarter of a measurement's solving, and tracking may take 5%.
MOST_CALLS = 0.1
GRID = Limits((0, 0.3, 0.6), (0.7, 1.3, 2), (1, 2, 3, 4), (1.25, 1.5, 1.75, 2), (4, 5.5, 7, 8.5, 10, 12))


def scenes(footage):
    rng, found = np.random.default_rng(0), {}
    for speed in np.geomspace(0.3, 4.5, 8):
        found[f"ball {speed:.1f}"] = ball(rng.uniform(0, 180), speed, rng.uniform(2.5, 7), EXPOSURES)
    found |= {f"wheel {period:.1f}": wheel(period, EXPOSURES) for period in np.geomspace(4.3, 33, 5)}
    clips = (paths for n, paths in enumerate(find_sources(footage)[0]) if n % HELD_OUT_EVERY in (0, 4))
    for paths in clips:
        frames = [x.resize((228, 128)) for x in islice(read_frames(paths, False), 8 * EXPOSURES)]
        if len(frames) == 8 * EXPOSURES:
            found[paths[0].stem] = np.stack(frames)[..., 50:178].astype(float)
    return found


def opinions(camera, measurements):
    """For each pair that the tracker weighs: its number, its evidence, and its jumps."""
    tracker, found = Tracker(camera), []
    with patch.object(
        Cusum, "turns", lambda _, evidence, jumps: bool(found.append((count, evidence, jumps())))
    ):
        for count, measurement in enumerate(measurements):
            tracker._phase_finder._may_rest = False
            tracker.update(planes_of(measurement, camera), count)
    return found


def replay(limits, stream, slip):
    """The exposures that play backwards, and the calls of the solver."""
    cusum, calls, backwards, since = Cusum(limits), [], 0, slip
    for count, evidence, jumps in stream:
        sign = -1 if since is not None and count > since else 1
        evidence, jumps = evidence._replace(value=sign * evidence.value), jumps._make(jumps[::sign])
        if cusum.turns(evidence, lambda x=jumps: calls.append(x) or x):
            backwards, since = (backwards + count - since, None) if sign < 0 else (backwards, count - 1)
    return backwards + (0 if since is None else EXPOSURES - since), len(calls)


def figures(limits, streams):
    steady, calls = np.mean([replay(limits, stream, None) for stream in streams], axis=0)
    slipped = np.array([replay(limits, stream, slip)[0] for stream, slip in product(streams, SLIPS)])
    cost = STEADY_WEIGHT * steady + np.mean(0.2 * slipped + np.maximum(slipped - TARGET, 0))
    return cost + 100 * max(0, calls / EXPOSURES - MOST_CALLS), steady, np.mean(slipped <= TARGET), calls


if __name__ == "__main__":
    streams = [opinions(*x[2:]) for x in swept_streams(scenes(Path(sys.argv[1])), seed=1)]
    ranked = sorted((figures(Limits(*values), streams), Limits(*values)) for values in product(*GRID))
    for (cost, steady, in_time, calls), limits in [*ranked[:5], (figures(Limits(), streams), "as shipped")]:
        print(
            f"cost {cost:.2f}: {steady:.2f} backwards when steady, {in_time:.0%} put right in time, "
            f"the solver asked for {calls / EXPOSURES:.1%} of steady pairs. {limits}"
        )
