import json
import os
import shutil
import time
from datetime import datetime

import numpy as np
import pytest
from helpers import json_lines, raw_entries, run_nodes, scene_frames, subframes, wait_for
from hypothesis import given
from hypothesis import strategies as st
from mcap.reader import make_reader

from subframes import Camera, InputError, make_mask, reconstruct, simulate
from subframes.imaging.camera.masks import mask_digest
from subframes.imaging.files.inputs import InputSettings, open_input
from subframes.imaging.recordings.events import Event, release_event
from subframes.imaging.recordings.folder import RecordingFolder, device_of
from subframes.imaging.recordings.raw.format import Measurement, Missing
from subframes.imaging.recordings.raw.index import segment_paths
from subframes.imaging.recordings.raw.recorder import RawRecorder, RawSettings
from subframes.imaging.recordings.raw.segment_writer import packed_mask
from subframes.imaging.recordings.raw.verify import verify

CAMERA = Camera(make_mask((4, 16, 20)), fps=10)
EPOCH = 1_800_000_000


def measurement(sequence):
    data = np.random.default_rng(sequence).integers(0, 4096, CAMERA.size, np.uint16)
    return Measurement(sequence, (10 * EPOCH + sequence) * 10**8, sequence, sequence / 10, {}, data)


def recorder(path, run="run", camera=CAMERA, mount=None, **settings):
    description = {"run": run, "node": "raw", "camera": camera.settings, "mask": mask_digest(camera.mask)}
    description |= {"shape": camera.size, "dtype": "uint16", "meta": {}}
    folder = RecordingFolder(path, device_of(path), mount)
    made = RawRecorder(folder, RawSettings(**settings), description, packed_mask(camera.mask), None)
    made.prepare()
    return made


def record(path, sequences, **settings):
    writing = recorder(path, **settings)
    assert all([writing.write(measurement(sequence)) for sequence in sequences])  # noqa: C419
    writing.close()


def read(path, **settings):
    return list(open_input(path, {}, InputSettings(**settings)).read())


def is_exact(item):
    return np.array_equal(item.data, measurement(item.notes["recorded_as"][1]).data)


def counts(path):
    found = verify(segment_paths(path))
    return found.measurements, found.missing, found.damaged


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_the_library_reads_our_segments(tmp_path, compression):
    record(tmp_path, [0, 1, 4], compression=compression)
    with segment_paths(tmp_path)[0].open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert [attachment.name for attachment in reader.iter_attachments()] == [
            "description.json",
            "mask.npz",
        ]
        messages = [(channel.topic, x) for _, channel, x in reader.iter_messages(log_time_order=False)]
    assert [(topic, x.sequence) for topic, x in messages][1:] == [
        ("measurements", 1),
        ("gaps", 2),
        ("measurements", 4),
    ]
    assert messages[3][1].data.partition(b"\n")[2] == measurement(4).data.tobytes()


def test_a_recording_decodes_alone_as_its_file_would(folder):
    camera = Camera(
        200 * (0.1 + np.load(folder / "mask.npy")), bayer="GBRG", black=20, order="alternate", phase=1
    )
    np.save(folder / "mask.npy", camera.mask)
    np.save(folder / "y.npy", measurements := simulate(scene_frames(40, colour=True), camera, bits=12))
    nodes = {"capture": {"type": "capture.file", "path": "y.npy"}}
    nodes["raw"] = {"type": "record.raw", "input": "capture", "directory": "raw", "segment_length": 0.1}
    run_nodes(folder, nodes, bayer="GBRG", black=20, order="alternate", phase=1)
    (folder / "mask.npy").unlink()
    found = json.loads(subframes("verify", "raw", "--json", cwd=folder).stdout)
    assert [found[key] for key in ("measurements", "missing", "damaged", "segments")] == [5, 0, 0, 2]

    # The second segment starts in the middle of the mask's cycle.
    expected = reconstruct(measurements, camera)
    subframes("reconstruct", segment_paths(folder / "raw")[1], "-o", "late.npy", cwd=folder)
    assert np.array_equal(np.load(folder / "late.npy"), expected[24:])
    (folder / "g.yaml").write_text(
        "nodes: {a: {type: capture.file, path: raw}, b: {type: record.array, input: a, path: b.npy}}"
    )
    subframes("run", "g.yaml", cwd=folder)
    assert np.array_equal(np.load(folder / "b.npy"), measurements)
    assert json_lines(folder / "b.npy.jsonl")[1]["host_ns"] == raw_entries(folder / "raw")[0].host_ns


def test_time_ranges_runs_and_gaps(tmp_path):
    record(tmp_path, [*range(15), *range(18, 30)], segment_length=1)
    record(tmp_path, range(5), run="next")
    assert counts(tmp_path) == (32, 3, 0)
    assert [item.sequence for item in read(tmp_path)] == [*range(15), *range(18, 35)]
    by_seconds, by_clock = (
        read(tmp_path, start=1.2, end=2),
        read(tmp_path, start=datetime.fromtimestamp(EPOCH + 2.8).isoformat()),
    )
    assert [item.notes["recorded_as"][1] for item in by_seconds + by_clock] == [12, 13, 14, 18, 19, 28, 29]
    with pytest.raises(InputError, match="no measurements in that time"):
        read(tmp_path, start=500)


