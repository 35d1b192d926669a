import errno
import os
import shutil
from contextlib import closing

import numpy as np
import pytest
from helpers import accounted_for, json_lines, wait_for
from recorded import CAMERA, measurement, message_of, recorder, started

from subframes.imaging.files.sidecar import Sidecar, sidecar_path
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.recordings.events import Event, event_ids, take_requests
from subframes.imaging.recordings.video.clip_reader import Clip, clip_file, recent_clips
from subframes.nodes import specs
from subframes.nodes.record import video as video_module
from subframes.nodes.record.raw import RecordRaw
from subframes.nodes.record.video import RecordVideo
from subframes.pipeline.streams import Spec

SPEC = Spec(specs.SUBFRAMES, (4, 16, 20), "float32", rate=10, meta=specs.camera_meta(CAMERA))


def video_node(folder, spec=SPEC, **settings):
    return started(RecordVideo, spec, directory=folder, **{"segment_length": 1} | settings)


def play(node, sequences, **notes):
    for sequence in sequences:
        frames = np.random.default_rng(sequence).uniform(0, 200, SPEC.shape).astype(np.float32)
        node.process(message_of(measurement(sequence, **notes), frames), node.outputs)


def play_event(node, first, end, marked=None):
    for n in range(first, end):
        marks = {"event_start": n == first, "event_end": n == end - 1, "event_mark": n == marked and "manual"}
        play(node, [n], event=f"run-{first:012d}", event_cause="motion", **marks)


def record(folder, sequences, **settings):
    with closing(node := video_node(folder, **settings)):
        play(node, sequences)
        node.finish()
    return node


def names(folder):
    return sorted(path.name for path in folder.glob("0*") if path.suffix != ".jsonl")


def killed(folder, codec="h264"):
    """Leaves what the kernel holds when a recorder is killed after 40 measurements."""
    with closing(node := video_node(folder.with_name("live"), codec=codec, segment_length=60)):
        play(node, range(40))
        shutil.copytree(folder.with_name("live"), folder)
    return folder / names(folder)[0]


@pytest.mark.parametrize("codec", ["h264", "ffv1"])
def test_what_a_killed_writer_leaves_plays_and_is_accounted_for(tmp_path, codec):
    killed(folder := tmp_path / "video", codec)
    record(folder, [], codec=codec)
    (clip,) = recent_clips(folder)
    assert not clip["is_open"] and accounted_for(f"{clip['path']}.jsonl") == list(range(40))
    assert 100 < clip["frames"] <= len(list(read_video(folder / clip["name"], False))) < 160


@pytest.mark.parametrize("damage", ["empty", "zeros", "hole", "missing", "video"])
def test_no_damage_keeps_it_from_starting_or_costs_a_file(tmp_path, damage):
    path = killed(folder := tmp_path / "video")
    lines, content = sidecar_path(path).read_bytes(), path.read_bytes()
    if damage == "video":
        path.write_bytes(content := bytes(100) + content[100:])
    elif damage == "missing":
        sidecar_path(path).unlink()
    else:
        hole = lines[:2000] + bytes(500) + lines[2500:]
        sidecar_path(path).write_bytes({"empty": b"", "zeros": bytes(len(lines)), "hole": hole}[damage])
    assert not record(folder, [50]).outputs.problems
    assert names(folder) == ["000001.mp4" if damage == "hole" else "000001.damaged.mp4", "000002.mp4"]
    assert (folder / names(folder)[0]).read_bytes() == content


def test_numbers_go_on_past_moved_files_and_around_the_users_own(tmp_path):
    record(tmp_path, range(20))
    for path in tmp_path.glob("0*"):
        path.unlink()
    mine = [tmp_path / name for name in ("000003.mp4", "000001 notes.open.mp4", "20270102.mp4")]
    for path in mine:
        path.write_text("mine")
    record(tmp_path, range(20), max_size="1kB")
    assert all(path.read_text() == "mine" for path in mine) and "000005.mp4" in names(tmp_path)
    assert "000004.mp4" not in names(tmp_path)


