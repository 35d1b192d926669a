"""Seeded random faults against a live graph, up to three at once, with an audit after each round.

Usage: python benchmarks/faults.py [--faults 2000] [--seed 0] [--minutes M]

As root it records onto a file system of its own, which it can stall. The machine's clock is never changed.
"""

import argparse
import fcntl
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from daemon import Daemon, wait_until, write_config
from faults_audit import SHAPE, Audit
from yardsticks import Report

from subframes import InputError, RunError, make_mask
from subframes.pipeline.status import read_status, reload_graph

FPS = 15
NODES = ("capture", "raw", "solve", "video")
# Those that start processes take most of the time, so they are drawn less often.
WEIGHTS = {
    **{f"kill {node}": 2 for node in NODES},
    **{f"freeze {node}": 6 for node in NODES},
    "freeze the supervisor": 8,
    "hang solve": 1,
    "block the log": 6,
    "stall the disk": 6,
    "fill the disk": 4,
    "move files away": 6,
    "leave a stray file": 4,
    "jump the clock": 6,
    "reload the solver": 1,
    "reload raw": 1,
    "reload the camera": 2,
    "reload a bad config": 1,
    "reload code that crashes": 1,
    "kill everything": 0.3,
    "kill the supervisor": 0.3,
    "cut the power": 0.4,
}
MAY_DROP = {"kill capture", "freeze capture", "fill the disk"}
END_THE_RUN = {"kill everything", "kill the supervisor", "cut the power"}
HOLD_RAW_UP = {"kill raw", "freeze raw", "stall the disk", "fill the disk", "reload raw", "reload the camera"}


class PipedDaemon(Daemon):
    """Its log goes through a pipe, which can be filled to the brim and left unread."""

    def route(self, log):
        reader, self._writer = os.pipe()
        fcntl.fcntl(reader, fcntl.F_SETPIPE_SZ, 4096)
        self._gate = threading.Lock()
        threading.Thread(target=self._copy, args=(reader,), daemon=True).start()
        return self._writer

    def _copy(self, reader: int) -> None:
        with open(reader, "rb", 0) as pipe, self.log_path.open("ab", 0) as log:
            while text := pipe.read(65536):
                with self._gate:
                    log.write(text.replace(b"\0", b""))

    @contextmanager
    def log_blocked(self):
        # The pipe is opened anew, so that only this end stops blocking.
        brim = os.open(f"/proc/self/fd/{self._writer}", os.O_WRONLY | os.O_NONBLOCK)
        with self._gate, os.fdopen(brim, "wb", 0) as pipe:
            for _ in range(3):
                pipe.write(bytes(4096))
                time.sleep(0.01)
            yield

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self._writer)


