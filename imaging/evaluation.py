"""Scores a method, or finished subframes, against a file of ground truth."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from subframes.errors import InputError
from subframes.imaging.camera import Camera
from subframes.imaging.files.camera_file import scene_meta
from subframes.imaging.files.stored import Stack
from subframes.imaging.reconstruction import Reconstructor
from subframes.imaging.scores import psnr, ssim
from subframes.imaging.solvers.settings import SolverSettings

Track = Callable[[Sequence[int]], Iterable[int]]


@dataclass
class Score:
    method: str
    psnr: float
    ssim: float
    frames: int
    peak: float
    seconds: float | None = None
    """The median for one measurement."""

    def as_json(self) -> dict[str, Any]:
        """JSON has no infinity, so the PSNR of equal frames is null."""
        return asdict(self) | {"psnr": self.psnr if math.isfinite(self.psnr) else None}


def peak_of(truth: Stack) -> float:
    """What a simulation stored, else the top of the usual range that the truth's values lie in."""
    if white := scene_meta(truth.path).get("scene_white"):
        return white
    if truth.dtype == np.uint8:
        return 255.0
    highest = max(float(frame.max()) for frame in truth)
    return next((top for top in (1.0, 255.0) if highest <= top * 1.001), highest)


def score_frames(frames: Stack, truth: Stack, peak: float, track: Track = iter) -> Score:
    if frames.shape != truth.shape:
        raise InputError(
            f"{frames.path} is {frames.shape}, but the truth is {truth.shape}; "
            "if it holds measurements, pass --mask or --camera"
        )
    pairs = ((frames[n : n + 1], truth[n : n + 1]) for n in track(range(len(frames))))
    return _mean_score(frames.path.name, pairs, peak)


def score_method(
    camera: Camera,
    settings: SolverSettings,
    measurements: Stack,
    truth: Stack,
    peak: float,
    most: int | None = None,
    track: Track = iter,
) -> Score:
    """Over those measurements that the truth covers."""
    length = camera.subframes
    if truth.shape[1:] != camera.frame_shape or len(truth) < length:
        hint = (
            "; for a colour sensor, pass --bayer"
            if truth.shape[1:3] == camera.size and len(truth.shape) == 4
            else ""
        )
        raise InputError(
            f"{truth.path} is {truth.shape}, but a measurement gives {(length, *camera.frame_shape)}{hint}"
        )
    count = min(len(measurements), len(truth) // length, most or len(measurements))
    reconstructor, times = Reconstructor(camera, **settings.model_dump()), []
    reconstructor.warm_up()

    def solve(sequence: int) -> tuple[np.ndarray, np.ndarray]:
        measurement, start = measurements[sequence], time.perf_counter()
        frames = reconstructor(measurement, sequence)
        times.append(time.perf_counter() - start)
        return frames, truth[sequence * length : (sequence + 1) * length]

    score = _mean_score("", map(solve, track(range(count))), peak)
    score.method, score.seconds = reconstructor.description, float(np.median(times))
    return score


def _mean_score(method: str, pairs: Iterable[tuple[np.ndarray, np.ndarray]], peak: float) -> Score:
    scores = np.concatenate(
        [[psnr(frames, truth, peak), ssim(frames, truth, peak)] for frames, truth in pairs], axis=1
    )
    return Score(method, float(scores[0].mean()), float(scores[1].mean()), scores.shape[1], peak)
