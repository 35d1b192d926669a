"""`reconstruct`: measurements to subframes."""

from __future__ import annotations

from collections import deque
from concurrent.futures import Future
from pathlib import Path
from typing import Literal

from pydantic import ValidationInfo, field_validator

from subframes.errors import InputError, RunError, SettingError
from subframes.imaging.decoding.decoder import Decoded, Decoder
from subframes.imaging.decoding.solution import Solution
from subframes.imaging.decoding.solving import check_settings
from subframes.imaging.isp.tone_mapping import ToneMapper
from subframes.imaging.models import SHIPPED_MODELS
from subframes.imaging.solvers.base import Tile
from subframes.imaging.solvers.net.gpu import first_gpu_name
from subframes.imaging.solvers.net.gpu.late import LateGpu
from subframes.imaging.solvers.net.providers import ProviderError
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.tracking.planes import is_rgb
from subframes.nodes import specs
from subframes.nodes.track import measurement_of, show_state
from subframes.pipeline.node import Node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import MAIN, Message, Spec
from subframes.settings import resolve_path

POSTERIOR = "posterior"


class Reconstruct(Node):
    """Tracks each measurement, unless a `track` node has, and solves it into its link's own slots."""

    class Params(SolverSettings):
        output: Literal["auto", "linear", "display"] = "auto"
        """`auto` gives 8-bit display values if a GPU solves grey frames for video alone."""

        @field_validator("model")
        @classmethod
        def _relative_to_config(cls, model: str, info: ValidationInfo) -> str:
            return model if model in SHIPPED_MODELS else str(resolve_path(model, info))

    params: Params
    drops_when_behind = True
    core_share = 1
    _late_gpu: LateGpu[Decoder] | None = None

    def describe(self) -> dict[str, Spec]:
        camera = specs.input_camera(self)
        if camera.bayer:
            hint = "the camera has a Bayer filter, so put a `bayer_split` node before this one"
            specs.require_kind(self, specs.MEASUREMENT_PLANES, hints={specs.MEASUREMENTS: hint})
        else:
            specs.require_kind(self, specs.MEASUREMENTS, hints={})
        if not (has_channels := is_rgb(self.input.shape, camera)):
            specs.require_shape(self, camera.planes_shape)
        if self.params.still is not None and self.context.replicas > 1:
            raise SettingError("still", "reuses earlier measurements, which replicas do not share")
        posterior = POSTERIOR in self.context.connected_outputs
        check_settings(camera, self.params, posterior, may_wait_for_gpu=self.context.keeps_trying)
        if self.params.model not in SHIPPED_MODELS and (model := Path(self.params.model)).exists():
            # This makes a reload take a new file.
            self.context.planned["model_changed_ns"] = model.stat().st_mtime_ns
        frame_shape = (*camera.size, 3) if has_channels else camera.solved_shape[1:]
        part_length = specs.part_length(camera.subframes, frame_shape)
        frames = self.input.replace(
            kind=specs.SUBFRAME_PLANES if camera.bayer else specs.SUBFRAMES,
            shape=(part_length, *frame_shape),
            dtype="float32",
            parts=camera.subframes // part_length,
            meta={**self.input.meta, **specs.camera_meta(camera)},
        )
        if self._is_for_display(is_grey=len(frame_shape) == 2):
            return {MAIN: frames.replace(kind=specs.DISPLAY_SUBFRAMES, dtype="uint8")}
        if self.context.connected_outputs - {MAIN}:  # It takes time, so it is computed only for a consumer.
            meta = {key: value for key, value in frames.meta.items() if key != "scene_white"}
            return {MAIN: frames, POSTERIOR: frames.replace(meta=meta | {"is_deviation": True})}
        return {MAIN: frames}

    def _is_for_display(self, is_grey: bool) -> bool:
        params, context = self.params, self.context
        is_possible = is_grey and context.replicas == 1 and not context.connected_outputs - {MAIN}
        if params.output == "display" and not is_possible:
            raise SettingError("output", "`display` needs a monochrome camera, one replica and no posterior")
        if params.output != "auto":
            return params.output == "display"
        may_use_gpu = params.method in ("auto", "net") and params.provider != "cpu"
        is_wanted = is_possible and context.preferred == specs.DISPLAY_SUBFRAMES
        return is_wanted and may_use_gpu and first_gpu_name() is not None

    def start(self) -> None:
        self._display = (
            specs.display_for(self.output) if self.output.kind == specs.DISPLAY_SUBFRAMES else None
        )
        # It comes first, or a GPU that appears while the first decoder is built would be missed.
        self._late_gpu = LateGpu(self.params, self._warm_decoder) if self.context.behind_live_source else None
        try:
            self._decoder = self._warm_decoder()
        except ProviderError as error:
            if not self.context.keeps_trying:
                raise
            raise RunError(str(error)) from error  # The config may be right, and the GPU only late.
        self._ahead: deque[Future[Decoded]] = deque()

    def _warm_decoder(self) -> Decoder:
        is_live, threads = self.context.behind_live_source, self.params.threads or self.context.threads
        decoder = Decoder(
            specs.camera_of(self.output),
            self.params.model_copy(update={"threads": threads}),
            posterior=POSTERIOR in self.context.outputs,
            # A live source's next measurement is seldom there yet, so all threads share the present one.
            parallel=1 if is_live or self._display else None,
            is_live=is_live,
        )
        decoder.warm_up(bool(self._display))
        return decoder

    def look_ahead(self, message: Message) -> None:
        if self._decoder.parallel > 1:
            self._ahead.append(self._decoder.submit(measurement_of(message)))

    def process(self, message: Message, outputs: Outputs) -> None:
        if self._late_gpu and (on_gpu := self._late_gpu.take()):
            self._decoder.take_solvers_of(on_gpu)
        try:
            self._send_subframes(message, outputs)
        except InputError:  # A live graph skips this measurement, and must not look healthy.
            outputs.report("a measurement could not be solved; see the log", "solving")
            raise
        outputs.report(None, "solving")

    def close(self) -> None:
        if self._late_gpu:
            self._late_gpu.close()

    def _send_subframes(self, message: Message, outputs: Outputs) -> None:
        solution: Solution | Decoded
        if self._ahead:
            solution = self._ahead.popleft().result()
            tracked = solution.measurement
        elif is_rgb(message.data.shape, self._decoder.camera):
            solution = self._decoder(measurement_of(message))
            tracked = solution.measurement
        else:
            tracked = self._decoder.track(measurement_of(message))
            solution = self._decoder.solve(tracked, bool(self._display))
        show_state(tracked, self._decoder.camera, outputs)
        outputs.note(**tracked.notes | {"method": solution.method})
        if self._display and isinstance(solution, Solution):
            self._send_encoded(solution.encoded(self._display), self._display, outputs)
            return
        for result, port in enumerate(self.context.outputs):
            for part in range(self.output.parts):
                with outputs.write(port, part) as frames:
                    solution.write(frames, part * len(frames), result)

    def _send_encoded(self, tiles: list[Tile], display: ToneMapper, outputs: Outputs) -> None:
        outputs.note(**display.notes)
        for part in range(self.output.parts):
            with outputs.write(part=part) as frames:
                for _, top, left, values in tiles:
                    own = values[part * len(frames) :][: len(frames)]
                    frames[:, top : top + own.shape[1], left : left + own.shape[2]] = own
