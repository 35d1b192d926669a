"""The search that makes the fitted constants, and the samples that it draws."""

import numpy as np
import pytest
from fit_bayes_data import KINDS, draw
from fit_bayes_search import Search, from_vector, to_vector
from helpers import scene_frames

from subframes.imaging.solvers.bayesian import fitted
from subframes.imaging.solvers.bayesian.constants import Paths


@pytest.mark.parametrize("name", [name for name in vars(fitted) if name.isupper()])
def test_the_shipped_constants_lie_in_their_ranges(name):
    vector = to_vector(constants := getattr(fitted, name))
    assert np.isfinite(vector).all()
    assert to_vector(from_vector(vector, constants)) == pytest.approx(vector, abs=0.01)


def test_the_search_finds_each_kind_of_constant():
    rng, best = np.random.default_rng(0), Paths(damping=3.0, wobble=0.2, rest=0.5, weight_by_variance=-0.7)
    search = Search(Paths(1.0, 0.6, 0.2, 0.3), probe=0.1, seed=0)
    for index in range(25):
        mixing, noise = rng.normal(size=(400, 4)), rng.normal(0, 0.05, 400)
        problem = (lambda x, a=mixing, b=noise: a @ np.subtract(x, best) + b), 0.0
        search.step(iter([problem]), 0.6 * (1 - index / 25))
    assert search.constants == pytest.approx(best, rel=0.05)


def test_each_sample_is_what_its_mask_makes_of_its_truth():
    clips = [scene_frames(1, (256, 256)).astype(np.uint8).repeat(32, axis=0)]
    for seed, kind in enumerate(KINDS):
        sample = draw(clips, kind, seed, side=32)
        misfit = (sample.mask * sample.truth).sum(axis=2) - sample.measurement
        assert np.linalg.norm(misfit) < 0.15 * np.linalg.norm(sample.measurement)
