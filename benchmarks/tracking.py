"""Measures what tracking gains on an imperfect rig, and what it costs on a steady one.

    python benchmarks/tracking.py [live] [drift] [cost]

live   A live graph on a piezo rig whose mask drifts by 2 pixels and which loses frames. Its capture and its
       `reconstruct` node are killed on the way, and then the whole graph is started again. Each time, its
       last measurements are scored against a steady rig's. The target is a loss under 1.5 dB.
drift  The loss for several rigs and drifts, with tracking and without. The target is under 1.5 dB, and on a
       steady rig under 0.05 dB.
cost   The tracker's CPU time as a share of the solver's. The target is under 5%.
"""

import argparse
import os
import signal
import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from subframes import Camera, Pipeline, make_mask, psnr, reconstruct
from subframes.imaging.decoding.decoder import Decoder, numbered
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.simulation.simulator import Simulator, build_rig
from subframes.imaging.solvers.settings import SolverSettings

SIZE, SCORED = (192, 192), 8
TWO_PIXELS = [1.2, -1.6]


def simulator_of(rig, size=SIZE, patterns=8, scene="landscape", **camera):
    return Simulator(scene, build_rig(Camera(make_mask((patterns, *size)), **camera), RigSettings(**rig)))


def filmed(simulator, count, first=0):
    """The measurements, and for each its true subframes."""
    pairs = [(simulator.measure(x), simulator.truth(x)) for x in islice(simulator.exposures(first), count)]
    return map(np.stack, zip(*pairs, strict=True))


def live_scores(folder, rig, exposures, fps, kills=()):
    """Runs a live graph for so many exposures. Returns the last ones' PSNR by number, and the state."""
    simulator = simulator_of(rig)
    count = exposures - len(rig.get("lost", []))
    config = {
        "camera": {"mask": str(folder / "mask.npy"), "fps": fps},
        "nodes": {
            "capture": {"type": "capture.simulate", "realtime": True, "measurements": count, **rig},
            "raw": {"type": "record.raw", "input": "capture", "directory": str(folder / "raw")},
            "reconstruct": {"type": "reconstruct", "input": "capture"},
        },
    }
    scores, kills, state = {}, dict(kills), None
    with Pipeline(config, frames_from="reconstruct") as graph:
        for result in graph.frames("reconstruct", timeout=120):
            for sequence in [x for x in kills if x <= result.sequence]:
                os.kill(graph.status()["nodes"][kills.pop(sequence)]["replicas"][0]["pid"], signal.SIGKILL)
            if result.sequence >= count - SCORED:
                exposure = next(simulator.exposures(result.sequence))
                scores[exposure.number] = psnr(result.data, simulator.truth(exposure), simulator.white).mean()
                state = result.notes["camera_state"]
    return scores, state


def live(fps):
    steady, exposures = {"rig": "piezo"}, 24 * fps
    lost = [exposures // 10, exposures // 2, exposures - 2 * SCORED]
    drifting = steady | {"drift": TWO_PIXELS, "drift_over": exposures * 3 // 4, "lost": lost}
    kills = {exposures // 5: "capture", exposures // 2: "reconstruct"}
    # The next run finds the mask where the last one left it, and on its way back.
    restarted = steady | {"drift": TWO_PIXELS, "drift_over": 1, "lost": [0]}
    print("| Live graph | Steady rig | This rig | Loss | Target | Last state |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as name:
        np.save((folder := Path(name)) / "mask.npy", make_mask((8, *SIZE)))
        for label, rig, length, killed in (
            ("drifts, loses 3 frames, 2 nodes killed", drifting, exposures, kills),
            ("then started again", restarted, 2 * SCORED, {}),
        ):
            wanted, _ = live_scores(folder, steady, length, fps)
            got, state = live_scores(folder, rig, length, fps, killed)
            good, own = np.mean([(wanted[n], got[n]) for n in wanted.keys() & got.keys()], axis=0)
            print(
                f"| {label} | {good:.2f} dB | {own:.2f} dB | {good - own:.2f} | 1.5 | {state} |", flush=True
            )


def drift():
    rigs = {
        "DMD": ({"rig": "dmd"}, {}),
        "piezo": ({"rig": "piezo"}, {}),
        "DMD, Bayer": ({"rig": "dmd"}, {"bayer": "RGGB"}),
        "DMD, two buckets": ({"rig": "dmd"}, {"buckets": 2}),
        "DMD, T = 16": ({"rig": "dmd"}, {"patterns": 16}),
        "DMD, 100 photons": ({"rig": "dmd", "photons": 100}, {}),
    }
    drifts = {
        "0.5 px": {"drift": [0.3, 0.4]},
        "2 px": {"drift": TWO_PIXELS},
        "5 px": {"drift": [-3.3, 3.8]},
        "1 px, 0.5 degrees, 0.5%": {"drift": [0.7, 0.7], "drift_rotation": 0.5, "drift_scale": 1.005},
    }

    def score(rig, camera, **settings):
        simulator = simulator_of(rig | {"drift_over": 1}, **camera)
        measurements, truth = filmed(simulator, 2, first=2)
        frames = reconstruct(measurements, simulator.camera, **settings)
        return psnr(frames, np.concatenate(truth), simulator.white).mean()

    print(f"| Loss in dB | none | {' | '.join(drifts)} | 0.5 px, untracked |\n|{'---|' * (3 + len(drifts))}")
    for name, (rig, camera) in rigs.items():
        untracked = {"track": False, "check_mask": False}
        scores = [score(rig | moved, camera) for moved in ({}, *drifts.values())]
        scores.append(score(rig | drifts["0.5 px"], camera, **untracked))
        losses = score(rig, camera, **untracked) - np.array(scores)
        print(f"| {name} | {' | '.join(f'{loss:.2f}' for loss in losses)} |", flush=True)


def cost():
    print("| 256x256x8 | Tracking | of `auto` | of `bayes` | Target |\n|---|---|---|---|---|")
    for name, rig, camera in (
        ("DMD", {"rig": "dmd"}, {}),
        ("DMD, Bayer", {"rig": "dmd"}, {"bayer": "RGGB"}),
        ("DMD, sparks", {"rig": "dmd"}, {"scene": "sparks"}),
        ("piezo", {"rig": "piezo"}, {}),
        ("cycle of 2", {"rig": "dmd"}, {"patterns": 16, "subframes": 8, "order": "cycle"}),
    ):
        simulator, shares = simulator_of(rig, (256, 256), **camera), []
        stream = list(numbered(map(simulator.measure, islice(simulator.exposures(), 96)), simulator.camera))
        for method in ("auto", "bayes"):
            decoder = Decoder(simulator.camera, SolverSettings(method=method, threads=1), parallel=1)
            decoder.warm_up()
            tracked = [decoder.track(x) for x in stream[:32]]
            tracking, solving = cpu_seconds(decoder.track, stream[32:]), cpu_seconds(decoder, tracked[:6])
            shares.append(f"{tracking / solving:.1%}")
        print(f"| {name} | {1e3 * tracking:.2f} ms | {' | '.join(shares)} | 5% |", flush=True)


def cpu_seconds(work, items):
    start = time.process_time()
    for item in items:
        work(item)
    return (time.process_time() - start) / len(items)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["live", "drift", "cost"])
    parser.add_argument("--fps", type=int, default=4, help="of the live graphs, which must keep up")
    options = parser.parse_args()
    parts = {"live": lambda: live(options.fps), "drift": drift, "cost": cost}
    for part in options.parts:
        parts[part]()
        print()


if __name__ == "__main__":
    main()
