"""Trains the network that moves a sharp mask by a fraction of a pixel. Usage: fit_dealiasing.py

It needs no footage: random patterns are imaged through simulated optics, before and after a shift.
"""

from itertools import pairwise, product

import numpy as np
import torch

from subframes.imaging.camera.relay import Relay
from subframes.imaging.models import DEALIASING_PATH
from subframes.imaging.tracking.dealiasing import OFFSETS, REACH, levels_of, neighbourhoods, output_weights
from subframes.imaging.tracking.warp import resampled

WIDTHS = ((2 * REACH + 1) ** 2 + 1, 64, 48, len(OFFSETS) ** 2)
RIGS, PIXELS_PER_RIG, STEPS, BATCH, RATE = 12_000, 128, 20_000, 1024, 8e-3
SIDE, MARGIN = 16, 8


def examples(rng, relay, shift, open_fraction=0.5, smear=0, noise=0):
    """For each pixel of a block: its neighbourhood, the outputs' shares, and the Lanczos filter's error."""
    pattern, size = rng.random((1, 64, 64)) < open_fraction, (SIDE + 2 * MARGIN,) * 2
    travel = [np.linspace(0, smear, 5)]
    before, after = (
        relay._replace(shift=relay.shift + x).project(pattern, size, travel) for x in (0 * shift, shift)
    )
    if rng.random() < 0.5:  # A piezo may travel along either axis.
        before, after, shift = before.swapaxes(1, 2), after.swapaxes(1, 2), shift[::-1]
    before = before + noise * rng.standard_normal(before.shape, np.float32)
    filtered = resampled(before, np.full((1, 2), MARGIN), SIDE, shift[None], sharpness=1)
    inner, outer = (slice(x, -x) for x in (MARGIN, MARGIN - REACH))
    shares = np.repeat(output_weights(shift[None]), SIDE**2, axis=0)
    errors, levels = after[0, inner, inner] - filtered[0, 0], levels_of(before[0])
    levels += noise * rng.normal(0, 2, 2)  # They differ a little from place to place.
    values = neighbourhoods(before[0, outer, outer], levels)
    return values.reshape(SIDE**2, -1), levels[1] * shares, errors.ravel()


def any_rig(rng):
    """Many rigs have a whole number of pixels to an element, and a DMD's grid may stand on a corner."""
    element = rng.integers(1, 5) * rng.normal(1, 0.01) if rng.random() < 0.35 else np.exp(rng.uniform(0, 1.5))
    rotation = rng.normal(0, 1.5) if rng.random() < 0.85 else rng.uniform(-45, 45)
    relay = Relay(element, rotation, rng.uniform(-50, 50, 2), rng.uniform(0.05, 0.7))
    open_fraction = 0.5 if rng.random() < 0.7 else rng.uniform(0.15, 0.85)
    smear, noise = rng.uniform(0.5, 2.5) * (rng.random() < 0.15), rng.uniform(0, 0.012)
    fields = examples(rng, relay, rng.uniform(-0.5, 0.5, 2), open_fraction, smear, np.float32(noise))
    chosen = rng.choice(SIDE**2, PIXELS_PER_RIG, replace=False)
    return [field[chosen] for field in fields]


def joined(parts):
    return [torch.from_numpy(np.concatenate(field, dtype=np.float32)) for field in zip(*parts, strict=True)]


def remaining_errors(layers, values, shares, errors):
    for layer in layers[:-1]:
        values = torch.relu(values @ layer)
    return errors - (values @ layers[-1] * shares).sum(1)


def trained(fields):
    layers = [(torch.randn(shape) / shape[0] ** 0.5 / 2).requires_grad_() for shape in pairwise(WIDTHS)]
    optimiser = torch.optim.Adam(layers, RATE, betas=(0.9, 0.99), fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for _ in range(STEPS):
        chosen = torch.randint(len(fields[0]), (BATCH,))
        optimiser.zero_grad()
        remaining_errors(layers, *(field[chosen] for field in fields)).square().sum().backward()
        optimiser.step()
        schedule.step()
    return [layer.detach() for layer in layers]


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    layers = trained(joined(any_rig(rng) for _ in range(RIGS)))
    np.savez(DEALIASING_PATH, *(layer.numpy() for layer in layers))
    print("| Element | Blur | Error of a Lanczos filter | With the network |\n|---|---|---|---|")
    for element, blur in product((1.02, 1.5, 2.2, 3.1), (0.1, 0.3, 0.5)):
        relays = (Relay(element, 0.7, rng.uniform(-50, 50, 2), blur) for _ in range(32))
        fields = joined(examples(rng, relay, np.array([0.4, -0.35])) for relay in relays)
        print(
            f"| {element} | {blur} | {fields[2].std():.3f} | {remaining_errors(layers, *fields).std():.3f} |"
        )
