"""Fits the constants of `bayes` and `bayes-wavelet`, and writes them to the source tree.

Usage: python benchmarks/fit_bayes.py DATA [PART ...]

It starts from the constants that are there, and saves after each step, so a fit may be stopped and resumed.
It reads only DATA/train. The clips that `subframes train` holds out are used only by the part `validate`.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fit_bayes_data import KINDS, Sample, draw, draw_set, footage
from fit_bayes_search import Search, from_vector, log_error, to_vector
from scipy.optimize import minimize

from subframes.imaging.files.atomic import atomic_write
from subframes.imaging.solvers.bayesian import fitted
from subframes.imaging.solvers.bayesian.base import BayesianSolver
from subframes.imaging.solvers.bayesian.constants import CameraPowers, PosteriorWeights
from subframes.imaging.solvers.bayesian.dct import BayesSolver
from subframes.imaging.solvers.bayesian.dct.solver import HIGHEST_QUALITY_STEPS
from subframes.imaging.solvers.bayesian.posterior import part_weights, pooled
from subframes.imaging.solvers.bayesian.wavelet import BayesWaveletSolver
from subframes.imaging.solvers.gap_tv import GapTvSolver
from subframes.imaging.solvers.kernels.volumes import planes_of
from subframes.imaging.solvers.settings import SolverSettings

SOLVERS: dict[str, Callable[[np.ndarray], BayesianSolver]] = {
    "dct": lambda mask: BayesSolver(mask, SolverSettings(), 1),
    "motion": lambda mask: BayesSolver(mask, SolverSettings(steps=HIGHEST_QUALITY_STEPS), 1),
    "wavelet": lambda mask: BayesWaveletSolver(mask, SolverSettings(), 1),
    "paper": lambda mask: BayesWaveletSolver(mask, SolverSettings(priors="paper"), 1),
}
# For each set of constants: the side of a crop, the size of a finite difference, and how many steps.
SEARCHES = {"dct": (96, 0.15, 24), "motion": (48, 0.3, 10), "wavelet": (80, 0.2, 8)}
PARTS = [*SEARCHES, *(f"{name}-posterior" for name in SOLVERS), "validate"]
# The half width of the 90% interval, in standard deviations.
WIDTH = 1.645
# A pixel moves if its true values span this share of the scene's brightest.
MOVING = 0.1
_PIXELS_PER_SAMPLE = 150
# It holds a power near 0 while few of the samples bear on it.
_RIDGE = 2e-5


def save(name: str, constants: NamedTuple) -> None:
    """Sets one name in `fitted`, both here and in its file."""
    setattr(fitted, name, constants)
    used = set()

    def text(value: tuple | float, indent: str = "") -> str:
        if not isinstance(value, tuple):
            return repr(float(f"{value:.4g}"))
        used.add(type(value).__name__)
        fields = (f"{indent}    {key}={text(x, indent + '    ')},\n" for key, x in value._asdict().items())
        return f"{type(value).__name__}(\n{''.join(fields)}{indent})"

    body = "".join(f"\n{key} = {text(x)}\n" for key, x in vars(fitted).items() if key.isupper())
    imports = "".join(f"    {x},\n" for x in sorted(used))
    source = (
        '"""Written by benchmarks/fit_bayes.py. `constants.py` says what each value means."""\n\n'
        f"from subframes.imaging.solvers.bayesian.constants import (\n{imports})\n{body}"
    )
    with atomic_write(Path(fitted.__file__)) as path:
        path.write_text(source)


def reference_loss(sample: Sample) -> float:
    return log_error(sample.solve(GapTvSolver(sample.mask, SolverSettings(), 1)).frames[0] - sample.truth)


def problems(part: str, samples: list[Sample]) -> Iterator[tuple[Callable[[NamedTuple], np.ndarray], float]]:
    for sample in samples:
        solver = SOLVERS[part](sample.mask)

        def errors_of(constants: NamedTuple, sample: Sample = sample, solver: BayesianSolver = solver):
            solver.use(constants)
            return sample.solve(solver).frames[0] - sample.truth

        yield errors_of, reference_loss(sample)


def fit_constants(part: str, clips: list[np.ndarray], options: argparse.Namespace) -> None:
    """Each step draws fresh samples, so nothing can be fitted to any one of them."""
    side, probe, usual_steps = SEARCHES[part]
    search, steps = (
        Search(getattr(fitted, part.upper()), probe, options.seed, options.only),
        options.steps or usual_steps,
    )
    for index in range(steps):
        samples = draw_set(clips, 1, 1000 * options.seed + index, side)
        lead = search.step(problems(part, samples), options.rate * (1 - index / steps))
        save(part.upper(), search.constants)
        print(f"{part}, step {index + 1} of {steps}: {lead:+.2f} dB over GAP-TV", flush=True)


def is_moving(truth: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.ptp(truth, axis=0) > MOVING * truth.max(), truth.shape)


def even_set(clips: list[np.ndarray], seed: int) -> list[Sample]:
    """Draws each kind of camera equally often, as the interval should hold on every one."""
    return [draw(clips, kind, 10_000 * seed + index, side=64) for index, kind in enumerate([*KINDS] * 60)]


def fit_posterior(part: str, samples: list[Sample]) -> None:
    """Makes the interval the 90% quantile of the error, with half of the weight on moving pixels."""
    rng, parts, cameras, errors = np.random.default_rng(0), [], [], []
    for sample in samples:
        volume, spread = SOLVERS[part](sample.mask).spread_of(sample.measurement, sample.ceiling)
        size, moving = sample.truth.shape[1:], is_moving(sample.truth).ravel()
        chances = 1 / moving.size + moving / max(moving.sum(), 1)
        chosen = rng.choice(moving.size, _PIXELS_PER_SAMPLE, p=chances / chances.sum())
        volumes = (np.broadcast_to(pooled(x), volume.shape) for x in spread.parts())
        parts.append([planes_of(x, size).ravel()[chosen] for x in volumes])
        errors.append(np.abs(planes_of(volume, size) - sample.truth).ravel()[chosen])
        cameras.append(spread.camera)
    parts, cameras, log_errors = np.array(parts, float), np.array(cameras), np.log(np.array(errors) + 1e-9)
    like = PosteriorWeights(0.1, 1.0, 0.1, 0.1, 0.1, *3 * [CameraPowers(*[0.0] * 10)])

    def loss(vector: np.ndarray) -> float:
        factors = part_weights(weights := from_vector(vector, like), cameras)
        log_variance = np.log((factors[:, None] @ parts)[:, 0] + 1e-18)
        excess = log_errors - np.log(WIDTH) - log_variance / 2
        return np.maximum(0.9 * excess, -0.1 * excess).mean() + _RIDGE * np.square(weights[5:]).sum()

    best = minimize(loss, to_vector(like), method="L-BFGS-B", options={"eps": 1e-4, "maxiter": 80})
    save(f"{part.upper()}_POSTERIOR", from_vector(best.x, like))


def validate(samples: list[Sample]) -> None:
    """Prints each method's gain over GAP-TV, and how much its 90% interval covers, by kind of camera."""
    kinds, references = np.array([x.kind for x in samples]), [reference_loss(x) for x in samples]
    for part, build in SOLVERS.items():
        rows = []
        for sample, reference in zip(samples, references, strict=True):
            frames, deviation = sample.solve(build(sample.mask), posterior=True)
            errors, moving = frames[0] - sample.truth, is_moving(sample.truth)
            is_inside = np.abs(errors) < WIDTH * deviation[0]
            on_moving = is_inside[moving].mean() if moving.any() else np.nan
            rows.append((reference - log_error(errors), 100 * is_inside.mean(), 100 * on_moving))
        print(
            f"\n{part:12} mean gain   least gain   covered   of moving pixels (tenth to ninetieth percentile)"
        )
        for kind in [*KINDS, "all"]:
            gains, covered, on_moving = np.array(rows)[(kinds == kind) | (kind == "all")].T
            low, high = np.nanpercentile(on_moving, (10, 90))
            print(
                f"{kind:12} {gains.mean():+6.2f} dB {gains.min():+9.2f} dB {covered.mean():8.1f}%"
                f" {np.nanmean(on_moving):6.1f}% ({low:.0f} to {high:.0f})"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds train/")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all if left out")
    parser.add_argument("--steps", type=int, help="of each search")
    parser.add_argument("--rate", type=float, default=0.5, help="of a search's first step; it falls to 0")
    parser.add_argument("--seed", type=int, default=1, help="give another when you resume")
    parser.add_argument("--only", action="append", default=[], metavar="NAME", help="holds the others fixed")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the decoded clips between calls")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts or PARTS:
            clips = footage(arguments.data, name == "validate", arguments.cache or Path(scratch))
            if name in SEARCHES:
                fit_constants(name, clips, arguments)
            elif name.endswith("-posterior"):
                fit_posterior(name.removesuffix("-posterior"), even_set(clips, arguments.seed))
            else:
                validate(draw_set(clips, 6, 0))
