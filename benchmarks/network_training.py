"""Trains the shipped networks further, in 24 minutes of one large GPU. docs/training.md explains the steps.

python benchmarks/network_training.py pack FOOTAGE PACKED
python benchmarks/network_training.py train PACKED WORK RESULTS [--minutes 9.5] [--rehearse]
"""

import argparse
import shutil
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from subframes import make_mask
from subframes.export.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from subframes.export.training.dataset import CLIP_SHORT_SIDES, STILL_SHORT_SIDES, find_sources, read_frames

REAL_CAMERAS = "--variety 0.4 --sparse-masks 0.12 --optical-masks 0.08 --still-grounds 0.1"
SHORT, LONG = "--other-lengths 0.12 --longest 7", "--other-lengths 0.9 --shortest 9 --longest 38"
ANY = "--other-lengths 0.6 --shortest 5 --longest 38"
# The network, its minutes, what it starts from, and its options. They come in the order of their worth.
PLAN = [
    ("fast", 8, "fast", f"--batch 64 --learning-rate 1e-3 {SHORT} {REAL_CAMERAS}"),
    ("best", 8, "best", f"--batch 24 --learning-rate 8e-4 {SHORT} {REAL_CAMERAS}"),
    ("fast-long", 3, "fast-long", f"--batch 32 --early-exit {LONG} {REAL_CAMERAS}"),
    ("fast-colour", 2, "fast-colour", f"--batch 64 {ANY} {REAL_CAMERAS}"),
    ("fast-two-bucket", 2, "fast-long", f"--batch 32 --buckets 2 {LONG} --shortest 6 --variety 0.3"),
    ("fast-learned", 1, "fast", "--batch 64 --mask {work}/learned.npy --noise 0.005 --fast-scenes 0.15"),
]
# With so few nominal steps the trainer does not compile, which would take much of each run's time.
COMMON = "--crop 96 --learning-rate 1e-3 --int8-share 0.2 --steps 1000 --validate-every 5000"
REHEARSAL = "--minutes 0.002 --batch 1 --crop 32 --int8-share 0 --threads 1"
PACKED_FRAMES, PACKED_QUALITY = 120, 22


def pack(options: argparse.Namespace) -> None:
    """Shrinks the footage to the sizes that training uses. Its order, and so what is held out, stays."""
    clips, stills = find_sources(options.footage)
    options.packed.mkdir(parents=True)
    for number, paths in enumerate(clips):
        frames = [shrunk(x, max(CLIP_SHORT_SIDES)) for x in islice(read_frames(paths, True), PACKED_FRAMES)]
        with av.open(options.packed / f"{number:04}.mp4", "w") as video:
            stream = video.add_stream("libx264", 30, options={"crf": str(PACKED_QUALITY), "preset": "faster"})
            stream.width, stream.height = frames[0].size
            for frame in [*map(av.VideoFrame.from_image, frames), None]:
                video.mux(stream.encode(frame))
    for number, path in enumerate(stills):
        (still,) = read_frames([path], True)
        shrunk(still, max(STILL_SHORT_SIDES)).save(options.packed / f"{number:04}-still.jpg", quality=90)
    print(f"{sum(path.stat().st_size for path in options.packed.iterdir()) / 2**20:.1f} MiB")


def shrunk(image: Image.Image, short_side: int) -> Image.Image:
    factor = min(1, short_side / min(image.size))
    return image.resize((round(image.width * factor / 2) * 2, round(image.height * factor / 2) * 2))


def train(options: argparse.Namespace) -> None:
    """Goes on where the last call stopped. RESULTS gets each finished network, in its small form."""
    deadline, work, results = time.monotonic() + 60 * options.minutes, options.work, options.results
    for folder in (work, results):
        folder.mkdir(parents=True, exist_ok=True)
    np.save(work / "learned.npy", make_mask((8, 256, 256), "learned"))
    for name, minutes, source, arguments in PLAN:
        finished = work / f"{name}.pt"
        if not finished.exists():
            start_from = work / f"{source}.pt" if source != name else source
            command = [sys.executable, "-m", "subframes", "train", options.packed, "--start-from", start_from]
            command += ["-o", (checkpoint := work / f"{name}.running.pt"), "--minutes", str(minutes)]
            words = f"{COMMON} {arguments} {REHEARSAL * options.rehearse}".split()
            with subprocess.Popen(command + [word.format(work=work) for word in words]) as run:
                try:
                    run.wait(max(0, deadline - time.monotonic()))
                except subprocess.TimeoutExpired:
                    run.terminate()  # It saves first.
                    sys.exit(f"Out of time in {name}. The same command resumes.")
            if run.returncode:
                sys.exit(run.returncode)
            save_checkpoint(finished, Checkpoint(load_checkpoint(checkpoint).network), small=True)
        shutil.copy(finished, results)
    print(f"All are trained. Ship each with: python -m subframes.export.shipping NAME {results}/NAME.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for function, paths in ((pack, ("footage", "packed")), (train, ("packed", "work", "results"))):
        command = commands.add_parser(function.__name__, help=function.__doc__)
        command.set_defaults(run=function)
        for path in paths:
            command.add_argument(path, type=Path)
    command.add_argument("--minutes", type=float, default=9.5, help="how long this call may take")
    command.add_argument("--rehearse", action="store_true", help="take a step or two of each, on any machine")
    options = parser.parse_args()
    options.run(options)
