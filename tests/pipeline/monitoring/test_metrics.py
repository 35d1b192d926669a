"""The metrics and health endpoints, over real HTTP."""

import json
import shutil
import socket
from http.client import HTTPConnection

import psutil
import pytest
from helpers import running, subframes, wait_for, write_config
from prometheus_client.parser import text_string_to_metric_families

from subframes import InputError
from subframes.nodes.loader import load_graph

SOURCE = {"type": "probes:Counter", "live": True, "interval": 0.02, "shape": [32, 48], "kind": "measurements"}


def get(port, path, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def scrape(port):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    return {(x.name, x.labels.get("node"), x.labels.get("name")): x.value for x in samples}


def test_metrics_and_health_follow_the_graph(folder):
    nodes = {"source": SOURCE, "raw": {"type": "record.raw", "input": "source", "directory": "disk/raw"}}
    config = write_config(folder, nodes)
    with running("run", config, "--set", "metrics.port=0", cwd=folder) as run:
        port = run.wait_for_event("serving metrics")["port"]
        listening = [
            x.laddr for x in psutil.Process(run.process.pid).net_connections() if x.status == "LISTEN"
        ]
        assert listening == [("127.0.0.1", port)]
        wait_for(lambda: scrape(port)["subframes_processed_total", "raw", None] > 2)
        with socket.create_connection(("127.0.0.1", port)):  # A client that says nothing holds up no other.
            metrics = scrape(port)
        assert metrics["subframes_healthy", None, None] == metrics["subframes_node_up", "raw", None] == 1
        assert metrics["subframes_latency_p99_seconds", "raw", None] > 0
        assert metrics["subframes_figure", "raw", "disk_free_bytes"] > 0
        assert get(port, "/health") == (200, '{"healthy": true, "state": "running", "problems": {}}\n')
        assert get(port, "/graph.yaml")[0] == 404
        assert get(port, "/metrics", Host=f"elsewhere.test:{port}")[0] == 403
        other = write_config(folder, {"source": SOURCE}, "other.yaml")
        assert "already in use" in subframes("run", other, "--set", f"metrics.port={port}", status=1).stderr

        (folder / "disk").rename(folder / "away")
        (folder / "disk").touch()
        wait_for(lambda: get(port, "/health")[0] == 503)
        assert "cannot write" in json.loads(get(port, "/health")[1])["problems"]["raw"]
        wait_for(lambda: scrape(port)["subframes_dropped_total", "raw", None])
        (folder / "disk").unlink()
        shutil.move(folder / "away", folder / "disk")
        recorded = scrape(port)["subframes_processed_total", "raw", None]
        wait_for(lambda: scrape(port)["subframes_processed_total", "raw", None] > recorded + 5)
        status, body = get(port, "/health")
        assert status == 503 and "in the last minute" in json.loads(body)["problems"]["raw"]
        run.stop()


@pytest.mark.parametrize("setting", ["port=70000", "host=anywhere", "prot=1"])
def test_bad_settings(folder, setting):
    with pytest.raises(InputError, match=f"metrics.{setting[:4]}: "):
        load_graph(write_config(folder, {"source": SOURCE}), [f"metrics.{setting}"])