def test_a_change_of_camera_is_not_decoded_with_the_first(tmp_path):
    record(tmp_path, range(3))
    record(tmp_path, range(5, 8), run="next", camera=Camera(make_mask((4, 16, 20), seed=1), fps=10))
    with pytest.raises(InputError, match="the camera changes here"):
        read(tmp_path)
    assert len(read(tmp_path, start=0.4)) == 3


@given(st.floats(0, 0.999), st.booleans())
def test_a_cut_segment_reads_up_to_the_cut(tmp_path_factory, share, was_open):
    record(folder := tmp_path_factory.mktemp("cut"), range(20), segment_length=1)
    path = segment_paths(folder)[1]
    whole = path.read_bytes()
    os.truncate(path, length := int(share * len(whole)))
    if was_open:
        path.rename(path.with_suffix(".open.mcap"))
    survivors = 10 + sum(measurement(n).data.tobytes() in whole[:length] for n in range(10, 20))
    assert counts(folder) == (survivors, 0, not was_open)
    assert len(items := read(folder)) == survivors and all(map(is_exact, items))
    if was_open:  # The same run goes on, and is handed some again.
        record(folder, range(8, 25))
        assert counts(folder) == (25, 0, 0) and not list(folder.glob("*.open.*"))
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
    assert len(items := read(folder)) >= 17 and all(map(is_exact, items))
    good, missing, damaged = counts(folder)
    assert (good, missing) == (len(items), 20 - len(items)) and (damaged or not missing)


def test_a_second_recorder_is_refused(tmp_path):
    first = recorder(tmp_path)
    with pytest.raises(InputError, match="another recorder"):
        recorder(tmp_path)
    first.close()


def test_a_deleted_folder_is_noticed_and_recording_resumes(tmp_path):
    writing, numbers = recorder(tmp_path / "raw"), iter(range(2, 10**6))
    writing.write(measurement(0))
    shutil.rmtree(tmp_path / "raw")
    assert not writing.write(measurement(1)) and "disappeared" in str(writing.error)
    wait_for(lambda: writing.write(measurement(next(numbers))))
    writing.close()
    gap, resumed = raw_entries(tmp_path / "raw")
    assert gap == Missing(1, resumed.sequence - 1, "raw") and not writing.error


def test_nothing_is_written_to_the_disk_under_a_mount_point(tmp_path):
    writing = recorder(tmp_path / "raw", mount=tmp_path)
    assert not writing.write(measurement(0)) and "nothing is mounted" in str(writing.error)
    writing.close()
    with pytest.raises(OSError, match="no longer mounted"):
        RecordingFolder(tmp_path / "raw", device_of(tmp_path) + 1, None).lock()
    assert not list(tmp_path.iterdir())


def test_retention_takes_only_its_own_closed_segments_and_spares_events(tmp_path):
    record(own := tmp_path / "own", range(50), segment_length=1)
    record(other := tmp_path / "other", range(5))
    keep = [shutil.copy(segment_paths(other)[0], own / "000000-20200101T000000Z.mcap"), own / "notes.txt"]
    keep += [shutil.copy(segment_paths(own)[1], own / "000001-my-copy.mcap")]
    keep[1].write_text("mine")
    (event := Event("run", 18, 22, "manual")).save(own)
    recorder(own).close()
    assert len(segment_paths(own)) == 7
    recorder(own, min_free="1000TB").close()
    assert all(path.exists() for path in keep)
    assert [path.name[:6] for path in segment_paths(own) if path not in keep] == ["000002", "000003"]
    release_event(own, event.name)
    recorder(own, max_size="1kB").close()
    assert set(segment_paths(own)) < set(keep)


def test_retention_by_size_and_by_age_whatever_the_clock_says(tmp_path):
    record(tmp_path, range(50), segment_length=1)
    for path in (paths := segment_paths(tmp_path)):
        os.utime(path, (0, 0))  # As if the clock had jumped from 1970.
    recorder(tmp_path, max_age="1h", max_size=f"{3.5 * paths[0].stat().st_size}B").close()
    assert segment_paths(tmp_path) == paths[2:]
    time.sleep(0.02)
    recorder(tmp_path, max_age="10ms").close()
    assert not segment_paths(tmp_path)


def test_a_size_needs_its_unit():
    assert RawSettings(max_size="1.5 GiB", max_age="2 days").model_dump(include={"max_size", "max_age"}) == {
        "max_size": 1.5 * 2**30,
        "max_age": 172800,
    }
    with pytest.raises(ValueError, match="such as 500MB"):
        RawSettings(max_size=500)
