"""Watches pairs of exposures with a cheap test, and turns round only if a solver agrees."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import float32

from subframes.imaging.tracking.phase.continuity import Jumps, WindowSolver
from subframes.imaging.tracking.phase.courses import SURE, CourseTest, Evidence, changed_blocks
from subframes.imaging.tracking.sample import Sampler
from subframes.imaging.tracking.state import Pose

_LONGEST_WAIT = 32
# In a scene that has long moved without telling anything, it takes this many times the evidence.
_UNTELLING = 2


class Limits(NamedTuple):
    """`benchmarks/fit_phase.py` fits them."""

    allowance: float = 0.3
    """Each pair's evidence against the present direction counts only beyond this."""
    suspicion: float = 0.7
    """The doubt from which the solver is asked."""
    weight: float = 2.0
    """Of the solver's evidence."""
    smooth_jump: float = 1.25
    """Wide motion that joins more smoothly than this is right, whatever the other way looks like."""
    limit: float = 12.0
    """The doubt at which it turns round."""


class Cusum:
    """Sums the evidence against the present direction, as in Page's test."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._doubt, self._usual_evidence = limits, 0.0, SURE
        self._wait = self._next_wait = 0

    def expect_slip(self) -> None:
        """After a gap whose length was only estimated, the phase is as uncertain as at the start."""
        self._usual_evidence, self._wait = max(self._usual_evidence, SURE), 0

    def turns(self, evidence: Evidence, find_jumps: Callable[[], Jumps]) -> bool:
        """`find_jumps` is costly, and is called only in doubt."""
        limits = self._limits
        self._doubt, self._wait = max(0.0, self._doubt - evidence.value - limits.allowance), self._wait - 1
        if not self._doubt:
            self._usual_evidence += (evidence.value - self._usual_evidence) / 16
            self._next_wait = max(0, self._next_wait - 1)
        if self._doubt < limits.suspicion or self._wait > 0:
            self._doubt = min(self._doubt, limits.suspicion)
            return False
        present, turned = find_jumps()
        self._doubt += limits.weight * (present - turned)
        # A fast wheel can look smoother backwards. A fast ball never looks smooth, so this is not for it.
        is_smooth = evidence.is_wide and not present > max(limits.smooth_jump, turned)
        if is_smooth or not self._doubt >= limits.suspicion:
            # Some scenes mislead the cheap test again and again, so the solver is asked ever less often.
            self._doubt, self._wait = 0.0, self._next_wait
            self._next_wait = min(2 * self._next_wait + 1, _LONGEST_WAIT)
            return False
        if self._doubt < limits.limit * (1 if self._usual_evidence > 1 else _UNTELLING):
            return False
        self._doubt = 0.0
        return True


class PhaseFinder:
    """Watches the measurements of a camera with `order: alternate`, in order."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._test = sampler, CourseTest(sampler)
        self.solver, self.cusum = WindowSolver(sampler), Cusum(Limits())
        self._last: tuple[int, np.ndarray, np.ndarray] | None = None
        self._may_rest = False

    def has_slipped(self, counts: np.ndarray, count: int, position: int, pose: Pose, black: float) -> bool:
        """Whether the mask is surely going the other way than `position` says. The caller then turns round.

        `counts` is `(planes, buckets, H, W)`, and `count` is the measurement's number.
        """
        brightness = self._sampler.brightness(counts) - float32(black)
        last, self._last = self._last, (count, counts[:, :1].copy(), brightness)
        # After a clear answer, one pair is left out, which halves the cost.
        rests, self._may_rest = self._may_rest, False
        if rests or not last or last[0] + 1 != count:
            return False
        if (corners := changed_blocks(last[2], brightness)) is None:
            return False
        pair, change = (last[1], counts[:, :1]), brightness - last[2]
        evidence = self._test.evidence(*pair, corners, position, pose, black)
        self._may_rest = evidence.value > SURE
        return self.cusum.turns(evidence, lambda: self.solver.jumps(pair, change, position, pose, black))
