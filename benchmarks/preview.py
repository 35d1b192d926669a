"""What a `preview` node costs, watched and unwatched.

python benchmarks/preview.py load    # its share of a core, beside a live camera
python benchmarks/preview.py rate    # the rate of a graph that fills every core, with and without it
"""

import json
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from threading import Event
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil
from daemon import Daemon, wait_until, write_config

from subframes import Camera, make_mask
from subframes.imaging.simulation.scene import Scene
from subframes.pipeline.status import read_status

MOST_UNWATCHED_LOAD, LEAST_RATE = 0.005, 0.95
PREVIEW = {"type": "preview", "input": {"measurements": "capture", "subframes": "solve"}, "port": 0}


@contextmanager
def watching(daemon: Daemon):
    """Asks for what the page does, at its pace. A browser here would itself take much of a core."""
    url, stop, pictures = nodes_of(daemon)["preview"]["figures"]["url"], Event(), Counter()

    page, _, token = url.partition("?")

    def poll(path: str, pause: float) -> None:
        opener, query = build_opener(ProxyHandler({})), ""
        while not stop.is_set():
            if (body := opener.open(f"{page}api/{path}?{token}{query}").read()) and path.startswith("live"):
                query = f"&seen={json.loads(body)['sequence']}"
                pictures[path] += 1
            stop.wait(pause)

    paces = {"live/measurements": 0, "live/subframes": 1, "status": 0.5, "clips": 3}
    with ThreadPoolExecutor(len(paces)) as threads:
        polls = [threads.submit(poll, *pace) for pace in paces.items()]
        try:
            yield pictures
        finally:
            stop.set()
    for finished in polls:
        finished.result()


def nodes_of(daemon: Daemon) -> dict:
    return read_status(daemon.run)["nodes"]


def film(folder: Path, size: tuple[int, int], bayer: str | None) -> dict:
    """Returns the nodes that play the measurements and solve them."""
    camera, scene = Camera(make_mask((8, *size)), bayer=bayer), Scene(size, colour=bool(bayer))
    measurement = camera.forward(np.stack([scene.at(t / 8) for t in range(8)]).astype(np.float32))
    np.save(folder / "mask.npy", camera.mask.astype(bool))
    np.save(folder / "y.npy", np.stack([measurement.astype(np.uint16)] * 2))
    nodes = {"capture": {"type": "capture.file", "path": "y.npy", "loop": True}}
    nodes |= {"split": {"type": "bayer_split", "input": "capture"}} if bayer else {}
    return nodes | {"solve": {"type": "reconstruct", "input": list(nodes)[-1]}}


def load(folder: Path) -> bool:
    def share_of_a_core(seconds: float) -> float:
        before = sum(process.cpu_times()[:2])
        time.sleep(seconds)
        return (sum(process.cpu_times()[:2]) - before) / seconds

    is_met = True
    for size, bayer in [((256, 256), None), ((1080, 1920), "RGGB")]:
        nodes = film(folder, size, bayer)
        nodes["capture"]["realtime"] = True
        write_config(folder, nodes | {"preview": PREVIEW}, mask="mask.npy", bayer=bayer)
        daemon = Daemon(folder)
        process = psutil.Process(daemon.pids()["preview"])
        unwatched, megabytes = share_of_a_core(8), process.memory_full_info().uss / 1e6
        with watching(daemon) as pictures:
            watched = share_of_a_core(8)
        daemon.finish(interrupt=True)
        print(
            f"{size[0]}x{size[1]}x8 at 30 fps: unwatched {unwatched:.2%} of a core (target under "
            f"{MOST_UNWATCHED_LOAD:.1%}) and {megabytes:.0f} MB; watched {watched:.1%}, for "
            f"{pictures['live/measurements'] / 8:.1f} measurements and "
            f"{pictures['live/subframes'] / 8:.1f} reconstructions a second"
        )
        is_met &= unwatched < MOST_UNWATCHED_LOAD
    return is_met


def rate(folder: Path, rounds: int = 7) -> bool:
    """The three cases take turns in one run, through reloads, as the machine's speed drifts."""

    def reload(with_nodes: dict) -> None:
        write_config(folder, with_nodes, mask="mask.npy")
        count = len(daemon.events("reloaded"))
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(daemon.events("reloaded")) > count, "the reload")

    def measure() -> float:
        before, start = nodes_of(daemon)["solve"]["processed"], time.monotonic()
        time.sleep(1.5)
        return (nodes_of(daemon)["solve"]["processed"] - before) / (time.monotonic() - start)

    write_config(folder, nodes := film(folder, (256, 256), None), mask="mask.npy")
    daemon, rates = Daemon(folder), []
    for _ in range(rounds):
        absent = measure()
        reload(nodes | {"preview": PREVIEW})
        unwatched = measure()
        with watching(daemon) as pictures:
            rates.append(
                (absent, unwatched / absent, measure() / absent, pictures["live/measurements"] / 1.5)
            )
        reload(nodes)
    daemon.finish(interrupt=True)
    absent, unwatched, watched, shown = map(median, zip(*rates, strict=True))
    print(
        f"256x256x8 from a file: {absent:.1f} measurements/s without it, {unwatched:.1%} of that unwatched "
        f"and {watched:.1%} watched (target {LEAST_RATE:.0%}), when it shows {shown:.1f} a second; "
        f"medians of {rounds} rounds"
    )
    return min(unwatched, watched) >= LEAST_RATE


if __name__ == "__main__":
    if sys.argv[1:] not in (["load"], ["rate"]):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(not {"load": load, "rate": rate}[sys.argv[1]](Path(directory)))
