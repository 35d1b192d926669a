"""Checks what a graph under faults has recorded against what its camera says that it took."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from free_running import frame

from subframes.imaging.files.video.reader import read_video
from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.index import readable_segments
from subframes.imaging.recordings.raw.verify import verify_recording

SHAPE = (32, 32)


class Audit:
    def __init__(self, folder: Path, raw: Path) -> None:
        self.folder, self.raw = folder, raw
        self.totals, self.violations = Counter(), []
        self.accounted = Counter()
        """By run, the sequence number up to which the raw recording has been checked."""
        self.closed: set[str] = set()
        """The names of the closed segments that have been checked to their end."""
        self.black = None
        """The black level in the newest segment."""
        self.sizes: dict[str, int] = {}
        """The size of each segment when it was last checked."""
        self._entries_read, self._doubts, self._tallied = Counter(), Counter(), {}

    def last_taken(self, run: str) -> int:
        path = self.folder / f"{run}.taken"
        return int([-1, *path.read_bytes()[-99:].split(b"\n")[1:-1]][-1]) if path.exists() else -1

    def check_raw(self, label: str) -> Counter:
        """Reads what is new, and returns `accounted`."""
        paths = [x for x in sorted(self.raw.glob("[0-9]*Z*.mcap")) if x.name not in self.closed]
        for segment in readable_segments([path for path in paths if ".damaged." not in path.name]):
            run, name = segment.description["run"], segment.description["name"]
            entries = list(map(segment.entry, segment.chunks()[self._entries_read[name] :]))
            if (
                entries
                and entries[0]
                and entries[0].sequence > self.accounted[run]
                and self._doubts[name] < 3
            ):
                self._doubts[name] += 1  # The segment before may have been renamed while the folder was read.
                break
            with suppress(FileNotFoundError):
                self.sizes[segment.path.name] = segment.path.stat().st_size
            for entry in entries:
                self._entries_read[name] += 1
                if entry is None or entry.sequence != self.accounted[run]:
                    self.violations.append(f"{label}: {name} does not go on at {self.accounted[run]}")
                elif isinstance(entry, Missing):
                    self.totals["dropped"] += entry.length
                elif np.array_equal(entry.data, frame(entry.sequence, SHAPE)):
                    self.totals["recorded"] += 1
                else:
                    self.violations.append(f"{label}: number {entry.sequence} is not bit-exact")
                self.accounted[run] = entry.end if entry else self.accounted[run] + 1
            self.black = segment.description["camera"]["black"]
            if ".open." not in segment.path.name:
                self.closed.add(segment.path.name)
        return self.accounted

    def check_results(self, label: str, run: str, may_have_holes: bool = True) -> int:
        """Checks that the solver's results and gaps came in order and once. Returns where they end."""
        path = self.folder / f"{run}.tally"
        offset, end = self._tallied.get(run, (0, 0))
        text = path.read_bytes()[offset:].rpartition(b"\n")[0] if path.exists() else b""
        for first, stop in (map(int, line.split()) for line in text.splitlines()):
            if first < end or (first > end and not may_have_holes):
                self.violations.append(f"{label}: the solver's result {first} came where {end} was due")
            end = stop
        self._tallied[run] = offset + len(text) + bool(text), end
        return end

    def check_the_end(self, video: Path) -> None:
        findings = verify_recording(self.raw)
        if (findings.measurements, findings.missing) != (self.totals["recorded"], self.totals["dropped"]):
            self.violations.append(f"verify disagrees: {findings}")
        self.violations += findings.faults
        self.violations += [
            f"left open: {x}" for folder in (self.raw, video) for x in folder.glob("*.open.*")
        ]
        for path in video.glob("[0-9]" * 6 + ".mp4"):
            listed = path.with_suffix(".mp4.jsonl").read_text().count('"first_frame"')
            if sum(1 for _ in read_video(path, colour=False)) < 8 * listed:
                self.violations.append(f"{path.name} lacks frames that its sidecar lists")
