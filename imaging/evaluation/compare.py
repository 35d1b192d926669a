"""Scores a method, or finished subframes, against a file of ground truth."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera.model import Camera
from subframes.imaging.evaluation.metrics import psnr, ssim
from subframes.imaging.files.camera_file import scene_meta
from subframes.imaging.files.lazy_array import LazyArray
from subframes.imaging.models import MODELS
from subframes.imaging.solvers.reconstructor import Reconstructor
from subframes.imaging.solvers.settings import Method, SolverSettings

Track = Callable[[Sequence[int]], Iterable[int]]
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
    """The median for one measurement."""
    shown: np.ndarray | None = field(default=None, repr=False)
    """The one frame that was kept for a picture."""

    def as_json(self) -> dict[str, Any]:
        """JSON has no infinity, so the PSNR of equal frames is null."""
        values = {name: value for name, value in vars(self).items() if name != "shown"}
        return values | {"psnr": None if self.psnr == math.inf else self.psnr}


def contenders(methods: Sequence[str], models: Sequence[str]) -> list[dict[str, str]]:
    """Each method once, and one that runs a network once for each model."""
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


def peak_of(truth: LazyArray) -> float:
    """What a simulation stored, else the top of the usual range that the truth's values lie in."""
    if white := scene_meta(truth.path).get("scene_white"):
        return white
    if truth.dtype == np.uint8:
        return 255.0
    highest = max(float(frame.max()) for frame in truth)
    return next((top for top in (1.0, 255.0) if highest <= top * 1.001), highest)


def as_a_frame(measurement: np.ndarray, camera: Camera) -> np.ndarray:
    """Its first bucket, about as bright as the subframes."""
    light = camera.signal_of(measurement).reshape(-1, *camera.size)[0]
    return light / camera.mask.reshape(-1, camera.subframes, *camera.size)[0].sum(axis=0).mean()


def score_frames(
    frames: LazyArray, truth: LazyArray, peak: float, shown: int = 0, track: Track = iter
) -> Score:
    if frames.shape != truth.shape:
        raise InputError(
            f"{frames.path} is {frames.shape}, but the truth is {truth.shape}; "
            "if it holds measurements, pass --mask or --camera"
        )
    _check_shown(shown, len(frames))
    runs = (frames[n : n + 1] for n in track(range(len(frames))))
    return _mean_score(frames.path.name, runs, truth, peak, shown)


def score_method(
    camera: Camera,
    settings: SolverSettings,
    measurements: LazyArray,
    truth: LazyArray | None,
    peak: float | None,
    most: int | None = None,
    shown: int = 0,
    track: Track = iter,
) -> Score:
    """Over those measurements that the truth covers."""
    count = min(len(measurements), most or len(measurements))
    if truth is not None:
        _check_truth(truth, camera)
        count = min(count, len(truth) // camera.subframes)
    _check_shown(shown, count * camera.subframes)
    reconstructor, times = Reconstructor(camera, **settings.model_dump()), []
    reconstructor.warm_up()
    if camera.bayer:  # Its kernel must not be loaded on the first method's time.
        reconstructor.frames_of(np.zeros(camera.solved_shape, np.float32), None)

    def solve(sequence: int) -> np.ndarray:
        measurement, start = measurements[sequence], time.perf_counter()
        frames = reconstructor(measurement, sequence)
        times.append(time.perf_counter() - start)
        return frames

    score = _mean_score("", map(solve, track(range(count))), truth, peak, shown)
    score.method, score.seconds = reconstructor.description, float(np.median(times))
    return score


def _check_truth(truth: LazyArray, camera: Camera) -> None:
    if truth.shape[1:] != camera.frame_shape or len(truth) < camera.subframes:
        given = (camera.subframes, *camera.frame_shape)
        lacks_bayer = truth.shape[1:3] == camera.size and len(truth.shape) == 4
        raise InputError(
            f"{truth.path} is {truth.shape}, but a measurement gives {given}"
            + ("; for a colour sensor, pass --bayer" if lacks_bayer else "")
        )


def _check_shown(shown: int, length: int) -> None:
    if shown >= length:
        raise InputError(f"--frame: the frames are numbered 0 to {length - 1}, so there is no {shown}")


def _mean_score(
    method: str, runs: Iterable[np.ndarray], truth: LazyArray | None, peak: float | None, shown: int
) -> Score:
    score, scores = Score(method, None, None, 0, peak), []
    for frames in runs:
        first, score.frames = score.frames, score.frames + len(frames)
        if first <= shown < score.frames:
            score.shown = frames[shown - first].copy()
        if truth is not None and peak:
            true_frames = truth[first : score.frames]
            scores.append([psnr(frames, true_frames, peak), ssim(frames, true_frames, peak)])
    if scores:
        score.psnr, score.ssim = map(float, np.concatenate(scores, axis=1).mean(axis=1))
    return score
