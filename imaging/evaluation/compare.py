"""Scores a method, or finished subframes, against a file of ground truth."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, get_args

import numpy as np

from subframes.errors import InputError
from subframes.imaging.decoding.decoder import Decoded, Decoder, frames_of
from subframes.imaging.evaluation.ground_truth import Truth
from subframes.imaging.evaluation.metrics import psnr, ssim
from subframes.imaging.files.inputs import Input
from subframes.imaging.files.lazy_array import LazyArray
from subframes.imaging.models import MODELS
from subframes.imaging.solvers.settings import Method, SolverSettings

Progress = Callable[[Iterable[Any], int | None], Iterable[Any]]
"""Passes on the items, and shows how far it is through so many."""
_WITH_MODEL = ("auto", "net")


@dataclass
class Score:
    method: str
    psnr: float | None
    ssim: float | None
    """Both are None without a truth."""
    frames: int
    peak: float | None
    seconds: float | None = None
    """The median time to decode one measurement."""
    shown: np.ndarray | None = field(default=None, repr=False)
    """The one frame that was kept for a picture."""
    true_frame: np.ndarray | None = field(default=None, repr=False)
    light: np.ndarray | None = field(default=None, repr=False)
    """That frame's measurement, about as bright as the frame."""

    def as_json(self) -> dict[str, Any]:
        """JSON has no infinity, so the PSNR of equal frames is null."""
        values = {x.name: getattr(self, x.name) for x in fields(self) if x.repr}
        return values | {"psnr": None if self.psnr == math.inf else self.psnr}


def contenders(methods: Sequence[str], models: Sequence[str]) -> list[dict[str, str]]:
    """Lists each method once, and one that runs a network once for each model."""
    if "all" in methods:
        models = models or MODELS
        methods = [*(x for x in get_args(Method) if x != "auto"), *(x for x in methods if x != "all")]
    elif not methods:
        methods = ["net" if len(models) > 1 else "auto"]
    elif models and not set(methods) & set(_WITH_MODEL):
        methods = [*methods, "net"]
    chosen = [{"model": model} for model in dict.fromkeys(models)] or [{}]
    return [
        {"method": method, **model}
        for method in dict.fromkeys(methods)
        for model in (chosen if method in _WITH_MODEL else [{}])
    ]


def score_frames(frames: LazyArray, truth: Truth, shown: int, progress: Progress) -> Score:
    """Scores finished subframes, and keeps number `shown` of them for a picture."""
    parts = ((n, frames[n : n + 1]) for n in progress(range(len(frames)), len(frames)))
    _check_shown(shown, len(frames))
    return _mean_score(Score(frames.path.name, None, None, 0, truth.peak), parts, truth, shown)


def score_method(
    source: Input,
    settings: SolverSettings,
    truth: Truth | None,
    most: int | None,
    shown: int,
    progress: Progress,
) -> Score:
    """Decodes and scores the first `most` measurements, or all, as far as the truth covers them."""
    length, times = source.camera.subframes, []
    covered = len(truth.frames) // length if truth else None
    count = min(filter(None, (most, source.length, covered)), default=None)
    _check_shown(shown, length * count if count else math.inf)
    score = Score("", None, None, 0, truth.peak if truth else None)

    def parts(decoder: Decoder) -> Iterator[tuple[int, np.ndarray]]:
        for index, item in enumerate(progress(islice(source.read(), count), count)):
            if covered and item.sequence >= covered:
                return
            start = time.perf_counter()
            frames = (decoded := decoder(item)).frames()
            times.append(time.perf_counter() - start)
            score.method = decoded.method
            if index == shown // length:
                score.light = _as_a_frame(decoded)
            yield item.sequence * length, frames

    with closing(Decoder(source.camera, settings, parallel=1)) as decoder:
        decoder.warm_up()
        # The demosaicking kernel must not be loaded on the first method's time.
        frames_of(np.zeros(source.camera.solved_shape, np.float32), source.camera)
        _mean_score(score, parts(decoder), truth, shown)
    _check_shown(shown, score.frames)
    score.seconds = float(np.median(times))
    return score


def _as_a_frame(decoded: Decoded) -> np.ndarray:
    camera = decoded.camera
    light = camera.signal_of(decoded.measurement.data)
    first_mask = camera.mask.reshape(-1, camera.subframes, *camera.size)[0]
    return (light[0] if camera.buckets == 2 else light) / first_mask.sum(axis=0).mean()


def _check_shown(shown: int, length: float) -> None:
    if shown >= length:
        raise InputError(f"--frame: the frames are numbered 0 to {length - 1}, so there is no {shown}")


def _mean_score(
    score: Score, parts: Iterable[tuple[int, np.ndarray]], truth: Truth | None, shown: int
) -> Score:
    """Each part is the place of its first frame in the truth, and the frames."""
    values = []
    for place, frames in parts:
        true_frames = None
        if truth:
            frames, true_frames = truth.comparable(frames), truth.frames[place : place + len(frames)]
            values.append([psnr(frames, true_frames, truth.peak), ssim(frames, true_frames, truth.peak)])
        if 0 <= (index := shown - score.frames) < len(frames):
            score.shown = frames[index].copy()
            score.true_frame = None if true_frames is None else true_frames[index]
        score.frames += len(frames)
    if truth:
        score.psnr, score.ssim = map(float, np.concatenate(values, axis=1).mean(axis=1))
        score.light = None if score.light is None else score.light * truth.factor
    return score
