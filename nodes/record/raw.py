"""`record.raw`: measurements, untouched, into MCAP segments."""

from __future__ import annotations

from pathlib import Path

from subframes.errors import InputError, RunError
from subframes.imaging.recordings.raw.format import Entry, Measurement, Missing
from subframes.imaging.recordings.raw.index import describe_segment
from subframes.imaging.recordings.raw.recorder import RawRecorder, RawSettings
from subframes.imaging.recordings.raw.stored_camera import store_camera
from subframes.imaging.recordings.retention.inventory import Inventory
from subframes.imaging.recordings.video.segments import VIDEO_SEGMENTS
from subframes.nodes import specs
from subframes.nodes.record.base import LAST_PASS_SECONDS, FolderParams, Recorder, describe_folder, folder_of
from subframes.nodes.record.video import RecordVideo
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
        if self.params.min_free:
            # Video that the user has given a size or an age keeps to that. Any other gives way.
            videos = (x for x in self.context.peers.values() if isinstance(x, RecordVideo.Params))
            unlimited = (x for x in videos if not (x.max_size or x.max_age))
            self.context.planned["derived"] = sorted(str(x.directory) for x in unlimited)

    def start(self) -> None:
        context = self.context
        meta = {key: value for key, value in self.input.meta.items() if key == "scene_white"}
        self._recorder = recorder = RawRecorder(
            folder_of(self, self.params, describe_segment),
            self.params,
            store_camera(specs.camera_of(self.input), self.input.dtype),
            {"run": context.run, "node": context.name, "live": context.behind_live_source, "meta": meta},
            context.resume.sequence if context.resume else None,
            [Inventory(Path(folder), VIDEO_SEGMENTS) for folder in context.planned.get("derived", ())],
        )
        recorder.prepare()
        if isinstance(recorder.error, InputError) and not context.resume:  # Another graph has the folder.
            raise recorder.error
        if not context.behind_live_source:
            recorder.wait_for_retention()
        self.tick()

    def process(self, message: Message, outputs: Outputs) -> None:
        header = message.header
        times = header.host_ns, header.monotonic_ns, header.sensor_seconds
        if not self._write(Measurement(header.sequence, *times, header.notes, message.data)):
            outputs.drop()

    def skip(self, gap: Gap) -> None:
        self._write(Missing(*gap))

    def tick(self) -> None:
        assert self._recorder
        problems = self._recorder.problems()
        if problems["write"] and not self.context.behind_live_source:
            raise RunError(problems["write"])
        for key, problem in problems.items():
            self.outputs.report(problem, key)
        self.outputs.show(events_given_up=self._recorder.retention.events_given_up or None)
        self.show_disk()

    def finish(self) -> None:
        self.close()
        self.tick()

    def close(self) -> None:
        if self._recorder:
            self._recorder.close(LAST_PASS_SECONDS if self.context.behind_live_source else None)

    def _write(self, entry: Entry) -> bool:
        assert self._recorder
        error = self._recorder.error
        is_written = self._recorder.write(entry)
        if self._recorder.error is not error:
            self.tick()
        return is_written
