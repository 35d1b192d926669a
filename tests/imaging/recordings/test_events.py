import json
import shutil

import numpy as np
import pytest
from helpers import raw_entries, scene_frames
from hypothesis import given
from hypothesis import strategies as st
from recorded import CAMERA, EPOCH, counts, measurement, numbers, pixels, record, recorder
from typer.testing import CliRunner

from subframes import Camera, InputError, make_mask, reconstruct, simulate
from subframes.cli.main import app
from subframes.imaging.recordings.events import Event, event_path, finish_event
from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.index import Catalog, Cursor, segment_paths
from subframes.imaging.recordings.raw.recording import open_recording

MOTION = Event(run="run", first=8, end=13, cause="motion", fps=10, host_ns=measurement(8).host_ns)
MANUAL = Event(run="run", first=22, end=27, cause="manual", causes=["motion", "manual"], marks=[25], fps=10)


def with_events(raw, **settings):
    writing = recorder(raw, segment_length=1, **settings)
    MOTION.save(raw, "done")
    MANUAL.save(raw)
    for entry in [*map(measurement, range(26)), Missing(26, 3, "capture"), *map(measurement, range(29, 50))]:
        writing.write(entry)
    writing.close()
    return raw


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_events_are_listed_with_their_time_length_and_cause(tmp_path):
    first, second = json.loads(command("events", with_events(tmp_path), "--json"))
    assert [first[key] for key in ("id", "seconds", "cause", "state")] == [MOTION.id, 0.5, "motion", "done"]
    assert (second["cause"], second["marks"], second["state"]) == ("manual", [0.3], "pending")
    assert [event.start.timestamp() - EPOCH for event in open_recording(tmp_path).events] == pytest.approx(
        [0.8, 2.2]
    )
    # A listed start can be given back as a time.
    assert open_recording(tmp_path, start=second["start"]).sequences[0] == 22
    lines = command("events", tmp_path).splitlines()
    assert len(lines) == 3 and lines[2].startswith(MANUAL.id) and "marked at 0.30 s; pending" in lines[2]


def test_an_event_is_a_range_of_the_recording(tmp_path):
    found = open_recording(with_events(tmp_path))
    assert np.array_equal(found.event(MOTION.id)[:], [pixels(n) for n in range(8, 13)])
    assert open_recording(tmp_path, event="last").sequences.tolist() == [22, 23, 24, 25]
    assert open_recording(tmp_path, event=MOTION.id, start=0.1, end=0.3).sequences.tolist() == [9, 10]
    with pytest.raises(InputError, match=f"did you mean `{MOTION.id}`"):
        found.event("run-00000000008")
    for path in segment_paths(tmp_path)[:2]:
        path.unlink()
    assert [event.has_raw for event in open_recording(tmp_path).events] == [False, True]
    with pytest.raises(InputError, match="no longer holds"):
        found.event(MOTION.id)


@pytest.mark.parametrize("was_killed", [False, True])
def test_segments_take_their_events_along(tmp_path, was_killed):
    raw = with_events(tmp_path / "raw")
    if was_killed:
        content = (path := segment_paths(raw)[2]).read_bytes()
        path.with_suffix(".open.mcap").write_bytes(content[: content.index(pixels(25).tobytes())])
        path.unlink()
        recorder(raw).close()
    (tmp_path / "archive").mkdir()
    for number, path in enumerate(segment_paths(raw)):
        path.rename(tmp_path / f"archive/{9 - number}.mcap")
    assert [event.stored for event in open_recording(tmp_path / "archive").events] == [MOTION, MANUAL]
    assert open_recording(tmp_path / "archive", event=MOTION.id).sequences.tolist() == list(range(8, 13))


def test_stray_event_files_are_passed_over_but_a_newer_one_is_refused(tmp_path):
    with_events(tmp_path)
    (tmp_path / "events/notes.json").write_text('{"seen": "a bird"}')
    event_path(tmp_path, f"run-{1:012d}", "pending").write_text("")
    shutil.copy(
        event_path(tmp_path, MANUAL.id, "pending"), event_path(tmp_path, f"copy-{22:012d}", "pending")
    )
    assert len(open_recording(tmp_path).events) == 2
    event_path(tmp_path, f"run-{2:012d}", "pending").write_text('{"format": 99}')
    with pytest.raises(InputError, match="event format 99; upgrade"):
        command("events", tmp_path)


