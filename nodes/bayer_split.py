"""`bayer_split`: a mosaic to its planes R, G1, G2 and B."""

from __future__ import annotations

from subframes.errors import SettingError
from subframes.imaging.camera.bayer import split_planes
from subframes.nodes import specs
from subframes.pipeline.node import Node
from subframes.pipeline.outputs import Outputs
from subframes.pipeline.streams import Message, Spec


class BayerSplit(Node):
    def describe(self) -> Spec:
        specs.require_kind(self, specs.MEASUREMENTS, hints={specs.SUBFRAMES: "split before `reconstruct`"})
        camera = specs.input_camera(self)
        if not camera.bayer:
            raise SettingError(
                "type", "the camera is monochrome; set `bayer:` under `camera:`, or remove this node"
            )
        specs.require_shape(self, camera.measurement_shape)
        meta = {**self.input.meta, **specs.camera_meta(camera)}
        return self.input.replace(kind=specs.MEASUREMENT_PLANES, shape=camera.planes_shape, meta=meta)

    def process(self, message: Message, outputs: Outputs) -> None:
        with outputs.write() as planes:
            split_planes(message.data, self.output.meta["camera"]["bayer"], out=planes)
