import json
import re
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcap.writer import Writer
from recorded import CAMERA, EPOCH, counts, measurement, pixels, record, recorder

from subframes import Camera, InputError, make_mask
from subframes.imaging.recordings.events import Event, pending_events
from subframes.imaging.recordings.raw import recording as recording_module
from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.index import describe_segment, segment_paths
from subframes.imaging.recordings.raw.recording import Recording, open_recording
from subframes.imaging.recordings.raw.segment_reader import Segment
from subframes.imaging.recordings.video.clip_reader import Clip, recent_clips

FORMAT_1 = Path(__file__).parent / "format-1"
OTHER = Camera(make_mask((4, 16, 20), seed=1), fps=10, black=5)


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    record(folder, [*range(15), Missing(15, 3, "capture"), *range(18, 30)], segment_length=1)
    record(folder, [measurement(n, start=5, colour="red") for n in range(5)], run="next")
    return folder


@pytest.mark.parametrize("most_counted", [0, 200])
def test_measurements_by_index_with_times_and_gaps(two_runs, monkeypatch, capfd, most_counted):
    monkeypatch.setattr(recording_module, "_MOST_SEGMENTS_COUNTED", most_counted)
    found = open_recording(str(two_runs))
    sequences = [*range(15), *range(18, 30), *range(5)]
    assert len(found) == 32 and found.sequences.tolist() == sequences
    assert np.array_equal(list(found), [pixels(n) for n in sequences])
    assert np.array_equal(found[-1], pixels(4)) and np.array_equal(found[14:16], [pixels(14), pixels(18)])
    assert found.times == pytest.approx([n / 10 + 5 * (i >= 27) for i, n in enumerate(sequences)])
    assert found.host_ns[1] == EPOCH * 10**9 + 10**8
    assert found.gaps == [(15, "run", 15, 3, "capture")]
    assert np.array_equal(found.camera.mask, CAMERA.mask) and found.camera.fps == 10
    assert np.array_equal(found[found.times > 5.25], found[[30, 31]]) and found[5:5].shape == (0, 16, 20)
    for bad in (32, [32], 0.5, "x"):
        with pytest.raises(InputError):
            found[bad]
    assert capfd.readouterr() == ("", "")


def test_the_stream_numbers_on_across_runs_and_keeps_notes(two_runs):
    items = list(open_recording(two_runs).read())
    assert [item.sequence for item in items] == [*range(15), *range(18, 35)]
    assert items[-1].notes == {"colour": "red", "cycle": 4, "recorded_as": ["next", 4]}


@given(st.integers(0, 60), st.integers(1, 30))
def test_any_range_in_seconds_or_by_date_holds_just_its_measurements(two_runs, start, length):
    times = np.rint(10 * open_recording(two_runs).times)
    expected = open_recording(two_runs).sequences[(start <= times) & (times < start + length)].tolist()
    seconds = start / 10, (start + length) / 10
    dates = [datetime.fromtimestamp(EPOCH + x).isoformat() for x in seconds]
    for first, last in (seconds, dates, (seconds[0], dates[1])):
        if expected:
            assert open_recording(two_runs, start=first, end=last).sequences.tolist() == expected
        else:
            with pytest.raises(InputError, match="no measurements in that time"):
                open_recording(two_runs, start=first, end=last)


@pytest.mark.parametrize(("before", "after"), [(100 - EPOCH, 0), (0, -3), (0, 86400)])
def test_seconds_do_not_follow_a_jump_of_the_clock(tmp_path, before, after):
    record(tmp_path, [measurement(n, clock=before if n < 23 else after) for n in range(60)], segment_length=1)
    assert open_recording(tmp_path, start=2, end=3.5).sequences.tolist() == list(range(20, 35))
    assert open_recording(tmp_path).times[-1] == pytest.approx(5.9)


@pytest.mark.parametrize(("first_clock", "pause"), [(-100, 99.1), (100 - EPOCH, 0.1), (100, 0.1)])
def test_across_a_reboot_only_a_credible_clock_counts(tmp_path, monkeypatch, first_clock, pause):
    record(tmp_path, [measurement(n, clock=first_clock) for n in range(10)])
    monkeypatch.setattr("subframes.imaging.recordings.folder.boot_id", lambda: "another")
    record(tmp_path, range(10), run="next")
    assert np.diff(open_recording(tmp_path).times)[9] == pytest.approx(pause)


def test_a_recording_of_a_file_is_timed_by_its_frame_rate(tmp_path):
    record(tmp_path, [measurement(n)._replace(monotonic_ns=n) for n in range(9)], about={"live": False})
    assert open_recording(tmp_path, start=0.5).sequences.tolist() == [5, 6, 7, 8]