@pytest.mark.parametrize("parts", [1, 2])
def test_the_scale_suits_a_whole_result_even_in_parts(tmp_path, parts):
    frames = np.full(SPEC.shape, 10, np.float32)
    frames[3] = 500
    with closing(node := video_node(tmp_path, SPEC.replace(shape=(4 // parts, 16, 20), parts=parts))):
        for part, data in enumerate(np.split(frames, parts)):
            node.process(message_of(measurement(0), data, part), node.outputs)
        node.finish()
    expected = ToneMapper(DisplaySettings(), "linear")
    expected.update(frames)
    assert json_lines(tmp_path / "000001.mp4.jsonl")[1]["display_scale"] == pytest.approx(
        expected.scale, 1e-5
    )
    assert expected.scale >= 500 and len(list(read_video(tmp_path / "000001.mp4", False))) == 4


def test_lossless_video_keeps_a_sensors_counts(tmp_path):
    with closing(node := video_node(tmp_path, specs.measurement_spec(CAMERA, "uint16"), codec="ffv1")):
        node.process(message_of(measurement(0)), node.outputs)
        node.finish()
    assert np.array_equal(next(read_video(tmp_path / "000001.mkv", False, depth=16)), measurement(0).data)


def test_retention_goes_on_while_no_frames_arrive(tmp_path):
    with closing(node := video_node(tmp_path, max_age="50ms")):
        play_event(node, 0, 3)
        assert node.outputs.dropped == 0
        wait_for(lambda: not list(tmp_path.glob("0*")))


def full_disk(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_it_outlasts_a_failing_disk_and_notes_the_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(video_module, "_RETRY_SECONDS", 0)
    with closing(node := video_node(tmp_path, segment_length=60)):
        play(node, range(12))
        with monkeypatch.context() as patch:
            patch.setattr(Sidecar, "measurement", full_disk)
            play(node, range(12, 15))
        assert "No space left" in node.outputs.problems["write"] and node.outputs.dropped == 3
        play(node, range(15, 18))
        node.finish()
    assert not node.outputs.problems and names(tmp_path) == ["000001.mp4", "000002.mp4"]
    assert accounted_for(*sorted(tmp_path.glob("*.jsonl"))) == list(range(18))


def test_it_asks_again_for_an_event_that_the_disk_cost_it(tmp_path, monkeypatch):
    recorder(raw := tmp_path / "raw").close()
    (event := Event(run="run", first=5, end=9, cause="motion")).save(raw)
    spec = SPEC.replace(meta={**SPEC.meta, "recording": str(raw)})
    with closing(node := video_node(tmp_path / "video", spec)):
        with monkeypatch.context() as patch:
            patch.setattr(Sidecar, "measurement", full_disk)
            patch.setattr(os, "posix_fallocate", full_disk)
            play_event(node, 5, 9)
            node.tick()
        assert node.outputs.problems and not take_requests(raw)
        node.tick()
        assert not node.outputs.problems and take_requests(raw) == [event]
        play_event(node, 5, 9)
    assert event_ids(raw, "done") == [event.id]


def test_another_nodes_mount_holds_for_it_too(tmp_path):
    raw = RecordRaw.Params(directory=tmp_path / "raw", mount=tmp_path)
    with closing(node := video_node(tmp_path / "video", peers=[raw])):
        play(node, range(2))
    assert "nothing is mounted" in node.outputs.problems["write"] and not list(tmp_path.iterdir())


def test_only_video_without_limits_of_its_own_gives_way_to_raw(tmp_path):
    limits = [{}, {"min_free": "1GB"}, {"max_size": "1GB"}, {"max_age": "1d"}]
    peers = [RecordVideo.Params(directory=tmp_path / str(n), **x) for n, x in enumerate(limits)]
    spec = specs.measurement_spec(CAMERA, "uint16")
    with closing(node := started(RecordRaw, spec, peers, directory=tmp_path / "raw", min_free="1kB")):
        assert node.context.planned["derived"] == [str(tmp_path / "0"), str(tmp_path / "1")]


def test_clips_are_listed_by_their_sidecars_and_each_event_once(tmp_path):
    with closing(node := video_node(tmp_path)):
        play_event(node, 10, 12)
        play_event(node, 20, 25, marked=22)
        play_event(node, 10, 14)
    os.utime(tmp_path / "000002.mp4", (0, 0))
    again, marked = recent_clips(tmp_path)
    assert (again["id"], again["name"], again["cause"], again["frames"]) == (
        f"run-{10:012d}",
        "000003.mp4",
        "motion",
        16,
    )
    assert (marked["cause"], marked["marks"], marked["seconds"]) == ("manual", [0.2], pytest.approx(0.5))
    assert marked["start_ns"] == measurement(20).host_ns
    with closing(Clip(tmp_path, marked["id"])) as clip:
        assert (clip.origin(9)["mark"], clip.origin(9)["host_ns"]) == (
            "manual",
            measurement(22).host_ns + 25_000_000,
        )
    with clip_file(tmp_path, again["id"], sidecar=True) as file:
        assert file.read() == (tmp_path / "000003.mp4.jsonl").read_bytes()
    (tmp_path / "000009.mp4").symlink_to(tmp_path / "000002.mp4")
    for name in ("000009.mp4", "../000001.mp4", ".subframes-recorder", "000004"):
        with pytest.raises(FileNotFoundError):
            clip_file(tmp_path, name)
