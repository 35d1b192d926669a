import json
from contextlib import closing

import numpy as np
import pytest
from helpers import json_lines, raw_entries, running, scene_frames, subframes, wait_for, write_config
from recorded import CAMERA, measurement, message_of, pixels, recorder, started

from subframes import Camera, InputError, make_mask, simulate
from subframes.imaging.recordings.events import ask_again, event_ids, finish_event, pending_events
from subframes.imaging.recordings.raw.format import Missing
from subframes.imaging.recordings.raw.recording import open_recording
from subframes.imaging.solvers.settings import SolverSettings
from subframes.nodes.record.raw import RecordRaw
from subframes.nodes.record.video import RecordVideo
from subframes.nodes.specs import measurement_spec
from subframes.nodes.trigger import node as trigger_module
from subframes.nodes.trigger.node import Trigger


class Rig:
    """A raw recorder and a trigger, handed the same measurements. Each roll is two of them."""

    def __init__(self, folder, camera=CAMERA, live=True, run="run", peers=None, **settings):
        self.raw = recorder(folder, run, camera, segment_length=0.5)
        peers = [RecordVideo.Params(directory=folder / "clips")] if peers is None else peers
        settings = {"motion": False, "pre_roll": 0.2, "post_roll": 0.2} | settings
        spec, raw = measurement_spec(camera, "uint16"), RecordRaw.Params(directory=folder)
        self.node = started(Trigger, spec, [raw, *peers], live, run, **settings)
        self.outputs = self.node.outputs

    def play(self, sequences, signals=(), moving=(), data=None):
        for sequence in sequences:
            if sequence in signals:
                self.node.on_trigger_signal()
            item = measurement(sequence) if data is None else measurement(sequence)._replace(data=data)
            self.node._sees_motion = lambda counts, count: count in moving
            self.raw.write(item)
            self.node.process(message_of(item), self.outputs)

    def clips(self):
        clips = []
        for data, header, _ in self.outputs.sent:
            assert np.array_equal(data, pixels(header.sequence))
            clips += [[]] if header.notes.get("event_start") else []
            clips[-1].append(header.sequence)
        return clips

    def wait_for_clips(self, count):
        def is_done():
            self.node.tick()
            return sum("event_end" in x.header.notes for x in self.outputs.sent) == count

        wait_for(is_done)

    def close(self, is_interrupted=False):
        self.raw.close()
        self.outputs.is_interrupted = is_interrupted
        self.node.finish()
        self.node.close()


@pytest.mark.parametrize("live", [False, True])
def test_each_event_is_a_whole_clip_and_is_listed(tmp_path, live):
    with closing(rig := Rig(tmp_path, live=live)):
        rig.outputs.room = not live
        rig.play(range(30), signals=[15], moving=[4, 5, 28, 29])
        rig.outputs.room = True
    assert rig.clips() == [list(range(2, 8)), list(range(13, 18)), list(range(26, 30))]
    events = open_recording(tmp_path).events
    assert [(x.cause, x.seconds) for x in events] == [("motion", 0.6), ("manual", 0.5), ("motion", 0.4)]
    assert events[1].stored.host_ns == measurement(13).host_ns
    assert {x.state for x in events} == {"pending" if live else "done"}


def test_a_manual_trigger_leaves_its_mark_within_a_running_event(tmp_path):
    with closing(rig := Rig(tmp_path)):
        rig.play(range(20), signals=[8, 9], moving=range(5, 12))
    (event,) = open_recording(tmp_path).events
    assert (event.cause, event.causes, event.marks) == ("manual", ("motion", "manual"), (0.5, 0.6))
    assert [x.header.sequence for x in rig.outputs.sent if "event_mark" in x.header.notes] == [8, 9]


@pytest.mark.parametrize("live", [False, True])
def test_a_manual_trigger_after_the_last_measurement_gets_the_pre_roll(tmp_path, live):
    with closing(rig := Rig(tmp_path, live=live)):
        rig.play(range(6))
        rig.node.on_trigger_signal()
    assert rig.clips() == [[3, 4, 5]]


def test_long_motion_goes_on_in_a_further_event(tmp_path):
    with closing(rig := Rig(tmp_path, longest=0.5)):
        rig.play(range(16), moving=range(2, 10))
    assert rig.clips() == [list(range(7)), list(range(7, 12))]


def test_a_dropped_measurement_is_a_gap_in_the_clip(tmp_path):
    with closing(rig := Rig(tmp_path)):
        rig.play(range(4))
        rig.raw.write(Missing(4, 1, "capture"))
        rig.play(range(5, 10), signals=[5])
    assert rig.clips() == [[3, 5, 6, 7]] and rig.outputs.gaps == [(4, 1, "capture")]


def stopped_with_an_event(folder):
    rig = Rig(folder)
    rig.outputs.room = False
    rig.play(range(10), signals=[4])
    rig.close(is_interrupted=True)
    assert len(pending_events(folder)) == 1


def test_an_event_that_a_stop_cuts_short_is_sent_at_the_next_start_even_with_no_frames(tmp_path):
    stopped_with_an_event(tmp_path)
    with closing(rig := Rig(tmp_path, run="next")):
        rig.wait_for_clips(1)
    assert rig.clips() == [[2, 3, 4, 5, 6]]


