"""Runs a source in this process, without a graph, as `calibrate --grab` and `doctor` do."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from subframes.errors import RunError, suggestion
from subframes.nodes.loader import BUILT_IN
from subframes.pipeline.graph.config import read_entries
from subframes.pipeline.node import Context, Source
from subframes.pipeline.streams import MAIN, Capture, Gap, Spec
from subframes.yaml_document import Document

# The first frames after a start may have been exposed before it.
SETTLING_FRAMES = 2
# These say how the sensor is driven and read, which must be as in the recordings that are to come.
_SENSOR_KEYS = ("fps", "exposure", "buckets", "bucket_layout")


class _OutOfTime(BaseException):
    """Unwinds a source's `read`, past any `except Exception` of its own."""


class LocalOutputs:
    """All that a source may ask of `Outputs`, with no graph behind it."""

    is_interrupted = False

    def __init__(self, specs: Mapping[str, Spec]) -> None:
        self._arrays = {port: np.empty(spec.shape, spec.dtype) for port, spec in specs.items()}
        self.problems: dict[str, str] = {}
        """What the source has reported and not taken back, by key."""

    def next_array(self, port: str = MAIN) -> np.ndarray:
        if port not in self._arrays:
            raise RunError(f"`describe` declared no output `{port}`; {suggestion(port, self._arrays)}")
        return self._arrays[port]

    def has_room(self, port: str = MAIN) -> bool:
        return True

    def report(self, problem: str | None, key: str = "") -> None:
        self.problems.pop(key, None)
        if problem:
            self.problems[key] = problem

    def show(self, **figures: object) -> None:
        pass

    def note(self, **notes: object) -> None:
        pass

    def skip(self, gap: Gap) -> None:
        pass


@contextmanager
def running(source: Source, seconds: float = math.inf) -> Iterator[Iterator[np.ndarray]]:
    """Starts a source whose context has its `outputs`, gives copies of its frames, and closes it.

    The frames end with the stream, or once the source has to wait more than `seconds` after its start.
    """

    def wait(pause: float) -> None:
        time.sleep(max(0, min(pause, deadline - time.monotonic())))
        if time.monotonic() >= deadline:
            raise _OutOfTime

    def frames() -> Iterator[np.ndarray]:
        with suppress(_OutOfTime):
            for item in source.read():
                yield np.array(item.data if isinstance(item, Capture) else item)

    source.outputs, source.wait, deadline = LocalOutputs(source.context.outputs), wait, math.inf  # type: ignore[assignment]
    with closing(source), closing(frames()) as stream:  # type: ignore[type-var]
        source.start()
        deadline = time.monotonic() + seconds
        yield stream


def grab(
    config: Path, size: tuple[int, int], bayer: str | None, count: int, **camera: Any
) -> Iterator[np.ndarray]:
    """Yields `count` whole frames from a config's source, which needs no mask yet.

    `size` is the sensor's `(H, W)`. The frames are `(H, W)`, or `(2, H, W)` for two buckets. `camera` holds
    further camera keys, which win over the config's `fps`, `exposure`, `buckets` and `bucket_layout`.
    Each call opens the camera anew, so no frame was exposed before it.
    """
    document = Document(config)
    entries = read_entries(document, BUILT_IN).items()
    name, entry = next((name, entry) for name, entry in entries if issubclass(entry.node_class, Source))
    stated = section if isinstance(section := document.content.get("camera"), dict) else {}
    keys = {key: stated[key] for key in _SENSOR_KEYS if key in stated} | {"bayer": bayer} | camera
    open_mask = np.ones((2, 2, *size) if keys.get("buckets") == 2 else (2, *size))
    source = entry.node_class(entry.params, Context(name, {}, {"camera": {"mask": open_mask} | keys}))
    assert isinstance(source, Source)
    source.context.outputs = {MAIN: source.describe()}
    grabbed = 0
    with running(source) as frames:
        for frame in islice(frames, SETTLING_FRAMES, SETTLING_FRAMES + count):
            grabbed += 1
            yield frame
    if grabbed < count:
        raise RunError(f"`{name}` ended after {grabbed} of {count} frames")
