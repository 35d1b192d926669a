"""`record.array`: any stream into a `.npy`."""

from __future__ import annotations

from subframes.errors import SettingError, error_key
from subframes.imaging.files.atomic import check_writable
from subframes.imaging.files.frame_writer import FrameFile, claim_partial
from subframes.imaging.recordings.folder import sync
from subframes.logs import log
from subframes.nodes.record.base import FrameRecorder
from subframes.pipeline import node
from subframes.pipeline.streams import Gap, Header
from subframes.settings import ConfigPath


class RecordArray(FrameRecorder):
    class Params(node.Params):
        path: ConfigPath
        overwrite: bool = False

    params: Params
    writes = ("path",)
    _file: FrameFile | None = None

    def describe(self) -> None:
        if self.params.path.suffix.lower() != ".npy":
            raise SettingError("path", f"{self.params.path.name} should end in .npy")
        with error_key("path"):
            check_writable(self.params.path, self.params.overwrite, hint="set `overwrite: true`")

    def start(self) -> None:
        self._file = FrameFile(
            claim_partial(self.params.path), self.frame_shape, self.description, self.input.dtype
        )
        if self.context.resume:
            log.warning(
                "starting a further array; what came before stays in its own", path=str(self._file.path)
            )
            self.skip(Gap(0, self.context.resume.sequence, self.context.name))

    def file_for(self, header: Header) -> FrameFile:
        assert self._file
        return self._file

    def skip(self, gap: Gap) -> None:
        assert self._file
        self._file.sidecar.gap(*gap)

    def end_event(self) -> None:
        assert self._file
        sync(self._file.path)

    def finish(self) -> None:
        assert self._file
        # After a reload, the name may hold the first part of this very run.
        if not (self.context.resume and self.params.path.exists()):
            self._file.move_to(self.params.path, self.params.overwrite)
        self._conclude(self._file)

    def close(self) -> None:
        """After a failure, what came from a live source is kept, since it cannot be made again."""
        if self._file and self._file.length and self.context.behind_live_source:
            self._conclude(self._file)
        elif self._file:
            self._file.remove()

    def _conclude(self, file: FrameFile) -> None:
        self._file = None
        file.close()
        log.info("recorded", path=str(file.path), frames=file.length)
