"""What a host accepts from another."""

import json
import select
from contextlib import closing, suppress

import numpy as np
import pytest
import zmq
from helpers import json_lines, running, wait_for
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from two_hosts import write_hosts
from zmq.utils.monitor import recv_monitor_message

from subframes import InputError
from subframes.nodes.loader import load_graph
from subframes.pipeline.remote import protocol as wire
from subframes.pipeline.remote.connection import Connection
from subframes.pipeline.remote.keys import for_zmq, write_secret_key
from subframes.pipeline.remote.listener import Listener
from subframes.pipeline.remote.stream_info import bytes_of, decode_offer, digest_of, encode_offer
from subframes.pipeline.streams import Spec

SPEC = Spec("numbers", (300, 300), "float32", parts=2, meta={"mask": np.ones((2, 3), np.float32)})
DATA = wire.Data(sequence=0, part=0, host_ns=1, age_ns=1, sensor_seconds=None, notes={})
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "object", "../a", "data"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["$array", "shape", "dtype"]), inner)
    ),
    max_leaves=5,
)


@given(
    st.lists(arrays.arrays(st.sampled_from(["?", ">u2", "f4"]), arrays.array_shapes(min_side=0)), max_size=3)
)
def test_an_offer_arrives_as_it_left(masks):
    pieces = encode_offer("run-1", True, SPEC.replace(meta={"masks": masks, "gain": np.float32(2)}))
    offer = decode_offer(b"".join(pieces))
    assert (offer.run, offer.spec, offer.digest, offer.spec.meta["gain"]) == (
        "run-1",
        SPEC,
        digest_of(pieces),
        2,
    )
    for sent, received in zip(masks, offer.spec.meta["masks"], strict=True):
        np.testing.assert_array_equal(received, sent)


@settings(max_examples=150)
@given(st.data())
def test_a_changed_offer_or_packet_is_refused_or_sound(data):
    text, mask = map(bytes, encode_offer("run-1", True, SPEC))
    offer, request = json.loads(text[4:]), DATA.model_dump()
    for fields in (
        data.draw(st.sampled_from([offer, offer["spec"], offer["spec"]["meta"]["mask"]["$array"]])),
        request,
    ):
        fields[data.draw(st.sampled_from(list(fields)))] = data.draw(values)
    end, text = data.draw(st.none() | st.integers(0, 300)), json.dumps(offer).encode()
    with suppress(InputError):
        spec = decode_offer((len(text).to_bytes(4, "big") + text + mask)[:end]).spec
        assert spec.nbytes > 0 and np.dtype(spec.dtype).kind in "biufc" and spec.meta is not None
    with suppress(InputError):
        _, content = wire.unpack_request((bytes(8) + json.dumps(request).encode())[:end])
        assert isinstance(content.sequence, int) and content.sequence >= 0


@pytest.mark.parametrize(("run", "meta"), [("../up", {}), ("run", {"recording": "/srv/raw"})])
def test_an_offer_cannot_name_a_path(run, meta):
    with pytest.raises(InputError):
        decode_offer(b"".join(encode_offer(run, True, SPEC.replace(meta=meta))))


