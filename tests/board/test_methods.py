"""Each method and shipped network scores the same on arm64 as on the host."""

import base64
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import scene_frames

from subframes import Camera, make_mask, simulate
from subframes.imaging.models import SHIPPED_MODELS

# Both machines get the same numbers, so that only the solvers can differ.
SCORE = """
import base64, io, json, numpy as np, subframes
data, keys, cases = np.load(io.BytesIO(base64.b64decode({data!r}))), {keys!r}, {cases!r}
camera = subframes.Camera(data["mask"], **keys)
results = [subframes.reconstruct(data["y"], camera, threads=1, track=False, **case) for case in cases]
print(json.dumps([float(subframes.psnr(frames, data["truth"]).mean()) for frames in results]))
"""
SIZE = (40, 48)
CAMERAS = {"long": (16, {}), "colour": (8, {"bayer": "RGGB"}), "bucket": (8, {"buckets": 2})}


def compare(board, cases, subframes=8, **keys):
    mask = make_mask((subframes, *SIZE))
    truth = scene_frames(subframes, SIZE, "bayer" in keys, subframes).astype(np.uint8)
    measurements = simulate(truth.astype(np.float32), Camera(mask, **keys))
    np.savez_compressed(file := io.BytesIO(), mask=mask, truth=truth, y=measurements)
    program = SCORE.format(data=base64.b64encode(file.getvalue()), keys=keys, cases=cases)
    on_host = json.loads(subprocess.check_output([sys.executable, "-"], input=program.encode()))
    on_board = board.python(program)
    print(*zip(cases, on_host, on_board, strict=True), sep="\n")
    assert min(on_host) > 15 and on_board == pytest.approx(on_host, abs=0.05)


@pytest.mark.parametrize("model", SHIPPED_MODELS)
def test_a_network(board, model):
    subframes, keys = next((camera for word, camera in CAMERAS.items() if word in model), (8, {}))
    cases = [{"method": "net", "model": model, "precision": precision} for precision in ("int8", "fp32")]
    compare(board, cases, subframes, **keys)


@pytest.mark.parametrize("method", ["gap-tv", "bayes", "bayes-wavelet"])
def test_a_training_free_method(board, method):
    compare(board, [{"method": method}])
