import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recorded import EPOCH, measurement, numbers, record, recorder

from subframes.imaging.files.sidecar import Sidecar, sidecar_path
from subframes.imaging.recordings import events
from subframes.imaging.recordings.events import Event, event_ids, finish_event
from subframes.imaging.recordings.raw.index import RAW_SEGMENTS, segment_paths
from subframes.imaging.recordings.raw.recorder import RawSettings
from subframes.imaging.recordings.retention import RetentionSettings, ages, policy
from subframes.imaging.recordings.retention.ages import Clock, Now, ages_of
from subframes.imaging.recordings.retention.inventory import ClosedSegment, Inventory
from subframes.imaging.recordings.retention.policy import Retention
from subframes.imaging.recordings.video.segments import VIDEO_SEGMENTS

DAY = 86400


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Twenty segments of ten measurements, all of much the same size."""
    record(folder := tmp_path_factory.mktemp("raw"), range(100, 300), segment_length=1)
    return folder


@pytest.fixture
def raw(template, tmp_path):
    return shutil.copytree(template, tmp_path / "raw")


@pytest.fixture
def unit(template):
    return segment_paths(template)[5].stat().st_size


@pytest.fixture
def disk(tmp_path, monkeypatch, unit):
    """A disk of 100 segments' size, which holds all that is in `tmp_path`."""

    def usage(path):
        return SimpleNamespace(
            total=100 * unit, free=100 * unit - sum(x.stat().st_size for x in tmp_path.rglob("*.m*"))
        )

    monkeypatch.setattr(policy.shutil, "disk_usage", usage)


def retention(raw, derived=(), **limits):
    limits = {key: value if isinstance(value, str) else f"{value}B" for key, value in limits.items()}
    return Retention(RetentionSettings(**limits), Inventory(raw, RAW_SEGMENTS), derived)


def pending(raw, segment, cause="motion", length=2, seconds_ago=60):
    event = Event(run="run", first=92 + 10 * segment, end=92 + 10 * segment + length, cause=cause)
    os.utime(event.save(raw), (time.time() - seconds_ago,) * 2)
    return event


def test_it_takes_only_its_own_closed_segments_under_their_own_names(raw, tmp_path, unit):
    record(tmp_path / "other", range(50), segment_length=1)
    paths = segment_paths(raw)
    keep = [
        shutil.copy(x, raw / x.name.replace("0000", "0009", 1)) for x in segment_paths(tmp_path / "other")
    ]
    keep += [shutil.copy(paths[1], raw / "000001-20200101T000000Z.mcap"), paths[0].rename(raw / "keep.mcap")]
    (raw / "events").mkdir()
    for name, text in {
        "notes.txt": "mine",
        "events/notes.json": "{}",
        f"events/run-{0:012d}.json": "[",
    }.items():
        (path := raw / name).write_text(text)
        keep.append(path)
    retention(raw, max_size=3.5 * unit).enforce()
    assert all(path.exists() for path in keep) and [x for x in paths if x.exists()] == paths[-3:]


def test_files_that_were_moved_away_no_longer_count(raw, unit):
    (keeping := retention(raw, max_size=20.5 * unit)).enforce()
    for path in segment_paths(raw)[10:]:
        path.unlink()
    record(raw, range(300, 400), segment_length=1, run="new")
    keeping.enforce()
    assert numbers(raw) == [*range(1, 11), *range(21, 31)]


def test_a_recording_stays_near_a_max_size_that_is_below_one_segment(tmp_path):
    record(tmp_path, range(200), max_size="40kB")
    assert 30_000 < sum(path.stat().st_size for path in segment_paths(tmp_path)) <= 40_000


def test_age_is_judged_by_the_clock_that_cannot_jump(raw):
    for path in segment_paths(raw):
        os.utime(path, (0, 0))
    retention(raw, max_age="1h").enforce()
    assert len(numbers(raw)) == 20
    time.sleep(0.02)
    retention(raw, max_age="10ms").enforce()
    assert not numbers(raw)


def closed(boot, boot_seconds, modified):
    return ClosedSegment(0, "", 0, modified, boot, boot_seconds, "", 0, False)