def test_a_server_refuses_strangers_and_bad_messages_and_carries_on(folder):
    nodes = {
        "source": {"type": "probes:Counter"},
        "probe": {"type": "probes:Probe", "input": "source", "path": "p"},
    }
    near, far = write_hosts(folder, nodes, ["source"], ["probe"])
    settings = load_graph(near / "graph.yaml").nodes["source>server"].settings
    params = wire.LinkParams(**{key: settings[key] for key in wire.LinkParams.model_fields})
    write_secret_key(folder / "stranger.key")
    stranger = params.model_copy(update={"key_file": folder / "stranger.key"})
    offer = encode_offer("run-1", False, SPEC)
    hello = wire.Hello(
        version=wire.VERSION, stream="source", digest=digest_of(offer), delivered=0, is_from_a_file=True
    )

    def call(socket, event=None):
        socket.linger, socket.rcvtimeo = 0, 60_000
        if socket.mechanism == zmq.CURVE:
            socket.curve_serverkey = for_zmq(params.peer_key)
        monitor = socket.get_monitor_socket(event or zmq.EVENT_DISCONNECTED)
        monitor.rcvtimeo = 60_000
        socket.connect(params.endpoint)
        return socket, monitor

    def next_reply():
        while (reply := wire.unpack_reply(socket.recv_multipart())[1]).answer == "alive":
            pass
        return reply

    def wait(seconds, descriptor):
        select.select([descriptor], [], [], seconds)

    def answer_to(*parts):
        socket.send_multipart(parts)
        return next_reply().answer

    def frame(value):
        return [bytes_of(np.full(SPEC.shape, value, np.float32))]

    context = zmq.Context()
    with running("run", "graph.yaml", cwd=far) as server, closing(Connection(params, wait)) as peer:
        server.wait_for_event("running")
        try:
            refused = [
                call(context.socket(zmq.DEALER)),
                call(wire.curve_socket(context, zmq.DEALER, stranger, 9999), zmq.EVENT_HANDSHAKE_FAILED_AUTH),
            ]
            for socket, monitor in refused:
                assert recv_monitor_message(monitor) and not socket.poll(0)
                socket.close()
            socket, monitor = call(wire.curve_socket(context, zmq.DEALER, params, 9999))
            greeting = wire.pack(1, hello)
            assert answer_to(wire.pack(1, DATA)) == "greet"
            for parts in (
                [b""],
                [b"?" * 20],
                [greeting[:-1]],
                [greeting[:8] + b"[" * 9999],
                [greeting, b"more"],
            ):
                assert answer_to(*parts) == "refused"
            assert answer_to(greeting) == "describe"
            assert answer_to(greeting[:8] + b'{"verb": "describe", "size": 2000000000}') == "refused"
            socket.send(bytes(2 * wire.OFFER_FRAME_BYTES))
            assert recv_monitor_message(monitor)
        finally:
            context.destroy(linger=0)

        assert "versions" in peer.request(hello.model_copy(update={"version": 0})).reason
        assert "lacks the start" in peer.request(hello.model_copy(update={"delivered": 5})).reason
        assert peer.request(hello).answer == "describe"
        assert "malformed" in peer.request(wire.Describe(), [memoryview(b"hello")]).reason
        peer.request(hello)
        peer.request(wire.Describe(), offer)
        server.wait_for_event("stream changed")
        for change, payload, reason in [
            ({}, [], "are due"),
            ({}, [memoryview(bytes(SPEC.nbytes + 1))], "are due"),
            ({"part": 2}, frame(9), "part 3 of 2"),
        ]:
            wait_for(lambda: (reply := peer.request(hello)) and reply.answer == "done")
            assert reason in peer.request(DATA.model_copy(update=change), payload).reason
        peer.request(hello)
        peer.send(DATA, [])
        peer.send(DATA.model_copy(update={"sequence": 1}), frame(9))  # It must not overtake the refused one.
        assert peer.next_reply().answer == "refused"
        peer.request(hello)
        for part, value in ((0, 1), (0, 9), (1, 2)):  # One comes twice, as after a lost answer.
            assert peer.request(DATA.model_copy(update={"part": part}), frame(value)).answer == "done"
        assert server.snapshot()["nodes"]["source@jetson"]["figures"]["refused"] == 4
        assert peer.request(wire.End(how="whole", sequence=1)).answer == "done"
        peer.close()
        assert server.status() == 0
    assert [(x["part"], x["low"], x["high"]) for x in json_lines(far / "p")[:-2]] == [(0, 1, 1), (1, 2, 2)]


def test_a_sender_keeps_several_messages_in_flight_and_sends_them_again_if_they_are_put_off(folder):
    nodes = {
        "source": {"type": "probes:Counter", "count": 6, "skip": [2]},
        "probe": {"type": "probes:Probe", "input": "source", "path": "p"},
    }
    near, far = write_hosts(folder, nodes, ["source"], ["probe"])
    params = wire.LinkParams(**load_graph(far / "graph.yaml").nodes["source@jetson"].settings)

    def next_request(kind):
        while not isinstance((call := wait_for(listener.next_call)).request, kind):
            listener.reply(call, "done")
        return call

    with (
        closing(Listener(params, 4 * 256 * 256)) as listener,
        running("run", "graph.yaml", cwd=near) as jetson,
    ):
        for answer in ("later", "done"):
            calls = [next_request(wire.Data | wire.Skip) for _ in range(6)]  # None has been answered yet.
            assert [call.request.verb for call in calls] == ["data"] * 2 + ["skip"] + ["data"] * 3
            assert [np.frombuffer(x.payload, np.float32)[-1] for x in calls if x.payload] == [0, 1, 3, 4, 5]
            for call in calls if answer == "done" else calls[:1]:
                listener.reply(call, answer)
        listener.reply(next_request(wire.End), "done")
        assert jetson.status() == 0
