"""What the sources that play stored or simulated measurements share: looping, and acting as a live camera."""

from __future__ import annotations

import time
from collections.abc import Iterator
from itertools import count

import numpy as np

from subframes.nodes.streams import camera_of
from subframes.pipeline.node import Params, Source
from subframes.pipeline.streams import Capture


class PlaybackParams(Params):
    realtime: bool = False
    """Paced at the camera's `fps`, and never waiting for a consumer."""
    loop: bool = False


class Playback(Source):
    params: PlaybackParams

    @property
    def live(self) -> bool:
        return self.params.realtime

    def one_pass(self, first_sequence: int) -> Iterator[Capture]:
        """Each capture's `sequence` is left to this class."""
        raise NotImplementedError

    def read(self) -> Iterator[np.ndarray | Capture]:
        fps, sequence = camera_of(self.output).fps, 0
        start = time.monotonic()
        for _ in count() if self.params.loop else range(1):
            for capture in self.one_pass(sequence):
                if self.params.realtime:
                    self.wait(start + sequence / fps - time.monotonic())
                yield capture._replace(sensor_seconds=sequence / fps)
                sequence += 1
