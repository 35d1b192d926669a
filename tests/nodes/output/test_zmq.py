"""`output.zmq`, read by `subscribe` and by the manual's subscriber, which uses pyzmq alone."""

import json
import socket
from itertools import islice

import numpy as np
import pytest
import zmq
from helpers import run_nodes, running, wait_for, write_config
from manual import names_in

import subframes
from subframes import InputError, RunError
from subframes.nodes.loader import load_graph
from subframes.pipeline.remote.keys import public_key_of, write_secret_key

CAMERA = {"type": "probes:Counter", "live": True, "interval": 0.01, "shape": [4, 6]}


def publisher(**keys):
    return {"type": "output.zmq", "input": "source", "address": "tcp://127.0.0.1:0", **keys}


def test_subscribers_get_the_pixels_until_the_end_and_only_with_the_right_key(folder):
    keys = {}
    for name in ("camera", "viewer", "stranger"):
        write_secret_key(folder / f"{name}.key")
        keys[name] = public_key_of(folder / f"{name}.key")
    nodes = {"source": CAMERA, "open": publisher()}
    nodes["locked"] = publisher(key_file="camera.key", subscribers=[keys["viewer"]])
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        plain, locked = (
            wait_for(lambda x=x: run.snapshot()["nodes"][x]["figures"].get("address"))
            for x in ("open", "locked")
        )
        messages = names_in("live-output.md")["read_messages"](plain)
        for header, pixels in islice(messages, 5):
            assert np.array_equal(pixels, np.full((4, 6), header["sequence"], np.float32))
            assert header["notes"] == {"origin": "counter"}

        def as_holder_of(name, timeout):
            key_file = folder / f"{name}.key"
            return subframes.subscribe(
                locked, key_file=key_file, publisher_key=keys["camera"], timeout=timeout
            )

        refused = [as_holder_of("stranger", 0), subframes.subscribe(locked, timeout=0)]
        admitted = as_holder_of("viewer", 60)
        for frames in islice(admitted, 30):
            assert (np.asarray(frames) == frames.sequence).all() and frames.data.shape == (4, 6)
        for subscription in refused:
            with subscription, pytest.raises(RunError, match="nothing came from"):
                next(subscription)
        last = run.stop()["captured"]["source"] - 1
        assert [frames, *admitted][-1].sequence == last
        assert [header, *(x for x, _ in messages)][-1]["sequence"] == last


def test_a_subscriber_that_never_reads_does_not_hold_up_a_file(tmp_path_factory, folder):
    address = f"ipc://{tmp_path_factory.mktemp('s')}/frames"
    source = {"type": "probes:Counter", "count": 400, "interval": 0.002, "shape": [512, 512]}
    with subframes.subscribe(address, timeout=0.5) as idle:
        stats = run_nodes(folder, {"source": source, "out": publisher(address=address)})
        assert stats.processed["out"] == 400
        assert next(idle).data.shape == (512, 512)


def test_parts_are_joined_and_a_result_that_lacks_one_is_left_out():
    with zmq.Context() as context, context.socket(zmq.XPUB) as sender:
        port = sender.bind_to_random_port("tcp://127.0.0.1")
        subscription = subframes.subscribe(f"localhost:{port}", timeout=60)
        sender.recv()
        constant = {
            "format": 1,
            "kind": "subframes",
            "shape": [1, 2],
            "dtype": "uint8",
            "parts": 2,
            "notes": {},
        }
        constant |= {"host_ns": 5, "sensor_seconds": 0.5, "subframe_seconds": 0.1}
        for sequence, part in [(0, 1), (1, 0), (1, 1), (2, 0), (3, 0), (3, 1)]:
            header = constant | {"sequence": sequence, "part": part}
            sender.send_multipart([json.dumps(header).encode(), bytes([sequence, part])])
        assert [x.data.tolist() for x in islice(subscription, 2)] == [[[1, 0], [1, 1]], [[3, 0], [3, 1]]]
        for message, complaint in [([b'{"format": 2}', b""], "upgrade"), ([b"hello"], "not an `output.zmq`")]:
            sender.send_multipart(message)
            with pytest.raises(InputError, match=complaint):
                next(subscription)
        subscription.close()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"address": "tcp://0.0.0.0:5555"}, "other machines can reach"),
        ({"address": "tcp://*:5555"}, "other machines can reach"),
        ({"address": "tcp://[::]:5555"}, "other machines can reach"),
        ({"address": "tcp://eth0:5555"}, "should name an IP address"),
        ({"address": 5555}, "should be like tcp://"),
        ({"address": "ipc://" + "x" * 200}, "shorter path"),
        ({"key_file": "a.key"}, "give both"),
        ({"key_file": "a.key", "subscribers": ["a" * 64]}, "a.key: No such file"),
    ],
)
def test_bad_settings_are_refused(folder, keys, message):
    with pytest.raises(InputError, match=message):
        load_graph(write_config(folder, {"source": CAMERA, "out": publisher(**keys)}))


def test_it_replaces_neither_a_file_nor_a_socket_in_use(tmp_path_factory, folder):
    place = tmp_path_factory.mktemp("s")
    (place / "notes").write_text("mine")
    with socket.socket(socket.AF_UNIX) as other:
        other.bind(str(place / "busy"))
        other.listen()
        for name, message in [("notes", "is not a socket"), ("busy", "another program listens")]:
            nodes = {
                "source": {"type": "probes:Counter", "count": 1},
                "out": publisher(address=f"ipc://{place / name}"),
            }
            with pytest.raises(InputError, match=message):
                run_nodes(folder, nodes)
    assert (place / "notes").read_text() == "mine"
