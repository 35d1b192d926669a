"""Counts each shipped network's operations, and estimates from them its time on a Jetson."""

import torch

from subframes.export.checkpoint import load_checkpoint
from subframes.imaging.models import SHIPPED_MODELS, checkpoint_path

SIDE = 256
# Peak dense fp16 operations and bytes a second.
MODULES = {"Orin Nano 8GB": (10e12, 68e9), "AGX Orin 64GB": (43e12, 204.8e9)}
# Guesses at the share of each peak that narrow convolutions reach.
COMPUTE_SHARE, MEMORY_SHARE = 0.3, 0.6
# How often a stage's data step reads or writes the float32 frames, if nothing is fused.
FRAME_PASSES = 28
# The same for an aligned step, with its three warps and their grids.
ALIGNED_PASSES = 55


def count(name: str) -> tuple[int, int, int]:
    """Weights, multiply-accumulates and bytes moved, for one measurement."""
    network = load_checkpoint(checkpoint_path(name)).network.eval()
    settings, layers = network.settings, []
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(
                lambda conv, x, y: layers.append(
                    (y.numel() * conv.weight[0].numel(), x[0].numel() + y.numel())
                )
            )
    mask = torch.ones(1, *[2] * (settings.buckets - 1), settings.subframes, SIDE, SIDE)
    with torch.no_grad():
        frames = network(mask.sum(-3), mask, mask[..., 0, 0, 0])
    operations, features = map(sum, zip(*layers, strict=True))
    passes = FRAME_PASSES * settings.stages * (1 + settings.mirrored)
    passes += ALIGNED_PASSES * settings.aligned_stages * settings.aligned_steps
    moved = 2 * features + 4 * passes * frames.numel()
    return sum(weight.numel() for weight in network.parameters()), operations, moved


if __name__ == "__main__":
    for name in SHIPPED_MODELS:
        weights, operations, moved = count(name)
        print(f"{name}: {weights / 1e6:.2f} M weights, {operations / 1e9:.1f} GMAC")
        for module, (rate, bandwidth) in MODULES.items():
            seconds = 2 * operations / (COMPUTE_SHARE * rate) + moved / (MEMORY_SHARE * bandwidth)
            print(f"  {module}: an estimated {1e3 * seconds:.0f} ms")
