"""What each imperfection of a rig costs: `python benchmarks/imperfections.py [SCENE or VIDEO [SIDE]]`.

Each row adds one imperfection to an ideal 12-bit camera with T = 8, and gives the loss in dB of the default
method. "Handled" decodes with a perfect calibration and with tracking, as the product does by default.
"Ignored" decodes with the camera as it was designed, and without tracking.
"""

from __future__ import annotations

import sys
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from subframes import Camera, Reconstructor, make_mask, psnr
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.simulation.simulator import Simulator, build_rig

SCORED, SETTLING, BORDER = 4, 16, 4
PIEZO = {"step": 1, "smear": 0}
DRIFT = {"drift_start": 2, "drift_over": 10}
# The rig, and the rig that a user who ignores the imperfection assumes, where one could.
ROWS: dict[str, tuple[dict[str, Any], dict[str, Any] | None]] = {
    "Elements of 2 pixels": ({"element": 2}, None),
    "Elements of 3 pixels": ({"element": 3}, None),
    "Rotation of 0.5 degrees": ({"rotation": 0.5}, {}),
    "Defocus of 0.5 pixels": ({"defocus": 0.5}, {}),
    "Defocus of 1 pixel": ({"defocus": 1}, {}),
    "Leak of 5%": ({"leak": 0.05}, {}),
    "Stray light of 5%": ({"stray": 0.05}, {}),
    "Vignetting of 40%": ({"vignetting": 0.4}, {}),
    "Pixel gains that spread by 2%": ({"gain_spread": 0.02}, {}),
    "0.1% hot pixels": ({"hot_pixels": 0.001}, {}),
    "2,000 electrons from a white subframe": ({"photons": 2000}, None),
    "200 electrons from a white subframe": ({"photons": 200}, None),
    "8 bits": ({"bits": 8}, None),
    "Mains flicker of 30%": ({"flicker": 0.3}, None),
    "Drift of 0.5 pixels": ({"drift": (0.3, 0.4), **DRIFT}, {}),
    "Drift of 2 pixels": ({"drift": (1.2, 1.6), **DRIFT}, {}),
    "A piezo that jumps by 1 pixel": (PIEZO, None),
    "That piezo, sweeping steadily": (PIEZO | {"smear": 1}, PIEZO),
    "That sweep, 0.3 subframes late": (PIEZO | {"smear": 1, "lag": 0.3}, PIEZO | {"smear": 1}),
    "That sweep, after one lost frame": (PIEZO | {"smear": 1, "lost": [3]}, PIEZO | {"smear": 1}),
    "`rig: dmd`": ({"rig": "dmd"}, None),
    "`rig: piezo`": ({"rig": "piezo"}, None),
}
ROLLING_SHUTTERS = {"Rolling shutter, read in 1 subframe": 1, "Rolling shutter, read in 7 subframes": 7}


def main(source: str = "landscape", side: str = "160") -> None:
    designed = Camera(make_mask((8, int(side), int(side))), black=64)

    def simulator(keys: dict[str, Any]) -> Simulator:
        rig = build_rig(designed, RigSettings(**{"bits": 12} | keys))
        return Simulator(source if source in ("landscape", "sparks") else Path(source), rig)

    def film(keys: dict[str, Any]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Counts and truth, up to the same exposure in every row. Only a change in time needs a run-up."""
        built, has_history = simulator(keys), "drift" in keys or "lost" in keys
        first, end = 0 if has_history else SETTLING, SETTLING + SCORED - len(keys.get("lost", []))
        return [(built.measure(x), built.truth(x)) for x in islice(built.exposures(first), end - first)]

    ideal = score(simulator({}).camera, film({}), track=True)
    print(f"The ideal camera scores {ideal:.1f} dB.\n\n| Imperfection | Handled | Ignored |\n|---|---|---|")
    for name, (keys, assumed) in ROWS.items():
        filmed = film(keys)
        handled = ideal - score(simulator(keys).camera, filmed, track=True)
        ignored = "" if assumed is None else f"{ideal - score(simulator(assumed).camera, filmed, False):.1f}"
        print(f"| {name} | {handled:.1f} | {ignored} |", flush=True)
    built = simulator({})
    truths = [built.truth(exposure) for exposure in islice(built.exposures(SETTLING), SCORED + 1)]
    for name, readout in ROLLING_SHUTTERS.items():
        filmed = [(built.rig.measure(rolled(a, b, readout), 0, built.white), a) for a, b in pairwise(truths)]
        print(f"| {name} | | {ideal - score(built.camera, filmed, track=False):.1f} |", flush=True)


def rolled(frames: np.ndarray, following: np.ndarray, readout: float) -> np.ndarray:
    """What meets each pattern if each row starts later: it ends with the next exposure's first patterns."""
    delays = np.linspace(0, readout, frames.shape[1])[:, None]
    missed = np.clip(delays - np.arange(len(frames))[:, None, None], 0, 1)
    return (1 - missed) * frames + missed * following


def score(camera: Camera, filmed: list[tuple[np.ndarray, np.ndarray]], track: bool) -> float:
    """The PSNR of the last measurements, after one overall gain, and without the frame's very edge."""
    reconstructor = Reconstructor(camera, track=track, check_mask=False)
    first = 0 if track else len(filmed) - SCORED
    solved = [reconstructor(counts, n) for n, (counts, _) in enumerate(filmed[first:], first)]
    inner = np.s_[:, BORDER:-BORDER, BORDER:-BORDER]
    frames, truth = (np.concatenate(x[-SCORED:])[inner] for x in (solved, [pair[1] for pair in filmed]))
    return float(psnr(frames * (truth.mean() / frames.mean()), truth, peak=float(truth.max())).mean())


if __name__ == "__main__":
    main(*sys.argv[1:])
