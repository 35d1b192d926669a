"""Makes a checkpoint one of the shipped networks: python -m subframes.export.shipping NAME CHECKPOINT"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import get_args

import numpy as np
import onnx

from subframes.export.artifact import export_artifact
from subframes.export.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from subframes.export.training.dataset import built_in_footage
from subframes.imaging.files.array_writer import save_arrays
from subframes.imaging.models import LEARNED_MASK_PATH, artifact_path, checkpoint_path
from subframes.imaging.solvers.settings import Precision

_LEAST_SHARED_BYTES = 4096


def ship(name: str, source: Path) -> None:
    trained, stored = load_checkpoint(source), checkpoint_path(name)
    for weight in trained.network.parameters():
        weight.data = weight.data.half().contiguous()
    save_checkpoint(stored, Checkpoint(trained.network))
    if trained.mask:
        save_arrays(LEARNED_MASK_PATH, {"mask": trained.mask.binary()})
    network = load_checkpoint(stored).network
    for precision in get_args(Precision):
        path = artifact_path(name, precision)
        print(
            path.name,
            export_artifact(network, path, precision, None, built_in_footage(network.settings.bayer)),
        )
        model = onnx.load(path)
        _share_weights(model, stored)
        path.write_bytes(model.SerializeToString())


def _share_weights(model: onnx.ModelProto, checkpoint: Path) -> None:
    """Points float weights at their bytes in the checkpoint, an uncompressed ZIP, to ship them only once."""
    content = checkpoint.read_bytes()
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor)
        if values.dtype.kind != "f" or values.nbytes < _LEAST_SHARED_BYTES:
            continue
        halves = values.astype(np.float16).tobytes()
        if (offset := content.find(halves)) < 0:  # A constant was folded into it.
            continue
        if values.dtype == np.float32:
            cast = onnx.helper.make_node("Cast", [f"{tensor.name}.half"], [tensor.name], to=tensor.data_type)
            model.graph.node.insert(0, cast)
            tensor.name, tensor.data_type = cast.input[0], onnx.TensorProto.FLOAT16
        onnx.external_data_helper.set_external_data(tensor, checkpoint.name, offset, len(halves))
        tensor.ClearField("raw_data")


if __name__ == "__main__":
    ship(sys.argv[1], Path(sys.argv[2]))
