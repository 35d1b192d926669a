"""Runs a config's source in this process, to grab frames before there is a mask."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np

from subframes.errors import RunError
from subframes.nodes.loader import BUILT_IN
from subframes.pipeline.graph.config import read_entries
from subframes.pipeline.node import Context, Source
from subframes.pipeline.streams import MAIN, Capture
from subframes.yaml_document import Document

# The first frames after a start may have been exposed before it.
_SETTLING_FRAMES = 2


def grab(config: Path, size: tuple[int, int], bayer: str | None, count: int) -> Iterator[np.ndarray]:
    """Whole frames. The camera is opened anew each time, so that none is left from before."""
    entries = read_entries(Document(config), BUILT_IN).items()
    name, entry = next((name, entry) for name, entry in entries if issubclass(entry.node_class, Source))
    context = Context(name, {}, {"camera": {"mask": np.ones((2, *size)), "bayer": bayer}})
    source = entry.node_class(entry.params, context)
    assert isinstance(source, Source)
    context.outputs = {MAIN: source.describe()}
    with closing(source):
        source.start()
        grabbed = 0
        for item in islice(source.read(), _SETTLING_FRAMES, _SETTLING_FRAMES + count):
            grabbed += 1
            yield item.data if isinstance(item, Capture) else item
    if grabbed < count:
        raise RunError(f"`{name}` ended after {grabbed} of {count} frames")
