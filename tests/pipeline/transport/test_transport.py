"""Shared records, the control channel, and sockets without a name."""

import os
import select
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from subframes.pipeline.routing.packets import decode_header, encode_header
from subframes.pipeline.streams import Header
from subframes.pipeline.transport.control import ControlChannel
from subframes.pipeline.transport.endpoint import Endpoint
from subframes.pipeline.transport.mailbox import Mailbox
from subframes.pipeline.transport.shared_memory import Descriptor, SharedState

WRITER = """
import itertools, sys
from subframes.pipeline.transport.shared_memory import Descriptor, SharedState
state = SharedState(Descriptor(int(sys.argv[1])), 1)
for n in itertools.cycle(range(1, 256)):
    state.save(bytes([n]) * 999 * n)
"""


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 40_000))))
def test_a_record_is_read_as_it_was_last_saved_by_anyone(saves):
    memory = Descriptor.of_memory("test")
    *writers, reader = (SharedState(memory, 3) for _ in range(3))
    for writer, size in saves:
        writers[writer].save(record := os.urandom(size))
        assert reader.load() == record and list(reader.words) == [0, 0, 0]
    assert os.fstat(memory.number).st_size < 8 * 40_000


def test_a_record_is_whole_wherever_its_writer_is_stopped():
    reader = SharedState(memory := Descriptor.of_memory("test"), 1)
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, str(memory.number)], pass_fds=[memory.number]
    ) as writer:
        try:
            for _ in range(40):
                version = reader.version
                while reader.version == version:
                    assert writer.poll() is None
                    os.sched_yield()
                writer.send_signal(signal.SIGSTOP)
                record = reader.load()
                assert record == record[:1] * 999 * record[0]
                writer.send_signal(signal.SIGCONT)
        finally:
            writer.kill()


@given(st.dictionaries(st.text(), st.floats(allow_nan=False) | st.integers() | st.text(st.characters())))
def test_a_header_arrives_as_it_left(notes):
    header = Header(1, 2, 2**62, 4, None, notes | {"name": "caf\udce9"})
    assert decode_header(encode_header(header)) == header


def test_the_control_channel_passes_any_number_of_descriptors_and_keeps_last_words():
    own, other_end = ControlChannel.create()
    with closing(own), closing(other := ControlChannel(other_end)):
        files = [Descriptor.of_memory("test", b"%d" % n) for n in range(260)]
        assert own.send("verb", 1, descriptors=files) and own.send("never read")
        verb, arguments, received = other.receive()
        assert (verb, arguments, [int(x.read()) for x in received]) == ("verb", [1], list(range(260)))
        other.send("last words")
        other.close()
        assert own.receive()[0] == "last words"
        with pytest.raises(EOFError):
            own.receive()


def test_an_inbox_has_no_name_and_keeps_what_came_before_its_worker():
    inbox, other = Endpoint.create(), Endpoint.create()
    inode = str(os.fstat(inbox.listener.number).st_ino)
    (name,) = (x[7] for x in map(str.split, Path("/proc/net/unix").read_text().splitlines()) if x[6] == inode)
    assert name.startswith("/") and not Path(name).parent.exists()
    with closing(Mailbox(other.listener)) as sender:
        sender.connect({0: inbox.address})[0].send(b"header")
        with closing(Mailbox(inbox.listener)) as receiver:
            while (packet := receiver.receive()) is None:
                assert select.select([receiver], [], [], 60)[0]
    assert packet == b"header"
