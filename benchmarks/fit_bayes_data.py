"""Small exposures of training footage through many kinds of camera, to fit and validate constants on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import affine_transform, gaussian_filter
from scipy.special import expit

from subframes import Camera, make_mask
from subframes.export.training.dataset import HELD_OUT_EVERY, find_sources
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.simulation.rig import Rig
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.solvers.base import Estimate, Solver
from subframes.imaging.solvers.white_level import WhiteLevel

_CLIP_SIZE, _CLIP_FRAMES = (256, 320), 48


@dataclass
class Sample:
    """One measurement as a solver takes it, with its true frames in the same units."""

    kind: str
    mask: np.ndarray
    measurement: np.ndarray
    truth: np.ndarray

    @property
    def ceiling(self) -> np.ndarray:
        return np.full(self.mask.shape[:2], 1e4, np.float32)

    def solve(self, solver: Solver, posterior: bool = False) -> Estimate:
        return solver.solve(self.measurement, self.ceiling, posterior)


@cache
def footage(data: Path, held_out: bool, cache_folder: Path) -> list[np.ndarray]:
    """Returns uint8 clips. Those held out are the ones that `subframes train` validates on."""
    path = cache_folder / f"footage-{'validation' if held_out else 'training'}.npz"
    if not path.exists():
        sources = find_sources(data / "train")[0]
        clips = [_read(x) for index, x in enumerate(sources) if (index % HELD_OUT_EVERY == 1) == held_out]
        cache_folder.mkdir(parents=True, exist_ok=True)
        np.savez(path, *clips)
    return list(np.load(path).values())


def _read(paths: list[Path]) -> np.ndarray:
    if len(paths) == 1:
        return np.stack(
            list(islice(read_video(paths[0], False, _CLIP_SIZE), _CLIP_FRAMES + 16))[-_CLIP_FRAMES:]
        )
    images = (Image.open(path).convert("L") for path in paths[:_CLIP_FRAMES])
    return np.stack([x.resize((x.width * _CLIP_SIZE[0] // x.height, _CLIP_SIZE[0])) for x in images])


def _crop(clips: list[np.ndarray], shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Returns the busier of two crops of a clip, as most of a frame is usually still."""
    subframes, side, _ = shape
    long_enough = [clip for clip in clips if len(clip) >= subframes]
    clip = long_enough[rng.integers(len(long_enough))]
    stride = 2 if subframes <= 8 and len(clip) >= 2 * subframes and rng.random() < 0.2 else 1
    ends = len(clip) - stride * (subframes - 1), clip.shape[1] - side + 1, clip.shape[2] - side + 1
    crops = [
        clip[t : t + stride * subframes : stride, y : y + side, x : x + side] / np.float32(255)
        for t, y, x in rng.integers(ends, size=(2, 3))
    ]
    return max(crops, key=lambda crop: crop.var(axis=0).mean())


