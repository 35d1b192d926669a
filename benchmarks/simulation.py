"""What a simulated measurement costs, against solving it: `python benchmarks/simulation.py [HEIGHT WIDTH]`.

Both are CPU time on one thread.
"""

from __future__ import annotations

import sys
import time
from itertools import islice

from subframes import Camera, Reconstructor, make_mask
from subframes.imaging.simulation.settings import RigSettings
from subframes.imaging.simulation.simulator import Simulator, build_rig

COUNT = 6
RIGS = {
    "ideal, 12 bits": {"bits": 12},
    "dmd": {"rig": "dmd"},
    "piezo with lag": {"rig": "piezo", "lag": 0.2},
    "dmd, drifting 1 px in 300 exposures": {"rig": "dmd", "drift": (0, 1), "drift_over": 300},
    "dmd, drawn again for each exposure": {"rig": "dmd", "drift": (0, 30), "drift_over": 300},
}


def main(height: int = 1080, width: int = 1920) -> None:
    print("| Sensor | Rig | ms a measurement | Share of solving |\n|---|---|---|---|")
    for bayer in (None, "RGGB"):
        camera, solving = Camera(make_mask((8, height, width)), bayer=bayer), 0.0
        for name, keys in RIGS.items():
            simulator = Simulator("landscape", build_rig(camera, RigSettings(**keys)))
            exposures = simulator.exposures()
            measurement = [simulator.measure(exposure) for exposure in islice(exposures, 2)][0]  # noqa: RUF015
            if not solving:
                reconstructor = Reconstructor(simulator.camera, threads=1)
                reconstructor(measurement)
                start = time.process_time()
                reconstructor(measurement, 1)
                solving = time.process_time() - start
            start = time.process_time()
            for exposure in islice(exposures, COUNT):
                simulator.measure(exposure)
            seconds = (time.process_time() - start) / COUNT
            print(
                f"| {bayer or 'mono'} | {name} | {1e3 * seconds:.0f} | {seconds / solving:.1%} |", flush=True
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
