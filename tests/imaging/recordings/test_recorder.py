import errno
import os
import shutil
import threading
from types import SimpleNamespace

import pytest
from helpers import raw_entries, wait_for
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader
from recorded import counts, measurement, numbers, pixels, record, recorder

from subframes.imaging.recordings.events import Event
from subframes.imaging.recordings.folder import RecordingFolder
from subframes.imaging.recordings.raw import recorder as recorder_module
from subframes.imaging.recordings.raw import syncer
from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.index import describe_segment, segment_paths
from subframes.imaging.recordings.raw.recording import Recording
from subframes.imaging.recordings.raw.segment_writer import SegmentWriter, recover_folder
from subframes.imaging.recordings.raw.verify import verify_recording


def recorded_numbers(path):
    items = list(Recording(path, is_quiet=True).read())
    assert all((item.data == pixels(item.notes["recorded_as"][1])).all() for item in items)
    return [item.notes["recorded_as"][1] for item in items]


def left_open(path):
    """Makes a closed segment what a killed recorder would have left."""
    content = path.read_bytes()
    path.unlink()
    opened = path.with_suffix(".open.mcap")
    opened.write_bytes(content[: content.rindex(b"\x0f\x04" + bytes(7))])
    return opened


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_the_library_reads_our_segments(tmp_path, compression):
    writing = recorder(tmp_path, compression=compression)
    (event := Event(run="run", first=1, end=3, cause="manual")).save(tmp_path)
    assert all(writing.write(measurement(n)) for n in (0, 1, 4))
    writing.close()
    with segment_paths(tmp_path)[0].open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert [x.name for x in reader.iter_attachments()] == ["description.json", "mask.npz"]
        assert [(x.name, list(x.metadata)) for x in reader.iter_metadata()] == [("events", [event.id])]
        messages = [(channel.topic, x) for _, channel, x in reader.iter_messages(log_time_order=False)]
    expected = [("measurements", 0), ("measurements", 1), ("gaps", 2), ("measurements", 4)]
    assert [(topic, x.sequence) for topic, x in messages] == expected
    assert messages[3][1].data.partition(b"\n")[2] == pixels(4).tobytes()
    assert counts(tmp_path) == (3, 2, 0)


@pytest.fixture(scope="module")
def two_segments(tmp_path_factory):
    record(folder := tmp_path_factory.mktemp("whole"), range(20), segment_length=1)
    return folder


@given(st.floats(0, 0.999), st.booleans())
def test_a_cut_segment_reads_up_to_the_cut(tmp_path_factory, two_segments, share, was_open):
    folder = shutil.copytree(two_segments, tmp_path_factory.mktemp("cut") / "raw")
    path = segment_paths(folder)[1]
    whole = path.read_bytes()
    os.truncate(path, length := int(share * len(whole)))
    if was_open:
        path.rename(path.with_suffix(".open.mcap"))
    survivors = 10 + sum(pixels(n).tobytes() in whole[:length] for n in range(10, 20))
    assert counts(folder) == (survivors, 0, not was_open)
    assert recorded_numbers(folder) == list(range(survivors))
    if was_open:  # The same run goes on, and is handed some again.
        record(folder, range(8, 25))
        assert counts(folder) == (25, 0, 0) and not [*folder.glob("*.open.*"), *folder.glob("*.damaged*")]
        for path in segment_paths(folder):
            with path.open("rb") as file:
                assert list(make_reader(file, validate_crcs=True).iter_messages(log_time_order=False))


@given(st.floats(0, 1), st.sampled_from([1, 64, 1000]), st.sampled_from(["none", "zstd"]))
def test_damage_costs_only_what_it_touches_and_never_gives_wrong_data(
    tmp_path_factory, place, length, compression
):
    record(folder := tmp_path_factory.mktemp("damaged"), range(20), compression=compression)
    content = bytearray((path := segment_paths(folder)[0]).read_bytes())
    start = 3000 + int(place * 8000)
    content[start : start + length] = bytes(value ^ 0x55 for value in content[start : start + length])
    path.write_bytes(content)
    assert len(found := recorded_numbers(folder)) >= 17
    good, missing, damaged = counts(folder)
    assert (good, missing) == (len(found), 20 - len(found)) and (damaged or not missing)


def test_recovery_loses_no_measurement_over_any_one_bad_bit(tmp_path):
    record(tmp_path, range(3))
    whole = (path := left_open(segment_paths(tmp_path)[0])).read_bytes()
    frames = [pixels(n).tobytes() for n in range(3)]
    # These are the records' own headers, whose damage can hide all that follows them.
    places = [*range(70), *(n for x in frames for n in range(whole.index(x) - 240, whole.index(x) - 120, 2))]
    places += range(whole.index(b"mask.npz") - 30, whole.index(b"mask.npz") + 40)
    for place in places:
        damaged = bytearray(whole)
        damaged[place] ^= 0x40
        path.write_bytes(damaged)
        recover_folder(tmp_path, ())
        left = list(tmp_path.glob("0*"))
        assert all(any(frame in x.read_bytes() for x in left) for frame in frames if frame in damaged), place
        assert not path.exists()
        for file in left:
            file.unlink()


