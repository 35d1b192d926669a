"""`record.raw`: measurements, untouched, into MCAP segments."""

from __future__ import annotations

from subframes.errors import RunError
from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.recordings.raw.format import Entry, Measurement, Missing
from subframes.imaging.recordings.raw.recorder import RawRecorder, RawSettings
from subframes.imaging.recordings.raw.segment_writer import packed_mask
from subframes.nodes import specs
from subframes.nodes.record.base import FolderParams, Recorder, describe_folder, folder_of
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import MAIN, Gap, Message


class RecordRaw(Recorder):
    class Params(RawSettings, FolderParams):
        pass

    params: Params
    is_raw_recorder = True
    writes = ("directory",)
    _recorder: RawRecorder | None = None

    def describe(self) -> None:
        self.context.inputs = {MAIN: specs.captured_input(self)}
        describe_folder(self, self.params)

    def start(self) -> None:
        camera, context = specs.camera_of(self.input), self.context
        description = {
            "run": context.run,
            "node": context.name,
            "camera": camera.settings,
            "mask": mask_digest(camera.mask),
            "shape": self.input.shape,
            "dtype": self.input.dtype,
            "meta": {key: value for key, value in self.input.meta.items() if key == "scene_white"},
        }
        expected = context.resume and context.resume.sequence
        self._recorder = RawRecorder(
            folder_of(self, self.params), self.params, description, packed_mask(camera.mask), expected
        )
        self._recorder.prepare()
        self._report()

    def process(self, message: Message, outputs: Outputs) -> None:
        header = message.header
        times = header.host_ns, header.monotonic_ns, header.sensor_seconds
        if not self._write(Measurement(header.sequence, *times, header.notes, message.data)):
            outputs.drop()

    def skip(self, gap: Gap) -> None:
        self._write(Missing(*gap))

    def finish(self) -> None:
        assert self._recorder
        self._recorder.close()
        self._report()

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()

    def _write(self, entry: Entry) -> bool:
        assert self._recorder
        is_written = self._recorder.write(entry)
        self._report()
        return is_written

    def _report(self) -> None:
        error = self._recorder and self._recorder.error
        problem = f"cannot write to {self.params.directory}: {error.strerror}" if error else None
        if problem and not self.context.behind_live_source:
            raise RunError(problem)
        self.outputs.report(problem)
        self.show_disk()