class Harness:
    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.disk, self.random = folder, folder / "disk", random.Random(seed)
        self.audit = Audit(folder, self.disk / "raw")
        self.totals, self.violations = self.audit.totals, self.audit.violations
        self._strays, self._reloading, self._camera = (
            [],
            threading.Lock(),
            {"mask": "mask.npy", "fps": FPS, "black": 0},
        )
        for name in ("disk", "archive"):
            (folder / name).mkdir(exist_ok=True)
        np.save(folder / "mask.npy", make_mask((8, *SHAPE)))
        (folder / "crashes.py").write_text("import os\nos.abort()\n")
        self._clock = np.memmap(folder / "clock-shift", np.int64, "w+", shape=1)
        recorder = {"segment_length": 3, "max_age": "30d"}
        solver = {"method": "gap-tv", "steps": 1, "check_mask": False, "threads": 1, "hang_seconds": 4}
        self._nodes = {
            "capture": {"type": "free_running:FreeRunning", "folder": str(folder)},
            "raw": {"type": "record.raw", "input": "capture", "directory": "disk/raw", **recorder},
            "solve": {"type": "reconstruct", "input": "capture", **solver},
            "video": {"type": "record.video", "input": "solve", "directory": "video", **recorder},
            "tally": {"type": "free_running:Tally", "input": "solve", "folder": str(folder)},
        }
        self._start()

    def inject(self, kinds: list[str]) -> None:
        """Runs these faults at once, each from a random moment and for a random time."""
        label, ends_the_run = " + ".join(kinds), END_THE_RUN & set(kinds)
        with ThreadPoolExecutor(len(kinds)) as threads:
            seeds = [random.Random(self.random.random()) for _ in kinds]
            list(threads.map(self._inject, kinds, seeds))
        self.totals.update([*kinds, *["faults"] * len(kinds)])
        with (self.folder / "rounds.txt").open("a") as rounds:
            print(time.strftime("%T"), self.totals["faults"], len(self.violations), label, file=rounds)
        if ends_the_run:
            self._start_again(label, kinds)
        self.settle(label, kinds)

    def finish(self) -> None:
        run = self.daemon.run
        self.daemon.process.terminate()
        if self.daemon.process.wait():
            self.violations.append(f"the end: it exited with status {self.daemon.process.returncode}")
        self.audit.check_raw("the end")
        if self.audit.last_taken(run) >= self.audit.accounted[run]:
            self.violations.append("the end: measurements were lost")
        self.violations += [f"{x.name} was deleted or changed" for x in self._strays if not _holds(x, x.name)]
        for path in (self.folder / "archive").iterdir():
            if list(self.audit.raw.glob(f"{path.name[:6]}-*Z.mcap")):
                self.violations.append(f"the number of {path.name} was used again")
            shutil.move(path, self.audit.raw)
        for path in self._strays:
            path.unlink(missing_ok=True)
        self.audit.check_the_end(self.folder / "video")

    def _start(self) -> None:
        write_config(self.folder, self._nodes, **self._camera)
        self.daemon = PipedDaemon(self.folder, Path(__file__).absolute().with_name("faults_clock"))

    def settle(self, label: str, kinds: list[str]) -> None:
        """Waits until every node works again, and has dealt with all that the camera took meanwhile."""
        audit, run, dropped = self.audit, self.daemon.run, self.totals["dropped"]

        def is_running() -> bool:
            self.daemon.events("")  # It raises if the graph has ended.
            with suppress(RunError):
                self._status = read_status(run)
                replicas = [x for node in self._status["nodes"].values() for x in node["replicas"]]
                return self._status["state"] == "running" and all(x["state"] == "running" for x in replicas)
            return False

        wait_until(is_running, f"the nodes' return after {label}")
        latest, may_have_holes = audit.last_taken(run) + 1, any(kind.startswith("reload") for kind in kinds)
        wait_until(lambda: audit.check_raw(label)[run] > latest, f"the recording after {label}")
        wait_until(lambda: audit.check_results(label, run, may_have_holes) > latest, f"results after {label}")
        wait_until(is_running, f"the nodes' return after {label}")
        if self.totals["dropped"] > dropped:
            if not MAY_DROP & set(kinds):
                self.violations.append(f"{label}: raw measurements were dropped")
            if self._status["healthy"]:
                self.violations.append(f"{label}: it reads as healthy after losing raw measurements")
        if audit.black != self._camera["black"]:
            self.violations.append(f"{label}: the recording has the wrong camera")

    def _inject(self, kind: str, draw: random.Random) -> None:
        time.sleep(draw.uniform(0, 0.3))
        how, _, target = kind.partition(" ")
        pid = self._status["nodes"][target]["pid"] if target in NODES else self.daemon.process.pid
        pause = draw.uniform(0.1, 3) if draw.random() < 0.2 else draw.uniform(0.1, 0.6)
        with suppress(ProcessLookupError, psutil.NoSuchProcess):  # Another fault was first.
            if kind in END_THE_RUN:
                workers = psutil.Process(pid).children()
                for process in [*([] if kind == "kill the supervisor" else workers), self.daemon.process]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
                wait_until(lambda: not any(map(_is_running, workers)), "the orphans to go")
            elif how in ("kill", "hang"):
                # It is stopped again and again, since the end of an overlapping freeze would wake it.
                number = signal.SIGKILL if how == "kill" else signal.SIGSTOP
                wait_until(lambda: os.kill(pid, number) or not _is_running(psutil.Process(pid)), kind)
            elif how == "freeze":
                os.kill(pid, signal.SIGSTOP)
                time.sleep(pause)
                os.kill(pid, signal.SIGCONT)
            elif how == "reload":
                with self._reloading:
                    self._reload(target, draw)
            else:
                getattr(self, f"_{kind.replace(' ', '_')}")(pause, draw)

    def _reload(self, what: str, draw: random.Random) -> None:
        nodes, camera = {name: dict(node) for name, node in self._nodes.items()}, dict(self._camera)
        if what == "raw":
            nodes["raw"]["compression"] = "none" if nodes["raw"].get("compression") == "zstd" else "zstd"
        elif what == "the solver":
            nodes["solve"] |= {"steps": 3 - nodes["solve"]["steps"], "replicas": draw.choice([1, 1, 2])}
        elif what == "the camera":
            camera["black"] += 1
            np.save(self.folder / "mask.npy", make_mask((8, *SHAPE), seed=camera["black"]))
        else:
            nodes["extra"] = {"type": "crashes:Node" if "crashes" in what else "capture.fiel"}
        write_config(self.folder, nodes, **camera)
        try:
            reload_graph(self.daemon.run)
            self._nodes, self._camera = nodes, camera
            if "extra" in nodes:
                self.violations.append(f"{what} was accepted")
        except (InputError, RunError):  # Another fault may have killed a new node, or the graph.
            self.totals["reloads refused"] += 1
        write_config(self.folder, self._nodes, **self._camera)

    def _block_the_log(self, pause: float, draw: random.Random) -> None:
        with self.daemon.log_blocked():
            time.sleep(pause)

    def _stall_the_disk(self, pause: float, draw: random.Random) -> None:
        subprocess.run(["fsfreeze", "--freeze", self.disk], check=True)
        try:
            time.sleep(pause)
        finally:
            subprocess.run(["fsfreeze", "--unfreeze", self.disk], check=True)

    def _fill_the_disk(self, pause: float, draw: random.Random) -> None:
        """A limit on file size makes the kernel cut a write short and refuse the next, like a full disk."""
        pid = self._status["nodes"]["raw"]["pid"]
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (draw.randrange(6000), before[1]))
        time.sleep(max(pause, 0.3))
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)

    def _move_files_away(self, pause: float, draw: random.Random) -> None:
        for path in sorted(self.audit.raw.iterdir()):
            if path.name in self.audit.closed and draw.random() < 0.8:
                shutil.move(path, self.folder / "archive")

    def _leave_a_stray_file(self, pause: float, draw: random.Random) -> None:
        number = f"{draw.randrange(1, 999):06d}"
        names = [f"{number} copy.mcap", f"{number} annotated.mov", f"{number}.txt", f"._{number}.mp4"]
        path = draw.choice([self.audit.raw, self.folder / "video"]) / draw.choice(names)
        path.write_text(path.name)
        self._strays.append(path)

    def _jump_the_clock(self, pause: float, draw: random.Random) -> None:
        self._clock[0] = draw.choice([0, 0, 3600, -3600, 86400, -86400, 100 - int(time.time())])

    def _start_again(self, label: str, kinds: list[str]) -> None:
        run, audit = self.daemon.run, self.audit
        self.daemon.close()
        if "cut the power" in kinds:  # It takes the end of the open segment, but nothing that was audited.
            for path in audit.raw.glob("*.open.mcap"):
                synced = audit.sizes.get(path.name, 0)
                os.truncate(path, max(synced, path.stat().st_size - self.random.randrange(1, 3000)))
        self._start()
        audit.check_raw(label)
        lost = max(0, audit.last_taken(run) + 1 - audit.accounted[run])
        if not HOLD_RAW_UP & set(kinds):
            self.totals["most lost at a kill"] = max(self.totals["most lost at a kill"], lost)
            if lost > FPS:
                self.violations.append(f"{label}: more than a second was lost")


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_text() == text


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def draw_rounds(count: int, seed: int, can_stall: bool) -> list[list[str]]:
    draw, rounds = random.Random(seed), []
    weights = {kind: weight for kind, weight in WEIGHTS.items() if can_stall or kind != "stall the disk"}
    while count:
        kinds = draw.choices(list(weights), list(weights.values()), k=min(count, draw.randint(1, 3)))
        rounds.append(list(dict.fromkeys(kinds)))
        count -= len(rounds[-1])
    return rounds


