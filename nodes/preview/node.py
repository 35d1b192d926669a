"""The node: it takes a picture from the graph only when a browser asks for one."""

from __future__ import annotations

import hashlib
from functools import partial
from typing import TYPE_CHECKING

from subframes.errors import SettingError
from subframes.logs import log
from subframes.nodes import specs
from subframes.nodes.preview.settings import PreviewSettings, url_of
from subframes.nodes.preview.tokens import Token, generated_token
from subframes.pipeline.node import Observer
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.status import read_status
from subframes.pipeline.streams import Message

if TYPE_CHECKING:
    from subframes.nodes.preview.server import Server

_STATUS_SECONDS = 20.0


class Preview(Observer):
    Params = PreviewSettings
    params: PreviewSettings
    input_names = ("subframes", "measurements")
    prefers = specs.DISPLAY_SUBFRAMES
    _server: Server | None = None

    def describe(self) -> None:
        inputs = self.context.inputs
        for name, spec in inputs.items():
            # A lone input goes by what it carries, so that `input: capture` needs no name.
            if spec.kind == specs.MEASUREMENTS and (name == "measurements" or len(inputs) == 1):
                inputs[name] = specs.captured_input(self, spec)
            elif name == "measurements" or not _is_video(spec.kind, spec.shape):
                hint = "write `input: {measurements: capture, subframes: reconstruct}` with your nodes' names"
                raise SettingError("input", f"cannot show {spec} as `{name}`; {hint}")
        if token := self.params.read_token():  # So that a reload takes a new one from its file.
            self.context.planned["token_digest"] = hashlib.sha256(token.encode()).hexdigest()

    def start(self) -> None:
        # Not in the supervisor, which needs no web server.
        from subframes.nodes.preview.live import LiveStream
        from subframes.nodes.preview.server import Server
        from subframes.nodes.preview.views import view_of

        self._streams = {
            name: LiveStream(view_of(spec), partial(self.ask, name))
            for name, spec in self.context.inputs.items()
        }
        if given := self.params.read_token():
            token = Token(given, is_generated=False)
        else:
            token = generated_token(
                read_status(self.context.run, _STATUS_SECONDS)["config"], self.context.name
            )
        listener = self.params.listen()
        self._server = Server(listener, token, self.context.run, self._streams.values())
        self.outputs.show(url=url_of(listener, token))
        log.info("preview", url=url_of(listener, token))

    def process(self, message: Message, outputs: Outputs) -> None:
        self._streams[message.input].offer(message)

    def close(self) -> None:
        if self._server:
            self._server.stop()


def _is_video(kind: str, shape: tuple[int, ...]) -> bool:
    if kind == specs.SUBFRAME_PLANES:
        return len(shape) == 4 and shape[1] == 4
    return kind in specs.TIME_FIRST_KINDS and (len(shape) == 3 or shape[3:] == (3,))
