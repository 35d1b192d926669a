"""Inputs other than the six scenes, built from the clips in data/train that `subframes train` holds out."""

from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from baseline import gap_tv_baseline

from subframes import Camera, make_mask, psnr, read_mask, reconstruct, simulate
from subframes.export.training.dataset import HELD_OUT_EVERY, find_sources
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.simulation.rig import Rig
from subframes.imaging.simulation.settings import RigSettings

SIZE = (256, 256)


@dataclass
class Case:
    """One exposure of each clip through one camera. White is 1."""

    camera: Camera
    truths: list[np.ndarray]
    noise: float = 0
    peak: float = 1

    def measurements(self) -> list[np.ndarray]:
        return [
            simulate(truth, self.camera, white=1, noise=self.noise, seed=seed)[0]
            for seed, truth in enumerate(self.truths)
        ]

    def score(self, **settings: object) -> float:
        frames = reconstruct(np.stack(self.measurements()), self.camera, **settings)
        return float(psnr(frames, np.concatenate(self.truths), self.peak).mean())

    def baseline_score(self) -> float:
        """The baseline is told the scene's white, which the solvers have to find."""
        frames = [self.peak * gap_tv_baseline(y / self.peak, self.camera.mask) for y in self.measurements()]
        return float(psnr(np.concatenate(frames), np.concatenate(self.truths), self.peak).mean())


@cache
def clips_of(folder: Path, held_out: bool, size: tuple[int, int], colour: bool = False) -> list[np.ndarray]:
    clips = [
        paths[0]
        for index, paths in enumerate(find_sources(folder)[0])
        if len(paths) == 1 and index % HELD_OUT_EVERY == (1 if held_out else 5)
    ]
    return [
        np.stack(list(islice(read_video(path, colour, size), 20, 70))) / np.float32(255) for path in clips
    ]


def build_cases(data: Path, held_out: bool = True) -> dict[str, Case]:
    """With `held_out` false, the same cases on other clips, to tune on."""

    def exposures(subframes: int, stride: int = 1, size: tuple[int, int] = SIZE) -> list[np.ndarray]:
        return [clip[np.arange(subframes) * stride] for clip in clips_of(data / "train", held_out, size)]

    def camera(subframes: int, size: tuple[int, int] = SIZE) -> Camera:
        return Camera(make_mask((subframes, *size), seed=subframes))

    # The camera swings by 6 pixels a subframe, and the scene runs at three times its speed.
    swinging = [
        np.stack([frame[16:272, 6 * t : 6 * t + 256] for t, frame in enumerate(frames)])
        for frames in exposures(8, stride=3, size=(288, 304))
    ]
    grey_mask = Camera(read_mask(data / "real/4fan14_cacti.mat"))
    return {
        "T = 8": Case(camera(8), exposures(8)),
        "large fast motion": Case(camera(8), swinging),
        "still scene": Case(camera(8), exposures(8, stride=0)),
        "T = 14, real grey mask, noise": Case(grey_mask, exposures(14), noise=0.05),
        "T = 22": Case(camera(22), exposures(22)),
        "T = 32": Case(camera(32), exposures(32)),
        "dim scene, noise": Case(camera(8), [0.05 * x for x in exposures(8)], noise=0.002, peak=0.05),
        "T = 4": Case(camera(4), exposures(4)),
        "T = 10": Case(camera(10), exposures(10)),
        "T = 14": Case(camera(14), exposures(14)),
        "251x333": Case(camera(8, (251, 333)), exposures(8, size=(251, 333))),
    }


def mask_cases(data: Path, side: int = 128) -> dict[str, Case]:
    """Returns cases whose masks are far from the usual random, half-open one."""

    def random(subframes: int, kind: str = "independent", **options: float) -> np.ndarray:
        return make_mask((subframes, side, side), kind, **options)

    def one_hot(tile: int) -> np.ndarray:
        turns = np.tile(np.arange(tile * tile).reshape(tile, tile), (side, side))[:side, :side]
        return turns == np.arange(tile * tile)[:, None, None]

    def through(subframes: int, **optics: object) -> np.ndarray:
        return Rig.of(Camera(random(subframes)), RigSettings(**optics)).camera.mask

    sharp = {
        **{
            f"T = {n}, {x}% open": random(n, open_fraction=x / 100)
            for n in (2, 8, 32)
            for x in (3, 10, 50, 97)
        },
        **{f"one-hot {n}x{n}": one_hot(n) for n in (2, 3, 4)},
        **{
            f"T = {n}, {tile}x{tile} tile": random(n, "tiled", tile=tile)
            for n, tile in ((2, 2), (8, 4), (16, 8))
        },
    }
    blurred = {
        "DMD": through(8, rig="dmd"),
        "piezo": through(8, rig="piezo"),
        "T = 2, defocus 1": through(2, defocus=1),
        "T = 32, DMD": through(32, rig="dmd"),
        "4-pixel elements": through(8, element=4),
        "defocus 2": through(8, element=2, defocus=2),
    }
    clips = clips_of(data / "train", True, (side, side))
    return {
        name: Case(Camera(mask), [clip[: len(mask)] for clip in clips], noise=0.01 * (name in blurred))
        for name, mask in (sharp | blurred).items()
    }