def test_recovery_leaves_alone_what_is_not_its_own(tmp_path):
    record(tmp_path, range(3))
    copy = left_open(segment_paths(tmp_path)[0]).rename(tmp_path / "000007-20200101T000000Z.open.mcap")
    strays = [tmp_path / "notes.open.mcap", tmp_path / "000008-20200101T000000Z.open.mcap"]
    for stray in strays:
        stray.write_text("mine")
    before = {path: path.read_bytes() for path in (copy, *strays)}
    record(tmp_path, range(2), run="next")
    assert {path: path.read_bytes() for path in before} == before


def test_a_second_recorder_is_refused(tmp_path):
    first, second = recorder(tmp_path), recorder(tmp_path)
    assert "another recorder" in str(second.error) and not second.write(measurement(0))
    second.close()
    first.close()


@pytest.mark.parametrize("what", ["folder", "segments", "open segment"])
def test_moving_things_away_while_it_records_loses_nothing(tmp_path, what):
    raw, archive = tmp_path / "raw", tmp_path / "archive"
    writing = recorder(raw, segment_length=1)
    assert all(writing.write(measurement(n)) for n in range(25))
    wait_for(lambda: numbers(raw) == [1, 2])
    if what == "folder":
        raw.rename(archive)
    else:
        archive.mkdir()
        for path in raw.glob("*.mcap" if what == "segments" else "*.open.mcap"):
            path.rename(archive / path.name)
    assert all(writing.write(measurement(n)) for n in range(25, 30))
    writing.close()
    assert numbers(raw)[-1] == 4 and not any(writing.problems().values())
    for path in raw.glob("*.mcap"):
        path.rename(archive / path.name)
    assert recorded_numbers(archive) == list(range(30)) and counts(archive) == (30, 0, 0)


def test_no_number_is_used_twice_or_taken_from_a_stray_file(tmp_path):
    record(tmp_path, range(30), segment_length=1)
    for path in segment_paths(tmp_path):
        path.unlink()
    (tmp_path / "20270102 notes.mcap").write_text("mine")
    (tmp_path / "999999-20200101T000000Z.mcap").mkdir()
    record(tmp_path, range(5), run="next")
    (kept,) = segment_paths(tmp_path)
    assert kept.name.startswith("000004-")
    (tmp_path / ".subframes-number").unlink()  # The first release had no counter.
    kept.rename(tmp_path / f"keep {kept.name}")
    record(tmp_path, range(5), run="third")
    assert segment_paths(tmp_path)[1].name.startswith("000005-")
    found = verify_recording(tmp_path)
    assert (found.measurements, found.damaged, found.other_files) == (10, 0, ["20270102 notes.mcap"])


def test_numbers_go_on_when_a_removable_disk_is_swapped_between_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path / "state"))
    for expected in (1, 2):
        folder = RecordingFolder(tmp_path / "raw", describe_segment, is_removable=True)
        folder.lock()
        assert folder.next_number == expected
        folder.use_number()
        folder.release()
        shutil.rmtree(folder.path)


def test_nothing_is_written_to_the_disk_under_a_mount_point(tmp_path):
    writing = recorder(tmp_path / "raw", mount=tmp_path)
    assert not writing.write(measurement(0)) and "nothing is mounted" in writing.problems()["write"]
    writing.close()
    with pytest.raises(OSError, match="not there"):
        Event(run="run", first=0, end=1, cause="manual").save(tmp_path / "raw")
    assert not list(tmp_path.iterdir())


def test_what_a_failing_disk_drops_becomes_a_gap(tmp_path, monkeypatch):
    def fail(self, entry):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(recorder_module, "_RETRY_SECONDS", 0)
    writing = recorder(tmp_path)
    writing.write(measurement(0))
    with monkeypatch.context() as patch:
        patch.setattr(SegmentWriter, "write", fail)
        assert not any(writing.write(measurement(n)) for n in (1, 2))
        assert "No space left" in writing.problems()["write"]
    assert writing.write(measurement(3)) and not any(writing.problems().values())
    writing.close()
    assert raw_entries(tmp_path)[1] == Missing(1, 2, "raw") and counts(tmp_path) == (2, 2, 0)


def test_a_stalled_or_failed_sync_shows_and_does_not_hold_up_writing(tmp_path, monkeypatch):
    thaw = threading.Event()

    def stall_then_fail(self):
        if not thaw.is_set():
            thaw.wait()
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(syncer, "STALL_SECONDS", 0.01)
    monkeypatch.setattr(SegmentWriter, "sync", stall_then_fail)
    writing = recorder(tmp_path, sync_seconds=0.01)
    writing.write(measurement(0))
    wait_for(lambda: writing.problems()["stall"])
    assert writing.write(measurement(1))
    thaw.set()
    assert "Input/output error" in wait_for(lambda: writing.problems()["write"])
    assert writing.write(measurement(2))
    writing.close()
    assert counts(tmp_path) == (3, 0, 0) and numbers(tmp_path) == [1, 2]


def test_housekeeping_that_fails_shows_and_is_tried_again(tmp_path):
    writing = recorder(tmp_path, max_size="1GB")
    working = writing.retention
    writing.retention = SimpleNamespace(events_given_up=0, problem=None, enforce=lambda: 1 / 0)
    assert "ZeroDivisionError" in wait_for(lambda: writing.problems()["housekeeping"])
    writing.retention = working
    writing.close()
    assert not writing.problems()["housekeeping"]
