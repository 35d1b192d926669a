"""What every node must do. A new type is added to CHAINS."""

import numpy as np
import pytest
from helpers import json_lines, raw_entries, run_nodes, write_config

from subframes import InputError
from subframes.nodes.loader import BUILT_IN, load_graph

SOURCE = {"type": "probes:Counter", "count": 5, "skip": [2], "kind": "measurements", "shape": [32, 48]}
SOLVED = [SOURCE, {"type": "bayer_split"}, {"type": "reconstruct"}]
# The nodes that lead up to each type, and last the node itself.
CHAINS = {
    "capture.file": [{"type": "capture.file", "path": "y.npy"}],
    "capture.simulate": [{"type": "capture.simulate", "measurements": 5, "bits": 12, "noise": 0.01}],
    "bayer_split": SOLVED[:2],
    "track": [SOURCE, {"type": "track"}],
    "reconstruct": SOLVED,
    "demosaic": [*SOLVED, {"type": "demosaic"}],
    "record.array": [SOURCE, {"type": "record.array", "path": "out/a.npy"}],
    "record.video": [SOURCE, {"type": "record.video", "directory": "out"}],
    "record.raw": [SOURCE, {"type": "record.raw", "directory": "out"}],
    "trigger": [SOURCE, {"type": "probes:TriggeredAtStart"}],
    "capture.pipe": [
        {"type": "capture.pipe", "command": "head -c 15360 /dev/zero", "format": "uint12", "realtime": False}
    ],
    "probes:Add": [SOURCE, {"type": "probes:Add"}],
}


def test_every_built_in_type_is_covered():
    # The two devices never end, and the others write no file to compare. Each has tests of its own.
    tested_apart = {"capture.v4l2", "capture.genicam", "preview", "output.zmq", "output.pipe"}
    assert set(BUILT_IN) - tested_apart <= set(CHAINS)


@pytest.mark.parametrize("type_name", CHAINS)
def test_contract(folder, type_name):
    np.save(folder / "y.npy", np.ones((5, 32, 48), np.uint16))
    nodes = {
        f"n{n}": node | ({"input": f"n{n - 1}"} if n else {}) for n, node in enumerate(CHAINS[type_name])
    }
    name, is_source = f"n{len(nodes) - 1}", len(nodes) == 1
    config = write_config(folder, nodes, bayer="RGGB")

    # It refuses unknown keys, and describes itself without touching the disk.
    with pytest.raises(InputError, match=f"{name}.bogus: unknown key"):
        load_graph(config, [f"{name}.bogus=1"])
    files = set(folder.rglob("*"))
    spec = load_graph(config).nodes[name].context.outputs.get("main")
    assert set(folder.rglob("*")) == files

    if spec:
        nodes["probe"] = {"type": "probes:Probe", "input": name, "path": "probe.jsonl"}
    stats = run_nodes(folder, nodes, bayer="RGGB")
    if type_name == "record.raw":
        lines = [
            x._asdict() if "data" in x._fields else {"gap": x.sequence} for x in raw_entries(folder / "out")
        ]
    else:
        lines = json_lines(folder / "probe.jsonl" if spec else next(folder.glob("out/*.jsonl")))
    messages = [line for line in lines if "sequence" in line]

    # It keeps the order, passes gaps and notes on, and ends with the stream.
    order = [line.get("sequence", "gap") for line in lines if "sequence" in line or "gap" in line]
    assert order == [0, 1, 2 if is_source else "gap", 3, 4]
    assert is_source or stats.processed[name] == 4
    assert is_source or all(line.get("notes", line)["origin"] == "counter" for line in messages)

    # It sends what it promised, and finite values.
    for line in messages if spec else []:
        assert (tuple(line["shape"]), line["dtype"], line["writable"]) == (spec.shape, spec.dtype, False)
        assert np.isfinite([line["low"], line["high"]]).all() and spec.length in (5, None)