def run_faults(folder: Path, rounds: list[list[str]], seed: int, seconds: float = np.inf) -> Harness:
    harness, deadline = Harness(folder, seed), time.monotonic() + seconds
    try:
        harness.settle("the start", [])
        for kinds in rounds:
            if time.monotonic() < deadline:
                harness.inject(kinds)
        harness.finish()
    except (TimeoutError, RuntimeError, KeyboardInterrupt) as error:
        harness.violations.append(repr(error))
    finally:
        harness.daemon.close()
    return harness


@contextmanager
def own_disk(mount: Path):
    mount.mkdir()
    with (image := mount.with_suffix(".img")).open("wb") as file:
        file.truncate(2**31)
    subprocess.run(["mkfs.ext4", "-q", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, mount], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", mount], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=np.inf, help="start no further round after this")
    arguments, folder, is_root = (
        parser.parse_args(),
        Path(tempfile.mkdtemp(prefix="faults-")),
        not os.geteuid(),
    )
    print(f"Working in {folder}, which is kept if a check fails.", flush=True)
    with ExitStack() as stack:
        if is_root:
            stack.enter_context(own_disk(folder / "disk"))
        rounds = draw_rounds(arguments.faults, arguments.seed, can_stall=is_root)
        result = run_faults(folder, rounds, arguments.seed, 60 * arguments.minutes)
    if not result.violations:
        shutil.rmtree(folder)
    report = Report(f"Faults with seed {arguments.seed}")
    for what, count in sorted(result.totals.items()):
        report.add(what, str(count))
    report.add("violations", "\n".join(result.violations) or "0", "0", not result.violations)
    return report.show()


if __name__ == "__main__":
    sys.exit(main())