def test_renamed_copied_and_stray_files_do_not_change_the_order(two_runs, tmp_path):
    folder = shutil.copytree(two_runs, tmp_path / "raw")
    paths = segment_paths(folder)
    paths[1].rename(folder / "the good one.mcap")
    paths[3].rename(folder / f"000000 {paths[3].name}")
    shutil.copy(paths[0], folder / "999999-20200101T000000Z.mcap")
    (folder / f"._{paths[0].name}").write_bytes(b"\0\5\x16\7")
    (folder / "notes.mcap").write_text("mine")
    assert np.array_equal(open_recording(folder).sequences, open_recording(two_runs).sequences)
    assert counts(folder) == (32, 3, 0)
    paths[2].unlink()
    assert open_recording(folder).sequences[-6:].tolist() == [19, 0, 1, 2, 3, 4]


def test_two_disks_that_each_count_from_one_merge_by_date(tmp_path):
    record(tmp_path / "a", range(20), segment_length=1, run="b")
    record(tmp_path / "b", [measurement(n, start=9) for n in range(15)], segment_length=1, run="a")
    for path in segment_paths(tmp_path / "b"):
        path.rename(tmp_path / "a" / f"b-{path.name}")
    assert open_recording(tmp_path / "a").sequences.tolist() == [*range(20), *range(15)]


def test_a_deleted_segment_is_a_gap_and_a_damaged_measurement_an_error(tmp_path, capfd):
    record(tmp_path, range(30), segment_length=1)
    first, middle, _ = segment_paths(tmp_path)
    middle.unlink()
    first.write_bytes(first.read_bytes().replace(pixels(3).tobytes(), pixels(99).tobytes()))
    found = open_recording(tmp_path)
    assert [gap[2:4] for gap in found.gaps] == [(3, 1), (10, 10)]
    with pytest.raises(InputError, match="measurement 3 of the recording is damaged"):
        found[3]
    assert len(list(found.read())) == 19 and len(found.damage) == 1 and capfd.readouterr() == ("", "")


def test_each_measurement_comes_with_the_camera_that_took_it(tmp_path):
    record(tmp_path, range(3))
    record(tmp_path, range(3, 6), camera=OTHER)
    found = open_recording(tmp_path)
    cameras = [item.camera for item in found.read()]
    assert [camera.black for camera in cameras] == [0, 0, 0, 5, 5, 5] and len(set(map(id, cameras))) == 2
    assert np.array_equal(found.camera_at(3).mask, OTHER.mask) and not found.gaps
    with pytest.raises(InputError, match="the camera changes here"):
        found.require_one_camera()
    open_recording(tmp_path, start=0.3).require_one_camera()
    Recording(tmp_path, camera={"mask": CAMERA.mask, "black": 1}).require_one_camera()
    record(tmp_path, range(6, 9), camera=Camera(make_mask((8, 16, 20)), fps=10))
    with pytest.raises(InputError, match="number of subframes changes here"):
        open_recording(tmp_path).read()


def test_all_of_a_camera_is_stored(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"flat": rng.uniform(0.9, 1.1, CAMERA.size), "bad_pixels": rng.random(CAMERA.size) < 0.02}
    camera = Camera(rng.random((8, 16, 20)), order="cycle", subframes=4, phase=1, **arrays)
    record(tmp_path, range(2), camera=camera)
    stored = open_recording(tmp_path).camera
    assert stored.settings == camera.settings
    assert all(np.array_equal(getattr(stored, x), getattr(camera, x)) for x in ("patterns", *arrays))


def test_a_recording_that_is_being_written_opens_as_it_stands(tmp_path):
    writing = recorder(tmp_path)
    assert all(writing.write(measurement(n)) for n in range(4))
    found = open_recording(tmp_path)
    assert len(found) == 4 and writing.write(measurement(4))
    writing.close()
    assert len(list(found.read())) == len(found.times) == 4 and np.array_equal(found[3], pixels(3))


def test_large_frames_are_timed_without_reading_their_pixels(tmp_path, monkeypatch):
    camera, data = Camera(make_mask((2, 256, 256)), fps=10), np.zeros((256, 256), np.uint16)
    record(tmp_path, [measurement(n)._replace(data=data) for n in range(3)], camera=camera)
    found = open_recording(tmp_path)
    monkeypatch.setattr(Segment, "entry", None)
    assert found.times == pytest.approx([0, 0.1, 0.2])


def hand_made(path, description, mask, messages, chunk_size=0):
    with path.open("wb") as file:
        (writer := Writer(file, chunk_size=chunk_size)).start()
        for name, data in (("description.json", description), ("mask.npz", mask)):
            if data is not None:
                text = data if isinstance(data, bytes) else json.dumps(data).encode()
                writer.add_attachment(0, 0, name, "", text)
        writer.register_channel("measurements", "subframes", 0)
        for time, message in enumerate(messages, 1):
            writer.add_message(1, time, message, time)
        writer.finish()


