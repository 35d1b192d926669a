"""`output.pipe`: feeds 8-bit raw video to a command, such as ffmpeg or gst-launch."""

from __future__ import annotations

import math
import re
import time
from fractions import Fraction
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat

from subframes.commands import Command, check_program
from subframes.logs import log
from subframes.nodes import specs
from subframes.nodes.output.command_feed import CommandFeed
from subframes.pipeline.node import Node, Params
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message
from subframes.settings import ConfigPath

_MOST_BUFFERED_BYTES = 256 * 2**20
# A viewer of a live stream would rather miss frames than see them late.
_LIVE_BUFFER_SECONDS = 2.0
_RESTART_SECONDS = 2.0


class OutputPipe(Node):
    """Whatever the command does, the node only drops frames and reports it."""

    class Params(Params):
        command: Command
        directory: ConfigPath = Field(default=Path(), validate_default=True)
        scale: PositiveFloat | Literal["auto"] | None = None
        """The value that shows as white, for linear input."""

    params: Params
    drops_when_behind = True
    _feed: CommandFeed | None = None

    @classmethod
    def preferred_kind(cls, params: Params) -> str | None:
        return None if params.scale else specs.DISPLAY_SUBFRAMES

    def describe(self) -> None:
        kinds = (specs.MEASUREMENTS, specs.SUBFRAMES, specs.DISPLAY_SUBFRAMES)
        specs.require_kind(self, *kinds, hints={specs.SUBFRAME_PLANES: "put `demosaic` before this node"})
        specs.require_video_frames(self, self.params.scale)
        if not self.context.behind_live_source:  # Else a missing program must not stop the raw recording.
            check_program(self.params.command, self.params.directory)

    def start(self) -> None:
        spec = self.input
        is_linear = spec.kind != specs.DISPLAY_SUBFRAMES
        self._tone_mapper = specs.display_for(spec, self.params.scale) if is_linear else None
        results = _MOST_BUFFERED_BYTES // (spec.parts * math.prod(spec.shape))
        if self.context.behind_live_source:
            results = min(results, math.ceil(_LIVE_BUFFER_SECONDS * (spec.rate or 30)))
        self._most_waiting = max(2, results) * spec.parts
        self._is_taken, self._start_due = False, 0.0
        self.tick()

    def tick(self) -> None:
        """Reports on the command, and behind a live source starts it again once it has ended."""
        if self._feed and (problem := self._feed.problem):
            self.outputs.report(problem)
            if self._feed.has_ended:
                self._feed.close()
                self._feed, self._is_taken = None, False
                # From a file, a second execution would write over what the first has made.
                delay = _RESTART_SECONDS if self.context.behind_live_source else math.inf
                self._start_due = time.monotonic() + delay
        elif self._feed:
            self.outputs.report(None)
        elif time.monotonic() >= self._start_due:
            try:
                self._feed = CommandFeed(self._command(), self.params.directory)
            except OSError as error:
                self.outputs.report(f"`{self.params.command[0]}` cannot start: {error.strerror}")
                self._start_due = time.monotonic() + _RESTART_SECONDS

    def process(self, message: Message, outputs: Outputs) -> None:
        feed, part = self._feed, message.header.part
        frames = message.data.reshape(-1, *self._frame_shape)
        if part == 0:
            has_room = feed is not None and feed.waiting + self.input.parts <= self._most_waiting
            self._is_taken = has_room and feed is not None and not feed.has_ended
            if self._tone_mapper:
                self._tone_mapper.update(frames)
        if feed and self._is_taken:
            feed.put(self._tone_mapper.encode(frames) if self._tone_mapper else frames.copy())
        elif part == self.input.parts - 1:
            outputs.drop()

    def finish(self) -> None:
        if self._feed and (problem := self._feed.drain()):
            log.error("the command did not take the whole stream", problem=problem)

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    @property
    def _frame_shape(self) -> tuple[int, ...]:
        return specs.frame_shape(self.input)

    def _command(self) -> list[str]:
        """Returns the command with its placeholders filled in. Other braces stay as they are."""
        spec, (height, width, *colours) = self.input, self._frame_shape
        frames = spec.parts * math.prod(spec.shape) // math.prod(self._frame_shape)
        rate = Fraction((spec.rate or 30) * frames).limit_denominator(1001)
        values = {
            "width": width,
            "height": height,
            "stride": width * math.prod(colours),
            "fps": f"{rate.numerator}/{rate.denominator}",
            "format": "rgb24" if colours else "gray",
            "gst_format": "rgb" if colours else "gray8",
        }
        return [
            re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), word)
            for word in self.params.command
        ]
