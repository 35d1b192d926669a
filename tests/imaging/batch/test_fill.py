import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import accounted_for, json_lines, scene_frames
from recorded import CAMERA, measurement, message_of, record, started
from typer.testing import CliRunner

from subframes import Camera, InputError, make_mask, psnr, reconstruct, simulate
from subframes.cli.main import app
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.recordings.video import gaps
from subframes.nodes import specs
from subframes.nodes.record.video import RecordVideo
from subframes.pipeline.streams import Gap, Spec

SOLVER = {"method": "gap-tv", "steps": 3, "track": False}
OTHER = Camera(make_mask((4, 16, 20), seed=1), fps=10, black=50, transfer="srgb")
FIRST = Camera(CAMERA.mask, fps=10, transfer="srgb")
DROPPED = {0, 3, 4, 9, 10, 11, 16, 23, 28, 29}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """Thirty measurements, the last ten of another camera, and three videos that each lack some."""
    folder, scene = tmp_path_factory.mktemp("fill"), scene_frames(120, CAMERA.size, per_exposure=4)
    spec = Spec(specs.SUBFRAMES, (4, 16, 20), "float32", rate=10, meta=specs.camera_meta(FIRST))
    settings = {"codec": "ffv1", "scale": 255, "segment_length": 0.9}
    node, expected = started(RecordVideo, spec, directory=folder / "video", **settings), []
    for camera, numbers in ((FIRST, range(20)), (OTHER, range(20, 30))):
        items = [measurement(n)._replace(data=simulate(scene[4 * n :][:4], camera)[0]) for n in numbers]
        record(folder / "raw", items, camera=camera, dtype=items[0].data.dtype, segment_length=0.7)
        for item in items:
            expected.append(reconstruct(item.data, camera, **SOLVER))
            if item.sequence in DROPPED:
                node.skip(Gap(item.sequence, 1, "solve"))
            else:
                node.process(message_of(item, expected[-1]), node.outputs)
    with closing(node):
        node.finish()
    return folder, np.concatenate(expected).clip(0, 255)


@pytest.fixture
def folder(template, tmp_path):
    return shutil.copytree(template[0], tmp_path / "copy")


def fill(folder, *options):
    arguments = [
        "fill",
        f"{folder}/raw",
        f"{folder}/video",
        "--method",
        "gap-tv",
        "--steps",
        "3",
        "--no-track",
    ]
    return CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout


def videos(folder):
    return sorted(folder.glob("video/??????.*mkv"))


def listed(folder):
    return [x["sequence"] for path in videos(folder) for x in json_lines(f"{path}.jsonl") if "sequence" in x]


def test_the_filled_video_is_what_an_unhurried_solver_would_have_made(folder, template):
    assert "Added 10 measurements to 3 segments" in fill(folder)
    assert listed(folder) == list(range(30))
    frames = np.stack([frame for path in videos(folder) for frame in read_video(path, False, depth=16)])
    assert psnr(frames / 257, template[1]).min() > 80
    assert "Added 0" in fill(folder)


def test_it_touches_no_file_of_the_users(folder):
    original, video = videos(folder)[0], folder / "video"
    copies = (
        "000001-before.mkv",
        "000001 annotated.mov",
        "000001.mp4",
        "20270102.mp4",
        "000002.partial-1.mkv",
    )
    mine = [shutil.copy(original, video / name) for name in copies]
    mine.append(shutil.copy(f"{original}.jsonl", video / "20270102.mp4.jsonl"))
    shutil.copytree(video, folder / "backup")
    fill(folder)
    assert not original.exists()
    mine += [
        shutil.copy(folder / "backup" / name, video) for name in (original.name, f"{original.name}.jsonl")
    ]
    assert "Added 0" in fill(folder) and all(Path(path).exists() for path in mine)


def test_a_segment_that_was_moved_away_is_not_a_gap_in_its_neighbours(folder):
    first, *others = videos(folder)
    for path in others:
        path.rename(path.with_name(f"keep {path.name}"))
    before = accounted_for(f"{first}.jsonl")
    fill(folder)
    assert listed(folder) == before


def test_a_range_is_filled_alone_and_the_rest_later(folder):
    assert "Added 3" in fill(folder, "--start", "0.4", "--end", "1.1")
    assert set(range(30)) - set(listed(folder)) == DROPPED - {4, 9, 10}
    assert accounted_for(*(f"{path}.jsonl" for path in videos(folder))) == list(range(30))
    assert "Added 7" in fill(folder) and listed(folder) == list(range(30))


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_run_again_it_finishes_whatever_a_crash_left(folder, monkeypatch, renames):
    real, done = gaps.replace_durably, []

    def crash(source, target):
        if len(done) < renames:
            done.append(real(source, target))
        if len(done) == renames:
            shutil.copytree(folder, folder.with_name("crashed"))
            raise InputError("killed")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="killed"):
        patch.setattr(gaps, "replace_durably", crash)
        fill(folder)
    fill(crashed := folder.with_name("crashed"))
    assert listed(crashed) == list(range(30)) and len(list(crashed.glob("video/0*"))) == 6


def test_the_first_releases_video_is_filled(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "recordings/format-1", tmp_path / "old")
    before = np.stack(list(read_video(videos(folder)[0], colour=False)))
    assert "Added 2" in fill(folder, "--no-check-mask") and listed(folder) == list(range(8))
    after = np.stack(list(read_video(videos(folder)[0], colour=False)))
    assert np.array_equal(np.delete(after, range(8, 16), axis=0), before)