@pytest.mark.parametrize(
    ("segments", "wall", "expected"),
    [
        # The clock is right throughout.
        (
            [("a", 0, EPOCH - 9 * DAY), ("a", 60, EPOCH - 9 * DAY + 60), ("now", 40, EPOCH - 5)],
            EPOCH,
            [9 * DAY, 9 * DAY - 60, 5],
        ),
        # An earlier boot never learnt the date, so only the time for which the machine ran counts.
        ([("a", 0, 60), ("a", DAY, DAY + 60), ("now", 40, EPOCH - 5)], EPOCH, [DAY + 60, 60, 5]),
        # It learnt the date after its first segment.
        ([("a", 0, 60), ("a", 60, EPOCH - 2 * DAY)], EPOCH, [2 * DAY + 60, 2 * DAY]),
        # It started with a date that lies before segments which it follows.
        ([("a", 0, EPOCH - DAY), ("b", 0, EPOCH - 300 * DAY)], EPOCH, [DAY, 0]),
        # This boot does not know the date.
        ([("a", 0, EPOCH), ("now", 10, 70), ("now", 70, 95)], 100, [90, 30, 5]),
    ],
)
def test_ages_across_boots_and_wrong_clocks(segments, wall, expected):
    assert ages_of([closed(*x) for x in segments], Now(wall, "now", 100)) == expected


@given(st.lists(st.tuples(st.booleans(), st.integers(0, DAY), st.booleans()), min_size=1, max_size=12))
def test_no_clock_that_starts_in_1970_makes_a_segment_older_than_it_is(history):
    true, boot, booted, segments, true_ends = EPOCH, 0, EPOCH, [], []
    for reboots, pause, knows_date in history:
        true += pause
        boot, booted = (boot + 1, true) if reboots else (boot, booted)
        segments.append(closed(str(boot), true - booted, true + 60 - (0 if knows_date else booted)))
        true_ends.append(true := true + 60)
    found = ages_of(segments, Now(true, str(boot), true - booted))
    assert all(age <= true - end + 60 for age, end in zip(found, true_ends, strict=True))


def test_a_jump_into_the_future_ages_nothing_once_the_clock_has_been_set(monkeypatch):
    clock, walls = Clock(), iter([100, EPOCH, EPOCH + 900 * DAY])
    monkeypatch.setattr(
        ages, "time", SimpleNamespace(time=walls.__next__, clock_gettime=float, CLOCK_BOOTTIME=7)
    )
    assert [clock.now().wall for _ in range(3)] == [100, EPOCH, EPOCH]


@pytest.mark.parametrize("bad", [{"max_size": 500}, {"max_age": 7}, {"max_age": "6m"}, {"keep_events": "7d"}])
def test_a_limit_needs_a_clear_unit(bad):
    good = RawSettings(max_size="1.5 GiB", max_age="2 days")
    assert (good.max_size, good.max_age) == (1.5 * 2**30, 2 * DAY)
    with pytest.raises(ValueError, match="such as"):
        RawSettings(**bad)


def test_min_free_deletes_just_enough(raw, disk, unit):
    (keeping := retention(raw, min_free=94.5 * unit)).enforce()
    assert numbers(raw) == list(range(16, 21)) and not keeping.problem


def test_a_min_free_out_of_reach_deletes_nothing_and_says_so(raw, tmp_path, disk, unit):
    video = videos(tmp_path / "video", unit, 5)
    keeping = retention(raw, [video], min_free=200 * unit)
    for _ in range(2):
        keeping.enforce()
    assert len(numbers(raw)) == 20 and len(video.segments) == 5 and "cannot be met" in keeping.problem


def test_another_program_that_fills_the_disk_takes_at_most_half_of_the_recording(raw, tmp_path, disk, unit):
    keeping, problems = retention(raw, min_free=30 * unit), []
    for size in range(45, 95):
        (tmp_path / "other.mov").write_bytes(bytes(size * unit))
        keeping.enforce()
        problems.append(bool(keeping.problem))
    assert len(numbers(raw)) in (9, 10) and not any(problems[:14]) and all(problems[17:])
    record(raw, range(300, 330), segment_length=1)  # At that size it goes on as a ring.
    keeping.enforce()
    assert len(numbers(raw)) in (9, 10) and numbers(raw)[-1] == 23


def videos(folder, size, count, clips=()):
    folder.mkdir()
    (folder / ".subframes-recorder").write_text("own")
    for number in range(1, count + 1):
        (path := folder / f"{number:06d}.mp4").write_bytes(bytes(size))
        sidecar = Sidecar(sidecar_path(path), recorder="own", name=path.name)
        sidecar.measurement(0, 0, {"event": "x"} if number in clips else {})
        sidecar.close()
    return Inventory(folder, VIDEO_SEGMENTS)


