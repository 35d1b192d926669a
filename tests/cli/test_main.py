import sys

import numpy as np
import pytest
import yaml

from subframes.cli import main
from subframes.cli.init import write_example
from subframes.nodes.loader import load_graph


def test_running_out_of_memory_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(main, "app", lambda prog_name: np.empty(2**60, np.uint8))
    monkeypatch.setattr("subframes.logs.show_logs", lambda: None)
    monkeypatch.setattr(sys.stdout, "reconfigure", lambda errors: None)
    with pytest.raises(SystemExit, match="1"):
        main.main()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: out of memory (Unable to allocate")


@pytest.mark.parametrize("example", ["live", "recorder"])
def test_the_endless_examples_cannot_fill_a_disk(tmp_path, example):
    write_example(path := tmp_path / "graph.yaml", example, (8, 32, 32), overwrite=False)
    load_graph(path)
    writers = [
        x for x in yaml.safe_load(path.read_text())["nodes"].values() if x["type"].startswith("record.")
    ]
    limits = [*writers, *(x["keep_events"] for x in writers if "keep_events" in x)]
    assert len(writers) == 2 and all(x["max_size"] and x["min_free"] for x in limits)