def _with_objects(ground: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dims the scene, and throws small bright discs across it."""
    subframes, side, _ = ground.shape
    frames = rng.uniform(0.02, 0.3) * (ground if rng.random() < 0.5 else np.full_like(ground, 0.5))
    times = np.linspace(-0.5, 0.5, subframes)[:, None, None]
    y, x = np.indices((side, side))
    for _ in range(rng.integers(1, 4)):
        (top, left), (down, right) = rng.uniform(0.25 * side, 0.75 * side, 2), rng.normal(0, 16, 2)
        radius, brightness = rng.uniform(2, 8), rng.uniform(0.6, 1)
        cover = np.clip(radius + 0.5 - np.hypot(y - top - down * times, x - left - right * times), 0, 1)
        frames = frames + cover * (brightness - frames)
    return frames.astype(np.float32)


def _as_print(clips: list[np.ndarray], shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Slides a two-tone picture past, like the printed targets and machine parts that labs film."""
    subframes, side, _ = shape
    clip = clips[rng.integers(len(clips))]
    picture = clip[rng.integers(len(clip))].astype(np.float32)
    if rng.random() < 0.5:
        picture = np.abs(picture - np.median(picture))
    picture = expit((picture - gaussian_filter(picture, 8)) / rng.uniform(1, 4))
    picture = rng.uniform(0, 0.3) + 0.7 * gaussian_filter(picture, rng.uniform(0.5, 1))
    start, travel = rng.uniform(32, 224 - side, 2), rng.normal(0, 2.5 * np.sqrt(subframes), 2)
    places = start + travel * np.linspace(-0.5, 0.5, subframes)[:, None]
    return np.stack(
        [affine_transform(picture, (1, 1), at, (side, side), order=1, mode="mirror") for at in places]
    )


def _optics(kind: str, rng: np.random.Generator) -> dict[str, object]:
    """Returns a rig's settings. A little drift and uneven gains stand for errors of calibration."""
    if kind not in ("dmd", "piezo", "coarse"):
        return {}
    element, defocus = (
        rng.uniform((1, 0), (6, 2)) if kind == "coarse" else rng.uniform((1.2, 0.3), (2.8, 0.8))
    )
    return {
        "element": element,
        "defocus": defocus,
        "rotation": rng.uniform(-1, 1),
        "leak": rng.uniform(0, 0.1),
        "step": element * rng.uniform(0.6, 1.2) if kind == "piezo" else 0,
        "drift": tuple(rng.normal(0, rng.choice([0, 0.05]), 2)),
        "drift_over": 1,
        "gain_spread": rng.uniform(0, 0.01),
        "flicker": rng.choice([0, 0, 0, 0.2]),
    }


def _one_hot(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    subframes, side, _ = shape
    rows = 2 if subframes < 16 else 4
    turns = np.tile(rng.permutation(np.arange(max(subframes, 4)) % subframes).reshape(rows, -1), (side, side))
    turns = turns[:side, :side]
    return turns == np.arange(subframes)[:, None, None]


def _random(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    return make_mask(shape, rng.choice(["independent", "shifted"]), seed=rng)


def _independent(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    return make_mask(shape, seed=rng)


Maker = Callable[[tuple[int, int, int], np.random.Generator], np.ndarray]
# For each kind of camera: how often it is drawn, its values of T, and its modulator's patterns.
KINDS: dict[str, tuple[int, tuple[int, ...], Maker]] = {
    "random": (7, (8,), _random),
    "other T": (2, (2, 3, 4, 14, 22, 32), _random),
    "dmd": (3, (4, 8, 8, 8, 16), _independent),
    "piezo": (3, (8, 8, 14), _independent),
    "coarse": (2, (2, 4, 8, 8, 24), _independent),
    "two buckets": (1, (4, 8, 16), _random),
    "tiled": (
        1,
        (2, 4, 8, 16),
        lambda shape, rng: make_mask(shape, "tiled", tile=rng.integers(3, 9), seed=rng),
    ),
    "one-hot": (2, (2, 4, 8, 16), _one_hot),
    "sparse": (2, (2, 4, 8, 16, 32), lambda shape, rng: rng.random(shape) < rng.choice([0.03, 0.1, 0.2])),
    "dense": (1, (2, 4, 8, 16, 32), lambda shape, rng: rng.random(shape) < rng.choice([0.8, 0.9, 0.97])),
}
ROUND = [kind for kind, (count, _, _) in KINDS.items() for _ in range(count)]


def draw(clips: list[np.ndarray], kind: str, seed: int, side: int = 96) -> Sample:
    rng = np.random.default_rng(seed)
    _, lengths, make = KINDS[kind]
    shape = (int(rng.choice(lengths)), side, side)
    optics, scene = _optics(kind, rng), rng.random()
    # Clips are display-encoded, as the field's benchmark is, while sensors are linear.
    truth = _crop(clips, shape, rng) ** np.float32(
        rng.choice([1, 2.2], p=(0.3, 0.7) if optics else (0.7, 0.3))
    )
    if scene < (0.3 if optics else 0.08):
        truth = _with_objects(truth, rng)
    elif scene > (0.95 if kind == "random" else 0.85):
        truth = _as_print(clips, shape, rng)
    if rng.random() < 0.1:
        truth = truth[:1].repeat(len(truth), axis=0)
    is_noisy = bool(optics) or rng.random() < 0.25
    noise = (
        {
            "photons": 10 ** rng.uniform(*(1, 2.8) if rng.random() < 0.3 else (2.8, 4)),
            "noise": 10 ** rng.uniform(-3.5, -1.8),
        }
        if is_noisy
        else {}
    )
    camera = Camera(make(shape, rng), buckets=2 if kind == "two buckets" else 1)
    rig = Rig.of(camera, RigSettings(**optics, **noise, seed=seed))
    light = rig.measure(truth, 2, 1.0).reshape(1, -1, side, side)
    truth = truth * rig.brightness(2)[:, None, None]
    mask = np.ascontiguousarray(rig.camera.mask_at(2), np.float32).reshape(-1, *shape)
    white = WhiteLevel(mask[None])(light)[0]
    return Sample(kind, mask[None], light / white, truth / white)


def draw_set(clips: list[np.ndarray], rounds: int, seed: int, side: int = 96) -> list[Sample]:
    return [draw(clips, kind, 10_000 * seed + index, side) for index, kind in enumerate(ROUND * rounds)]
