"""Measures what tracking gains on an imperfect rig, and what it costs on a steady one.

    python benchmarks/tracking.py [live] [drift] [phase] [cost]

live   A live graph on a piezo rig whose mask drifts by 2 pixels and which loses frames. Its capture and its
       `reconstruct` node are killed on the way, and then the whole graph is started again. Each time, its
       last measurements are scored against the same ones of a steady rig. The target is a loss
       under 1.5 dB.
drift  The loss for several rigs and drifts, with tracking and without. The target is under 1.5 dB, and on a
       steady rig under 0.05 dB.
phase  How many exposures of a to-and-fro mask play backwards after a lost frame (target: at most 4), and
       on a steady rig (target: none).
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

from subframes import Camera, Pipeline, Reconstructor, make_mask, psnr, reconstruct
from subframes.imaging.decoding.decoder import Decoder, numbered
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.simulation.simulator import Simulator, build_rig
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.tracking.planes import planes_of
from subframes.imaging.tracking.tracker import Tracker

SIZE, SCORED = (192, 192), 8
TWO_PIXELS = [1.2, -1.6]


def simulator_of(rig, size=SIZE, patterns=8, scene="landscape", **camera):
    return Simulator(scene, build_rig(Camera(make_mask((patterns, *size)), **camera), RigSettings(**rig)))


def filmed(simulator, count, first=0):
    """The measurements, and for each its true subframes."""
    pairs = [(simulator.measure(x), simulator.truth(x)) for x in islice(simulator.exposures(first), count)]
    return map(np.stack, zip(*pairs, strict=True))


def last_results(folder, rig, fps, kills):
    """Runs a live graph until the rig has settled and all `kills` are back, and returns its last results."""
    config = {
        "camera": {"mask": str(folder / "mask.npy"), "fps": fps},
        "nodes": {
            "capture": {"type": "capture.simulate", "realtime": True, "loop": True, **rig},
            "raw": {"type": "record.raw", "input": "capture", "directory": str(folder / "raw")},
            "reconstruct": {"type": "reconstruct", "input": "capture"},
        },
    }
    with Pipeline(config, frames_from="reconstruct") as graph:
        results = graph.frames("reconstruct", timeout=120)
        for node in kills:
            list(islice(results, SCORED))
            os.kill(graph.status()["nodes"][node]["replicas"][0]["pid"], signal.SIGKILL)
        settled = (x for x in results if x.sequence >= max(rig["drift_over"], *rig["lost"]))
        return list(islice(settled, SCORED, 2 * SCORED))


def live(fps):
    drifting = {"rig": "piezo", "drift": TWO_PIXELS, "drift_over": 40, "lost": [4, 19, 37]}
    # The next run finds the mask where the last one left it, and on its way back.
    restarted = drifting | {"drift_over": 1, "lost": [0]}
    steady = simulator_of({"rig": "piezo"})
    solve = Reconstructor(steady.camera, track=False)
    print("| Live graph | Steady rig | This rig | Loss | Target | Last state |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as name:
        np.save((folder := Path(name)) / "mask.npy", make_mask((8, *SIZE)))
        for label, rig, kills in (
            ("drifts, loses 3 frames, 2 nodes killed", drifting, ["capture", "reconstruct"]),
            ("then started again", restarted, []),
        ):
            simulator, scores = simulator_of(rig), []
            for result in last_results(folder, rig, fps, kills):
                exposure = next(simulator.exposures(result.sequence))
                pair = solve(steady.measure(exposure), exposure.number), result.data
                scores.append([psnr(x, steady.truth(exposure), steady.white).mean() for x in pair])
            (good, own), state = np.mean(scores, axis=0), result.notes["camera_state"]
            print(
                f"| {label} | {good:.2f} dB | {own:.2f} dB | {good - own:.2f} | 1.5 | {state} |", flush=True
            )


def drift():
    rigs = {
        "DMD": ({"rig": "dmd"}, {}),
        "piezo": ({"rig": "piezo"}, {}),
        "DMD, sharp": ({"rig": "dmd", "element": 2.2, "defocus": 0.1}, {}),
        "DMD, sharp, elements of a pixel": ({"rig": "dmd", "element": 1.02, "defocus": 0.1}, {}),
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


def ball(degrees, speed, radius=4, exposures=16):
    """A bright ball that goes to and fro over 128x128 pixels."""
    (rows, columns), time = np.indices((128, 128)) - 64, np.arange(8 * exposures)[:, None, None]
    way = np.abs((speed * time + 48) % 192 - 96) - 48
    down, across = way * np.sin(np.radians(degrees)), way * np.cos(np.radians(degrees))
    return 25 + 200 * np.clip(radius + 0.5 - np.hypot(rows - down, columns - across), 0, 1)


def wheel(period, exposures=16):
    (rows, columns), time = np.indices((128, 128)) - 64, np.arange(8 * exposures)[:, None, None]
    return 40 + 150 * (np.sin(5 * np.arctan2(rows, columns) - 2 * np.pi * time / period) > 0)


def swept_streams(scenes, built_in=(), **piezo):
    """By scene and rig: the camera, and consecutive measurements."""
    rigs = {"piezo": ({}, {}), "flicker, noise": ({"flicker": 0.3, "photons": 200}, {})}
    rigs["Bayer"] = {}, {"bayer": "RGGB"}
    for rig_name, (keys, camera) in rigs.items():
        keys = {"rig": "piezo"} | piezo | keys
        for name in built_in:
            simulator = simulator_of(keys, (128, 128), scene=name, **camera)
            measurements = list(map(simulator.measure, islice(simulator.exposures(), 16)))
            yield name, rig_name, simulator.camera, measurements
        simulator = simulator_of(keys, (128, 128), **camera)
        rig, scale = simulator.rig, simulator.white / 255
        for name, scene in scenes.items():
            exposures = enumerate(np.split(np.float32(scale * scene), len(scene) // 8))
            yield name, rig_name, rig.camera, [rig.measure(x, n, simulator.white) for n, x in exposures]


def backwards(camera, measurements, lost=None):
    kept, tracker = [n for n in range(len(measurements)) if n != lost], Tracker(camera)
    states = [tracker.update(planes_of(measurements[n], camera), count) for count, n in enumerate(kept)]
    return sum(state.position != n % 2 for state, n in zip(states, kept, strict=True))


def phase():
    print("| Scene | Rig | Backwards after a loss, of 11 | Target | On a steady rig |\n|---|---|---|---|---|")
    scenes = {"ball, across": ball(0, 2.5), "ball, along": ball(90, 2.5), "ball, slow": ball(40, 0.7)}
    scenes |= {f"wheel, period {period}": wheel(period) for period in (40, 14, 9, 6)}
    for scene, rig, *stream in swept_streams(scenes, ("landscape", "sparks")):
        print(f"| {scene} | {rig} | {backwards(*stream, lost=4)} | 4 | {backwards(*stream)} |", flush=True)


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
    parser.add_argument("parts", nargs="*", default=["live", "drift", "phase", "cost"])
    parser.add_argument("--fps", type=int, default=5, help="of the live graphs")
    options = parser.parse_args()
    parts = {"live": lambda: live(options.fps), "drift": drift, "phase": phase, "cost": cost}
    for part in options.parts:
        parts[part]()
        print()


if __name__ == "__main__":
    main()