LABEL = {"sequence": 0, "host_ns": 1, "monotonic_ns": 1, "sensor_seconds": None, "notes": {}}
MESSAGE = json.dumps(LABEL).encode() + b"\n" + pixels(0).tobytes()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"description": None, "mask": None}, "not written by `record.raw`"),
        ({"description": b"not json"}, "description.json is not as"),
        ({"description": [1]}, "description.json is not as"),
        ({"keys": {"shape": [16, -1]}}, "description.json is not as"),
        ({"keys": {"dtype": "object"}}, "description.json is not as"),
        ({"keys": {"first": None}}, "description.json is not as"),
        ({"keys": {"format": "one"}}, "description.json is not as"),
        ({"keys": {"format": 99}}, "upgrade subframes"),
        ({"keys": {"camera": {"fps": 0}}}, "fps"),
        ({"keys": {"camera": {"lens": "zoom"}}}, "lens"),
        ({"keys": {"shape": [20, 16]}}, "transposed"),
        ({"mask": b"not an archive"}, "holds no array `mask`"),
        ({"messages": []}, "holds no measurements"),
        ({"messages": [MESSAGE[:-2]]}, "damaged, or was not written by"),
        ({"messages": [b"{}\n" + pixels(0).tobytes()]}, "damaged, or was not written by"),
        ({"messages": [MESSAGE] * 2, "chunk_size": 2**20}, "holds no measurements"),
    ],
)
def test_a_hand_made_file_gives_a_clear_error(two_runs, tmp_path, change, cause):
    with Segment(segment_paths(two_runs)[0]) as segment:
        parts = {"description": segment.description, "mask": segment.packed_arrays, "messages": [MESSAGE]}
    hand_made(tmp_path / "good.mcap", **parts)
    assert np.array_equal(open_recording(tmp_path / "good.mcap")[0], pixels(0))
    change = dict(change)
    parts["description"] |= change.pop("keys", {})
    hand_made(path := tmp_path / "bad.mcap", **parts | change)
    with pytest.raises(InputError, match=cause):
        found = open_recording(path)
        print(found.times, found.camera)


@given(st.integers(0, 6000), st.binary(min_size=1, max_size=12))
def test_no_damage_gives_any_other_error_than_ours(tmp_path_factory, two_runs, place, junk):
    content = bytearray(segment_paths(two_runs)[-1].read_bytes())
    content[place : place + len(junk)] = junk
    (path := tmp_path_factory.mktemp("junk") / "x.mcap").write_bytes(content)
    assert counts(path)[0] <= 5
    try:
        found = open_recording(path)
        assert len(found.times) <= 5 and not found.events
        assert all(np.array_equal(x.data, pixels(x.notes["recorded_as"][1])) for x in found.read())
    except InputError as error:
        assert "x.mcap" in str(error)


@pytest.mark.parametrize("bad", [{"start": "0001-01-01"}, {"end": -1}, {"start": "noon"}, {"event": "x"}])
def test_bad_arguments_are_input_errors(two_runs, bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        open_recording(two_runs, **bad)


def test_what_the_first_release_stored_opens_whole(tmp_path):
    raw = shutil.copytree(FORMAT_1 / "raw", tmp_path / "raw")
    assert describe_segment(segment_paths(raw)[0])["format"] == 1 and counts(raw) == (8, 0, 0)
    found = open_recording(raw)
    assert np.array_equal(found[:], np.arange(8)[:, None, None] * 10 + 100 + np.arange(256).reshape(16, 16))
    assert np.array_equal(found.camera.patterns, np.arange(1024).reshape(4, 16, 16) * 7 // 5 % 3 > 0)
    assert (found.camera.black, found.camera.order) == (3, "alternate")
    assert found.times == pytest.approx(np.arange(8) / 10, abs=0.05)
    (event,) = found.events
    assert (event.seconds, event.cause, event.state) == (0.4, "manual", "pending")
    assert event.start.timestamp() == pytest.approx(found.host_ns[3] / 1e9, abs=1e-5)
    assert found.event(event).sequences.tolist() == [3, 4, 5, 6]
    assert pending_events(raw) == [Event(run=event.stored.run, first=3, end=7, cause="manual")]
    (listed,) = recent_clips(FORMAT_1 / "video")
    assert (listed["frames"], listed["seconds"]) == (24, pytest.approx(0.8))
    clip = Clip(FORMAT_1 / "video", listed["id"])
    assert clip.origin(8)["dropped_before"] == 2
    clip.close()
    record(raw, range(2), run="next", max_size="1kB")  # Numbers go on, and the old segments are its own.
    assert [path.name[:6] for path in segment_paths(raw)] == ["000004"]


def test_the_lines_in_the_manual_read_a_recording(two_runs, monkeypatch, tmp_path):
    page = (Path(__file__).parents[3] / "docs/formats.md").read_text()
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    assert len(code.strip().splitlines()) <= 10 and "subframes" not in code
    shutil.copytree(two_runs, tmp_path / "out/raw")
    monkeypatch.chdir(tmp_path)
    seen = []
    exec(code, scope := {"print": lambda *values: seen.append(values)})
    assert [values[0] for values in seen] == open_recording(two_runs).sequences.tolist()
    assert np.array_equal(scope["counts"], pixels(4)) and np.array_equal(scope["mask"], CAMERA.mask)
