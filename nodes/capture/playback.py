"""What the sources that play stored or simulated measurements share: looping, and acting as a live camera."""

from __future__ import annotations

import time
from collections.abc import Iterator

from subframes.pipeline.node import Params, Source
from subframes.pipeline.streams import Capture


class PlaybackParams(Params):
    realtime: bool = False
    """Paced at the camera's `fps`, and never waiting for a consumer."""
    loop: bool = False


class Playback(Source):
    params: PlaybackParams
    can_overlap = True

    @property
    def live(self) -> bool:
        return self.params.realtime

    def one_pass(self, first_sequence: int) -> Iterator[Capture]:
        """Its captures are numbered from 0."""
        raise NotImplementedError

    def read(self) -> Iterator[Capture]:
        fps, due = self.output.rate or 1, self.due_sequence()
        start = time.monotonic() - due / fps
        # After a restart it goes on where a camera would be by now.
        length = self.context.planned["pass_length"]
        first = 0 if not self.params.loop else due - due % length if length else due
        while True:
            sequence = first
            for capture in self.one_pass(first):
                sequence = first + (capture.sequence or 0)
                self.wait(start + sequence / fps - time.monotonic() if self.params.realtime else 0)
                if sequence >= due:
                    is_timed = capture.sensor_seconds is not None and not self.params.loop
                    seconds = capture.sensor_seconds if is_timed else sequence / fps
                    host_ns = None if self.params.realtime else capture.host_ns
                    yield capture._replace(sequence=sequence, sensor_seconds=seconds, host_ns=host_ns)
            if not self.params.loop:
                return
            first = sequence + 1
