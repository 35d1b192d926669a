import json
import re
import signal

from helpers import running, subframes, wait_for, write_config

SOURCE = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [32, 48], "kind": "measurements"}


def test_the_status_of_a_running_graph(folder):
    nodes = {"capture": SOURCE, "raw": {"type": "record.raw", "input": "capture", "directory": "raw"}}
    config = write_config(folder, nodes, "[red]\x1b[2J.yaml")
    with running("run", config, cwd=folder) as run:
        wait_for(lambda: run.snapshot()["nodes"]["raw"]["processed"] > 2 and run.snapshot()["healthy"])
        table = subframes("status", config.name, cwd=folder).stdout
        assert "[red] [2J.yaml\nrunning, up for" in table and re.search(r"raw: .*[\d.]+ .B free", table)
        assert re.search(r"^raw +running +[\d.]+/s( +[\d.]+ m?s){3} +\d+/\d+ +0$", table, re.MULTILINE)

        name = run.snapshot()["run"]
        with running("status", name, "--watch", "--json", cwd=folder) as watching:
            assert json.loads(wait_for(watching.log_path.read_text).splitlines()[0])["run"] == name

        config.write_text("nodes: [")
        run.process.send_signal(signal.SIGHUP)
        run.wait_for_event("not reloaded")
        assert re.search(
            "UNHEALTHY.*reload was refused", subframes("status", config, status=1).stdout, re.DOTALL
        )
    assert "is not running" in subframes("status", name, status=1).stderr
