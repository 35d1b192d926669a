"""Makes a checkpoint one of the shipped networks: python -m subframes.export.shipping NAME CHECKPOINT [START]

With the checkpoint that its run started from, the mean of their weights is shipped. That often beats both.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import torch

from subframes.export.artifact import export_artifact
from subframes.export.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from subframes.export.network.layers import weight_steps
from subframes.export.training.dataset import built_in_footage
from subframes.imaging.files.array_writer import save_arrays
from subframes.imaging.models import LEARNED_MASK_PATH, artifact_path, checkpoint_path
from subframes.imaging.solvers.settings import Precision

_LEAST_SHARED_VALUES = 1024
_LARGEST_SELF_CONTAINED = 2_500_000  # Bytes. A small int8 artifact can be copied elsewhere by itself.


def ship(name: str, source: Path, start: Path | None = None) -> None:
    trained, stored = load_checkpoint(source), checkpoint_path(name)
    if start:
        earlier = load_checkpoint(start).network.parameters()
        for weight, other in zip(trained.network.parameters(), earlier, strict=True):
            weight.data.lerp_(other.data, 0.5)
    save_checkpoint(stored, Checkpoint(trained.network), small=True)
    if trained.mask:
        save_arrays(LEARNED_MASK_PATH, {"mask": trained.mask.binary()})
    network = load_checkpoint(stored).network
    footage, traces = built_in_footage(network.settings.bayer), dict[bool, bytes]()
    for precision in get_args(Precision):
        path = artifact_path(name, precision)
        print(path.name, export_artifact(network, path, precision, None, footage, traces), flush=True)
        if precision != "int8" or path.stat().st_size > _LARGEST_SELF_CONTAINED:
            model = onnx.load(path)
            _share_weights(model, stored)
            path.write_bytes(model.SerializeToString())


def _share_weights(model: onnx.ModelProto, checkpoint: Path) -> None:
    """Points weights at their bytes in the checkpoint, an uncompressed ZIP, so as to ship them only once."""
    content, graph = checkpoint.read_bytes(), model.graph
    for tensor in list(graph.initializer):
        values, name, element = onnx.numpy_helper.to_array(tensor), tensor.name, tensor.data_type
        if values.ndim != 4 or values.size < _LEAST_SHARED_VALUES:
            continue
        steps = weight_steps(torch.tensor(values.astype(np.float32))).numpy()
        forms = (
            [values]
            if values.dtype == np.int8
            else [np.rint(values / steps).astype(np.int8), values.astype(np.float16)]
        )
        # A weight into which a constant has been folded may have no form in the checkpoint.
        if (stored := next((x for x in forms if x.tobytes() in content), None)) is None:
            continue
        if stored.dtype != values.dtype:
            tensor.name, tensor.data_type = (
                f"{name}.stored",
                onnx.helper.np_dtype_to_tensor_dtype(stored.dtype),
            )
            is_scaled = stored.dtype == np.int8
            if is_scaled:
                graph.initializer.append(
                    onnx.numpy_helper.from_array(steps.astype(values.dtype), f"{name}.steps")
                )
                graph.node.insert(
                    0, onnx.helper.make_node("Mul", [f"{name}.levels", f"{name}.steps"], [name])
                )
            cast = f"{name}.levels" if is_scaled else name
            graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [cast], to=element))
        onnx.external_data_helper.set_external_data(
            tensor, checkpoint.name, content.find(stored.tobytes()), stored.nbytes
        )
        tensor.ClearField("raw_data")


if __name__ == "__main__":
    ship(sys.argv[1], *map(Path, sys.argv[2:]))
