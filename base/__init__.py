"""Turn a coded-exposure camera into a continuous high-speed camera.

>>> camera = subframes.Camera(subframes.make_mask((8, 256, 256)))
>>> frames = subframes.reconstruct(measurements, camera)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from subframes.errors import InputError, RunError
    from subframes.imaging.camera.masks import make_mask
    from subframes.imaging.camera.model import Camera
    from subframes.imaging.decoding.api import Reconstructor, reconstruct
    from subframes.imaging.evaluation.metrics import psnr, ssim
    from subframes.imaging.files.arrays import open_frames, read_mask
    from subframes.imaging.files.camera_file import load_camera
    from subframes.imaging.files.inputs import open_measurements
    from subframes.imaging.recordings.raw.recording import open_recording
    from subframes.imaging.simulation.simulator import simulate, simulated_camera
    from subframes.logs import show_logs
    from subframes.nodes.output.subscriber import Frames, subscribe
    from subframes.nodes.runner import Pipeline, run
    from subframes.pipeline.node import Node, Observer, Params, Source

# Loaded on first use, so that the command line and each node's process start quickly.
_HOMES = {
    "Camera": "imaging.camera.model",
    "Frames": "nodes.output.subscriber",
    "InputError": "errors",
    "Node": "pipeline.node",
    "Observer": "pipeline.node",
    "Params": "pipeline.node",
    "Pipeline": "nodes.runner",
    "Reconstructor": "imaging.decoding.api",
    "RunError": "errors",
    "Source": "pipeline.node",
    "load_camera": "imaging.files.camera_file",
    "make_mask": "imaging.camera.masks",
    "open_frames": "imaging.files.arrays",
    "open_measurements": "imaging.files.inputs",
    "open_recording": "imaging.recordings.raw.recording",
    "psnr": "imaging.evaluation.metrics",
    "read_mask": "imaging.files.arrays",
    "reconstruct": "imaging.decoding.api",
    "run": "nodes.runner",
    "show_logs": "logs",
    "simulate": "imaging.simulation.simulator",
    "simulated_camera": "imaging.simulation.simulator",
    "ssim": "imaging.evaluation.metrics",
    "subscribe": "nodes.output.subscriber",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'subframes' has no attribute {name!r}")
    return getattr(import_module(f"subframes.{_HOMES[name]}"), name)