@pytest.mark.parametrize(("min_free", "videos_left", "raw_left"), [(76.5, [2, 4, 5], 20), (81.5, [2], 17)])
def test_derived_video_goes_before_raw_but_clips_stay(
    raw, tmp_path, disk, unit, min_free, videos_left, raw_left
):
    video = videos(tmp_path / "video", unit, 5, clips=[2])
    retention(raw, [video], min_free=min_free * unit).enforce()
    assert sorted(int(path.stem) for path in video.folder.glob("*.mp4")) == videos_left
    assert len(numbers(raw)) == raw_left and len(list(video.folder.glob("*.jsonl"))) == len(videos_left)


@pytest.mark.parametrize(("min_free", "left"), [(90, 1), (200, 5)])
def test_video_that_gives_way_to_raw_does_so_without_complaint(raw, tmp_path, disk, unit, min_free, left):
    video = videos(tmp_path / "video", unit, 5)
    (keeping := Retention(RetentionSettings(min_free=f"{min_free * unit}B"), video, gives_way=True)).enforce()
    assert len(video.segments) == left and bool(keeping.problem) == (left == 5)


def test_a_segment_that_is_protected_from_deletion_does_not_end_retention(raw, unit, monkeypatch):
    protected, unlink = segment_paths(raw)[0], Path.unlink

    def refuse(path, missing_ok=False):
        if path == protected:
            raise PermissionError(1, "Operation not permitted")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", refuse)
    keeping = retention(raw, max_size=3.5 * unit)
    for _ in range(2):
        keeping.enforce()
    assert numbers(raw) == [1, 19, 20]


def test_a_pending_event_is_spared_until_it_is_done(raw, unit):
    event = pending(raw, 2, length=12)
    (keeping := retention(raw, max_size=6.5 * unit)).enforce()
    assert numbers(raw) == [2, 3, 17, 18, 19, 20]
    finish_event(raw, event.id)
    record(raw, range(300, 310))
    keeping.enforce()
    assert numbers(raw) == [3, 17, 18, 19, 20, 21] and not keeping.events_given_up


def test_pending_events_get_half_and_the_rest_are_given_up_and_counted(raw, unit):
    made = [pending(raw, n, "manual" if n == 4 else "motion") for n in range(1, 11)]
    (keeping := retention(raw, max_size=8.5 * unit)).enforce()
    assert numbers(raw) == [1, 4, 9, 10, 17, 18, 19, 20] and keeping.events_given_up == 6
    assert event_ids(raw, "given up") == [made[n - 1].id for n in (2, 3, 5, 6, 7, 8)]


def test_fresh_events_may_overrun_a_small_max_size_but_only_so_far(raw, unit):
    for number in range(1, 11):
        pending(raw, number, seconds_ago=0)
    retention(raw, max_size=2.2 * unit).enforce()
    assert numbers(raw) == [1, 8, 9, 10, 20]


def test_an_event_whose_data_has_gone_holds_no_other_segment(raw, unit):
    for path in segment_paths(raw)[2:5]:
        path.unlink()
    pending(raw, 4)
    retention(raw, max_size=3.5 * unit).enforce()
    assert numbers(raw) == [18, 19, 20]


def test_a_pending_event_outlasts_max_age_but_not_for_ever(raw, monkeypatch):
    pending(raw, 2)
    now = Clock().now()
    for hours, left in ((1.5, [2]), (2.5, [])):
        later = Now(now.wall + 3600 * hours, now.boot, now.boot_seconds + 3600 * hours)
        monkeypatch.setattr(Clock, "now", lambda self, later=later: later)
        retention(raw, max_age="1h").enforce()
        assert numbers(raw) == left
    assert len(event_ids(raw, "given up")) == 1


def test_the_recorder_reports_events_that_it_gave_up(raw, unit):
    for number in range(1, 11):
        pending(raw, number)
    (writing := recorder(raw, max_size=f"{4 * unit}B")).write(measurement(300))
    writing.close()
    assert "given up" in writing.problems()["events"]


def test_the_files_of_finished_events_do_not_pile_up(raw, monkeypatch):
    monkeypatch.setattr(events, "MOST_FINISHED", 2)
    made = [pending(raw, number) for number in range(1, 5)]
    assert all(finish_event(raw, event.id) for event in made)
    recorder(raw, max_size="1GB").close()
    assert event_ids(raw, "done") == [event.id for event in made[2:]]
