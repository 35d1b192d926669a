"""`record.array`: any stream into a `.npy`, TIFF, HDF5 or MATLAB file, or into numbered images."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import model_validator

from subframes.errors import SettingError, error_key
from subframes.imaging.files.atomic import NotWritableError
from subframes.imaging.files.camera_file import camera_inputs
from subframes.imaging.files.frame_writer import FrameFile, check_frame_shape, claim_partial
from subframes.imaging.files.outputs import Format, check_frame_output, check_is_not_an_input, output_format
from subframes.imaging.recordings.folder import check_mounted
from subframes.logs import log
from subframes.nodes.record.base import FrameRecorder, mount_for
from subframes.pipeline import node
from subframes.pipeline.streams import Gap, Header
from subframes.settings import ConfigPath


class RecordArray(FrameRecorder):
    class Params(node.Params):
        path: ConfigPath
        images: bool = False
        """Whether `path` is a folder of numbered images. Ending it in `/` says the same."""
        overwrite: bool = False
        mount: ConfigPath | None = None
        """Nothing is written while no disk is mounted here."""

        @model_validator(mode="before")
        @classmethod
        def _note_final_slash(cls, values: Any) -> Any:
            is_folder = isinstance(values, dict) and str(values.get("path")).endswith("/")
            return {"images": True, **values} if is_folder else values

    params: Params
    writes = ("path",)
    _file: FrameFile | None = None

    def describe(self) -> None:
        path = self.params.path
        mount = mount_for(self, path, self.params.mount)
        self.context.planned["mount"] = mount and str(mount)
        if mount and not path.resolve().is_relative_to(mount.resolve()):
            raise SettingError("mount", f"{path} does not lie within {mount}")
        with error_key("path"):
            check_frame_shape(self._format, self.frame_shape)
            check_is_not_an_input(path, camera_inputs(self.context.config_path) if path.exists() else [])
            # Nothing that is wrong with this disk may keep a graph from recording raw data.
            if not self.context.keeps_trying:
                with suppress(*[NotWritableError] if mount or self.context.behind_live_source else []):
                    self._check_path()

    @property
    def _format(self) -> Format:
        return "images" if self.params.images else output_format(self.params.path, video=False)

    def _check_path(self) -> None:
        check_frame_output(self.params.path, self._format, self.params.overwrite, "set `overwrite: true`")

    def start(self) -> None:
        if mount := self.context.planned["mount"]:
            check_mounted(Path(mount))
        if not self.context.resume:
            self._check_path()
        partial = claim_partial(self.params.path, self.params.images)
        self._file = FrameFile(partial, self.frame_shape, self.description, self.input.dtype)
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
        self._file.sync()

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
        log.info("recorded", path=str(file.path), frames=file.length, **file.details)