def test_an_exported_event_decodes_alone(tmp_path):
    command("events", with_events(tmp_path / "raw"), "--event", MANUAL.id, "-o", path := tmp_path / "x.mcap")
    shutil.rmtree(tmp_path / "raw")
    found = open_recording(path)
    assert np.array_equal(found[:], [pixels(n) for n in range(22, 26)]) and counts(path) == (4, 1, 0)
    assert [event.id for event in found.events] == [MANUAL.id]
    with pytest.raises(InputError, match="part of a recording"):
        command("events", path, "--event", "last", "-o", path, "--overwrite")


def test_kept_events_outlast_the_rest_and_have_limits_of_their_own(tmp_path):
    with_events(tmp_path, keep_events=True)
    finish_event(tmp_path, MANUAL.id)
    record(tmp_path, range(5), run="next", keep_events=True, max_size="1kB")
    assert numbers(tmp_path / "kept") == [1, 2] and len(numbers(tmp_path)) == 1
    shutil.rmtree(tmp_path / "events")
    found = open_recording(tmp_path)
    assert [(event.id, event.has_raw) for event in found.events] == [(MOTION.id, True), (MANUAL.id, True)]
    assert np.array_equal(found.event(MOTION.id)[:], [pixels(n) for n in range(8, 13)])
    recorder(tmp_path, keep_events={"max_size": "1kB"}).close()
    assert numbers(tmp_path / "kept") == [2]


def test_an_event_is_kept_only_once_it_is_over_and_recorded(tmp_path):
    for run, event, kept in (("run", MOTION.model_copy(update={"is_open": True}), []), ("run", MANUAL, [])):
        record(tmp_path, range(25))
        event.save(tmp_path)
        recorder(tmp_path, run=run, keep_events=True).close()
        assert numbers(tmp_path / "kept") == kept
    recorder(tmp_path, run="next", keep_events=True).close()
    assert counts(tmp_path / "kept")[0] == 5 + 3


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    return with_events(tmp_path_factory.mktemp("raw"))


@given(st.lists(st.tuples(st.integers(0, 55), st.integers(1, 8)), max_size=8), st.booleans())
def test_a_cursor_reads_any_ranges_in_any_order(long_run, ranges, is_sorted):
    cursor, entries = Cursor(Catalog(long_run)), [(x.sequence, x.end) for x in raw_entries(long_run)]
    for first, length in sorted(ranges) if is_sorted else ranges:
        found = [(entry.sequence, entry.end) for _, entry in cursor.read("run", first, first + length)]
        assert found == [x for x in entries if x[0] < first + length and x[1] > first]


def test_following_a_run_survives_rotation_renaming_and_a_new_folder(tmp_path):
    raw = tmp_path / "raw"
    record(raw, range(50), run="earlier", segment_length=1)
    writing, following = recorder(raw, segment_length=0.3), Catalog(raw, is_growing=True).follow("run", 1)
    seen = []
    for sequence in range(12):
        if sequence == 5:
            raw.rename(tmp_path / "archive")
        writing.write(measurement(sequence))
        if sequence == 9:
            (path := segment_paths(raw)[-1]).rename(raw / f"keep {path.name}")
        while len(seen) < sequence:
            seen += [found[1].sequence] if (found := next(following)) else []
    following.close()
    writing.close()
    assert seen == list(range(1, 12))


def test_an_event_decodes_as_its_measurements_would_even_across_a_change_of_camera(tmp_path):
    """It starts in the middle of the mask's cycle."""
    scene, solver = scene_frames(16, CAMERA.size, colour=True, per_exposure=4), {"steps": 3, "track": False}
    expected = []
    for seed in (0, 1):
        mask = 200 * (0.1 + make_mask((4, *CAMERA.size), seed=seed))
        camera = Camera(mask, bayer="GBRG", fps=10, black=20 + seed, order="alternate", phase=1)
        taken = simulate(scene, camera, bits=12)
        record(
            tmp_path, [measurement(4 * seed + n)._replace(data=y) for n, y in enumerate(taken)], camera=camera
        )
        expected.append(reconstruct(taken, camera, method="gap-tv", **solver))
    (event := Event(run="run", first=1, end=7, cause="manual")).save(tmp_path)
    options = "--method", "gap-tv", "--steps", 3, "--no-track"
    command("reconstruct", tmp_path, "--event", event.id, "-o", tmp_path / "event.npy", *options)
    assert np.allclose(np.load(tmp_path / "event.npy"), np.concatenate(expected)[4:28], atol=1e-2)