def test_an_event_of_another_camera_is_given_up_and_reported_but_stays_listed(tmp_path):
    stopped_with_an_event(tmp_path)
    with closing(rig := Rig(tmp_path, Camera(CAMERA.mask, fps=10, black=9), run="next")):
        rig.node.tick()
    assert not rig.outputs.sent and "--event" in rig.outputs.problems["events"]
    assert rig.outputs.figures["events_given_up"] == 1
    assert [(x.state, x.has_raw) for x in open_recording(tmp_path).events] == [("given up", True)]


def test_an_event_that_retention_gave_up_is_not_sent_in_part(tmp_path):
    with closing(rig := Rig(tmp_path)):
        rig.outputs.room = False
        rig.play(range(20), signals=[4, 14])
        wait_for(lambda: [x.is_open for x in pending_events(tmp_path)] == [False, False])
        finish_event(tmp_path, pending_events(tmp_path)[0].id, "given up")
        rig.outputs.room = True
    assert rig.clips() == [list(range(12, 17))]


def test_a_recorder_that_lost_an_event_gets_it_again_but_not_for_ever(tmp_path):
    with closing(rig := Rig(tmp_path)):
        rig.play(range(10), signals=[4])
        for count in range(1, 5):
            rig.wait_for_clips(count)
            ask_again(tmp_path, pending_events(tmp_path)[0].id)
        rig.node.tick()
    assert rig.clips() == [[2, 3, 4, 5, 6]] * 4 and len(event_ids(tmp_path, "given up")) == 1


def test_with_no_recorder_for_clips_an_event_is_done_once_it_is_sent(tmp_path):
    with closing(rig := Rig(tmp_path, peers=[])):
        rig.play(range(10), signals=[4])
    assert [x.state for x in open_recording(tmp_path).events] == ["done"]


def test_an_event_that_cannot_be_saved_is_reported_and_saved_later(tmp_path):
    with closing(rig := Rig(tmp_path)):
        (tmp_path / "events").write_text("in the way")
        rig.outputs.room = False
        rig.play(range(10), signals=[4])
        assert "cannot save events" in wait_for(lambda: rig.outputs.problems.get("save"))
        (tmp_path / "events").unlink()
        wait_for(lambda: rig.node.tick() or not rig.outputs.problems)
        rig.outputs.room = True
    assert len(pending_events(tmp_path)) == 1


@pytest.mark.parametrize("is_checked", [True, False])
def test_a_mask_that_does_not_fit_shows_between_events(tmp_path, monkeypatch, is_checked):
    monkeypatch.setattr(trigger_module, "_MASK_CHECK_SECONDS", 0)
    camera, other = (Camera(make_mask((8, 96, 128), seed=seed), fps=10) for seed in (0, 1))
    right, wrong = (simulate(scene_frames(8, (96, 128)), x, bits=12)[0] for x in (camera, other))
    with closing(rig := Rig(tmp_path, camera, peers=[SolverSettings(check_mask=is_checked)])):
        rig.play(range(8), data=right)
        assert not rig.outputs.problems
        rig.play(range(8, 24), data=wrong)
        assert ("the mask does not fit" in rig.outputs.problems.get("mask", "")) == is_checked
        rig.play(range(24, 40), data=right)
        assert not rig.outputs.problems


def test_a_region_must_lie_within_the_picture():
    with pytest.raises(InputError, match="within the 16x20 picture"):
        started(Trigger, measurement_spec(CAMERA, "uint16"), live=False, region=(8, 0, 9, 20))


def test_from_the_trigger_command_to_a_decoded_event(folder):
    np.save(folder / "y.npy", simulate(scene_frames(32), Camera(np.load(folder / "mask.npy")), bits=12))
    nodes = {
        "capture": {"type": "capture.file", "path": "y.npy", "realtime": True, "loop": True},
        "raw": {"type": "record.raw", "input": "capture", "directory": "raw", "keep_events": True},
        "trigger": {
            "type": "trigger",
            "input": "capture",
            "motion": False,
            "pre_roll": 0.1,
            "post_roll": 0.1,
        },
        "solve": {"type": "reconstruct", "input": "trigger", "method": "gap-tv", "steps": 2},
        "video": {"type": "record.video", "input": "solve", "directory": "video"},
    }
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        wait_for(lambda: len(raw_entries(folder / "raw")) > 5 and run.snapshot()["state"] == "running")
        assert "Triggered trigger" in subframes("trigger", "graph.yaml", cwd=folder).stdout
        moment = run.wait_for_event("triggered")["sequence"]
        wait_for(lambda: event_ids(folder / "raw", "done") and list(folder.glob("raw/kept/*Z.mcap")))
        run.stop()
    expected = list(range(moment - 3, moment + 4))
    assert [line["sequence"] for line in json_lines(folder / "video/000001.mp4.jsonl")[1:]] == expected
    (from_clips,), (from_raw,) = (
        json.loads(subframes("events", "video", "--json", cwd=folder).stdout),
        open_recording(folder / "raw").events,
    )
    assert all(
        from_clips[key] == pytest.approx(from_raw.as_json()[key])
        for key in ("id", "start", "seconds", "cause")
    )
    assert open_recording(folder / "raw/kept").sequences.tolist() == expected
