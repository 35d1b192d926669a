"""`record.array`: any stream into a `.npy`."""

from __future__ import annotations

from subframes.errors import SettingError, blaming
from subframes.imaging.files.frame_file import FrameFile, claim_partial
from subframes.imaging.files.output import check_writable
from subframes.nodes.recording import FrameRecorder
from subframes.pipeline import node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message
from subframes.validation import ConfigPath


class RecordArray(FrameRecorder):
    class Params(node.Params):
        path: ConfigPath
        overwrite: bool = False

    params: Params
    writes = ("path",)

    def describe(self) -> None:
        if self.params.path.suffix.lower() != ".npy":
            raise SettingError("path", f"{self.params.path.name} should end in .npy")
        with blaming("path"):
            check_writable(self.params.path, self.params.overwrite, cure="set `overwrite: true`")

    def start(self) -> None:
        self._file = FrameFile(
            claim_partial(self.params.path), self.frame_shape, self.description, self.input.dtype
        )

    def process(self, message: Message, outputs: Outputs) -> None:
        self.append(self.frames_of(message), message)

    def finish(self) -> None:
        assert self._file
        self._file.move_to(self.params.path, self.params.overwrite)
        self.conclude()
