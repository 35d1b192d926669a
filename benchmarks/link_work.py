"""What the two ends of a timed link do, whichever library joins them. Frames are arrays of uint64."""

import json
import time
from pathlib import Path

import numpy as np

WARM_UP = 20


def write_frame(frame: np.ndarray, number: int) -> None:
    frame.fill(number)


def read_frame(frame: np.ndarray, number: int) -> None:
    if frame.sum() != number * frame.size:
        raise ValueError(f"frame {number} arrived changed")


def stamp(frame: np.ndarray, began_ns: int) -> None:
    """Both times travel in the frame itself."""
    frame[:2] = began_ns, time.monotonic_ns()


class Arrivals:
    def __init__(self) -> None:
        self._rows: list[tuple[int, int, int]] = []

    def __len__(self) -> int:
        return len(self._rows)

    def note(self, frame: np.ndarray) -> None:
        self._rows.append((time.monotonic_ns(), int(frame[0]), int(frame[1])))

    def save(self, path: Path) -> None:
        arrived, began, stamped = np.array(self._rows[WARM_UP:]).T / 1e9
        figures = {
            "count": len(self),
            "rate": (len(arrived) - 1) / (arrived[-1] - arrived[0]),
            "since_began": np.median(arrived - began),
            "since_stamped": np.median(arrived - stamped),
        }
        path.write_text(json.dumps(figures))
