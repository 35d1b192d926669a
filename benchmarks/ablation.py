"""The paper's ablation, in short runs of equal length: python benchmarks/ablation.py DATA"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from baseline import gap_tv_baseline

from subframes import make_mask, psnr
from subframes.export.checkpoint import Checkpoint
from subframes.export.network.learned_mask import LearnedMask
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.export.training.dataset import load_footage
from subframes.export.training.recipe import Recipe
from subframes.export.training.trainer import Trainer, prepare_torch
from subframes.imaging.solvers.net.settings import NetworkSettings

SHAPE = (8, 256, 256)
NOISES = (0, 0.01)


class Variant(NamedTuple):
    mask: str
    history: int
    buckets: int = 1


VARIANTS = [Variant("random", 0), Variant("random", 2), *(Variant("learned", m) for m in range(4))]
VARIANTS += [Variant("random", 2, buckets=2)]
footage = cache(load_footage)


def held_out_exposures(data: Path) -> list[np.ndarray]:
    """Up to three from the middle of each held-out clip."""
    subframes, height, width = SHAPE
    exposures = []
    for clip in footage(data / "train")[1].clips:
        top, left = (clip.shape[1] - height) // 2, (clip.shape[2] - width) // 2
        for start in range(0, len(clip) - subframes + 1, 50)[:3] if min(top, left) >= 0 else ():
            exposures.append(clip[start : start + subframes, top : top + height, left : left + width, 0])
    return [exposure / np.float32(255) for exposure in exposures]


def train_and_score(
    options: argparse.Namespace, variant: Variant, noise: float
) -> tuple[float, float | None]:
    """The network's PSNR, and for m = 0 that of GAP-TV through the same mask."""
    prepare_torch(options.threads, seed=0)
    shape = {"stages": 8, "width": 32, "blocks": 1, "history": variant.history, "buckets": variant.buckets}
    network = UnrolledNetwork(NetworkSettings(data_step="projection", denoiser="unet", **shape))
    learned = LearnedMask(*SHAPE) if variant.mask == "learned" else None
    mask = make_mask(SHAPE).astype(np.float32)
    recipe = Recipe(
        steps=options.steps, batch=32, learning_rate=3e-3, noise=noise, fast_scenes=0.05, int8_share=0
    )
    both = np.stack([mask, 1 - mask])[: variant.buckets]
    trainer = Trainer(Checkpoint(network, mask=learned), recipe, *footage(options.data / "train"), both[None])
    while trainer.progress < 1:
        trainer.step()
    trainer.close()

    network.cpu().bfloat16_denoisers = False
    masks = learned.binary()[None] if learned else both
    rng, by_network, by_gap_tv = np.random.default_rng(0), [], []
    for truth in held_out_exposures(options.data):
        measurement = (masks * truth).sum(axis=1) + noise * rng.standard_normal((len(masks), *SHAPE[1:]))
        inputs = (measurement, masks, np.full(len(masks), 1e4))
        with torch.no_grad():
            batch = [torch.tensor(x if len(masks) == 1 else x[None], dtype=torch.float32) for x in inputs]
            by_network.append(psnr(network(*batch)[0].numpy(), truth, 1))
        if variant.history == 0:
            by_gap_tv.append(psnr(gap_tv_baseline(np.float32(measurement[0]), masks[0]), truth, 1))
    return float(np.mean(by_network)), float(np.mean(by_gap_tv)) if by_gap_tv else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each job")
    options = parser.parse_args()
    footage(options.data / "train")  # Once, for all jobs to inherit.
    runs = [(variant, noise) for variant in VARIANTS for noise in NOISES]
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool:
        scores = pool.map(partial(train_and_score, options), *zip(*runs, strict=True))
        for (variant, noise), (network, gap_tv) in zip(runs, scores, strict=True):
            print(f"{variant}, noise {noise}: {network:.2f} dB", f"GAP-TV {gap_tv:.2f} dB" if gap_tv else "")


if __name__ == "__main__":
    main()
