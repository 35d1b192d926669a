import os
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import raw_entries, run_nodes, running, write_config
from hypothesis import given
from hypothesis import strategies as st

from subframes import RunError
from subframes.imaging.camera.pixel_formats import PixelFormat
from subframes.imaging.devices import pipe

RAW = {"raw": {"type": "record.raw", "input": "capture", "directory": "raw"}}


@pytest.mark.parametrize(
    ("name", "data", "pixels"),
    [
        ("mipi12", "AB 12 3C", [0xABC, 0x123]),
        ("12p", "BC 3A 12", [0xABC, 0x123]),
        ("12packed", "AB 3C 12", [0xABC, 0x123]),
        ("mipi10", "FF 00 55 AA 93", [0x3FF, 0, 0x155, 0x2AA]),
        ("10p", "FF 03 50 95 AA", [0x3FF, 0, 0x155, 0x2AA]),
        ("uint16be", "0A BC", [0xABC]),
    ],
)
def test_published_bytes(name, data, pixels):
    assert PixelFormat(name).unpack(bytes.fromhex(data), (1, len(pixels))).tolist() == [pixels]


@given(st.sampled_from(["10p", "12p", "mipi10", "mipi12", "mipi14"]), st.integers(1, 13), st.integers(0, 5))
def test_any_width_and_padding(name, width, padding):
    pixels = PixelFormat(name)
    values = np.random.default_rng(width).integers(0, 2**pixels.bits, (3, width))

    def bit_stream(numbers, bits):
        return sum(int(x) << bits * n for n, x in enumerate(numbers)).to_bytes(
            -(-len(numbers) * bits // 8), "little"
        )

    def packed(row):
        if name.endswith("p"):
            return bit_stream(row, pixels.bits)
        low, size = pixels.bits - 8, 2 if pixels.bits == 12 else 4
        groups = np.pad(row, (0, -width % size)).reshape(-1, size)
        return b"".join(bit_stream(x >> low, 8) + bit_stream(x % 2**low, low) for x in groups)

    rows = [packed(row) + b"\xff" * padding for row in values]
    assert np.array_equal(pixels.unpack(b"".join(rows), (3, width), len(rows[0])), values)


def test_a_fifo_of_two_buckets_side_by_side_written_in_pieces(folder):
    os.mkfifo(folder / "fifo")
    frames = np.random.default_rng(0).integers(0, 4096, (5, 2, 32, 48), np.uint16)
    nodes = {"capture": {"type": "capture.pipe", "path": "fifo", "format": "uint12"}} | RAW
    with running(
        "run", write_config(folder, nodes, buckets=2, bucket_layout="side-by-side"), cwd=folder
    ) as run:
        with (folder / "fifo").open("wb", buffering=0) as fifo:
            for piece in np.array_split(
                np.concatenate([frames[:, 0], frames[:, 1]], axis=2).ravel().view("u1"), 17
            ):
                fifo.write(piece)
        assert run.status() == 0
    entries = raw_entries(folder / "raw")
    assert np.array_equal([entry.data for entry in entries], frames)
    assert np.all(np.diff([entry.sensor_seconds for entry in entries]) > 0)


@pytest.mark.parametrize(
    ("pace", "numbers"), [("steady", [*range(20), *range(21, 40)]), ("triggered", range(39))]
)
def test_a_doubled_interval_is_a_drop_unless_frames_are_triggered(tmp_path, monkeypatch, pace, numbers):
    written = np.delete(np.arange(40, dtype=np.uint8), 20)
    written.tofile(path := tmp_path / "frames")
    device = pipe.PipeDevice(path, tmp_path, (1, 1), PixelFormat("uint8"), None, 30, pace)
    device.start()

    def writers_clock():
        return 100 + int(written[max(0, os.lseek(device._descriptor, 0, os.SEEK_CUR) - 1)]) / 25

    monkeypatch.setattr(pipe, "time", SimpleNamespace(monotonic=writers_clock, time_ns=lambda: 0))
    frames = [device.next_frame(1) for _ in written]
    with pytest.raises(EOFError), closing(device):
        device.next_frame(1)
    assert [frame.number for frame in frames] == list(numbers)
    assert [frame.counts.item() for frame in frames] == written.tolist()
    assert np.allclose([frame.sensor_seconds for frame in frames], 100 + written / 25, rtol=0, atol=1e-6)


def test_stored_frames_get_their_times_from_fps(folder):
    (folder / "frames").write_bytes(bytes(3 * 32 * 48))
    run_nodes(
        folder, {"capture": {"type": "capture.pipe", "format": "uint8", "path": "frames"}} | RAW, fps=50
    )
    assert [entry.sensor_seconds for entry in raw_entries(folder / "raw")] == [0, 0.02, 0.04]


def test_a_command_gets_no_shell_and_its_failure_fails_the_run(folder):
    (folder / "a $(b); c.bin").write_bytes(bytes(32 * 48 + 5))
    capture = {"type": "capture.pipe", "format": "uint8", "realtime": False}
    with pytest.raises(RunError, match="ended 5 bytes into a frame"):
        run_nodes(folder, {"capture": capture | {"command": ["cat", "a $(b); c.bin"]}})
    with pytest.raises(RunError, match="exited with status 1"):
        run_nodes(folder, {"capture": capture | {"command": "false"}})
