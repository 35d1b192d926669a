import numpy as np
import pytest
from helpers import scene_frames
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.ndimage import gaussian_filter

from subframes import make_mask, psnr
from subframes.imaging.models import artifact_path
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.artifact import ArtifactInfo
from subframes.imaging.solvers.net.fused.runner import FusedRunner
from subframes.imaging.solvers.net.runner import open_runner
from subframes.imaging.solvers.net.windows import covering_boxes, dilated


def both_runners(network, precision, masks, ceiling):
    path = artifact_path(network, precision)
    info = ArtifactInfo.from_metadata(providers.read_metadata(path), path)
    return FusedRunner(path, info, 2, masks), open_runner(path, "cpu", 1, masks, ceiling, False)


@pytest.mark.parametrize(
    ("network", "precision", "least"),
    [
        ("fast", "fp32", 80),
        ("fast", "int8", 45),
        ("best", "fp32", 80),
        ("fast-colour", "fp32", 80),
        ("fast-long", "fp32", 80),
    ],
)
def test_the_fused_path_gives_what_the_whole_graph_does(network, precision, least):
    subframes, size = 16 if network == "fast-long" else 8, (32, 64)
    # Grey masks and saturated pixels reach every branch of the data step.
    masks = np.float32([0.2 + 0.7 * make_mask((subframes, *size)), make_mask((subframes, *size), seed=1)])
    measurement = (masks * scene_frames(subframes, size)).sum(1, np.float32) / 255
    ceiling = np.float32([np.quantile(measurement[0], 0.9), 1e4])
    ceiling = ceiling[:, None] * np.float32([1, 1.1, 1.2, 1.3]) if network == "fast-colour" else ceiling
    fused, whole = both_runners(network, precision, masks, ceiling)
    assert psnr(fused(measurement, ceiling)[1], whole(measurement, ceiling)[1], 1).min() > least
    assert psnr(fused(measurement, ceiling)[0], whole(measurement, ceiling)[0], 1).min() > least


@pytest.mark.parametrize(("precision", "noise"), [("fp32", 0), ("int8", 0), ("fp32", 0.005)])
def test_a_fixed_cameras_ground_stops_early_at_no_loss(precision, noise):
    moving, masks = scene_frames(8, (256, 256)) / np.float32(255), np.float32(make_mask((8, 256, 256)))[None]
    moving = gaussian_filter(moving, (0, 1, 1))  # As through a lens. Sharper edges could be taken for motion.
    truth, ceiling = np.repeat(moving[:1], 8, axis=0), np.float32([1e4])
    truth[:, 90:170, 60:140] = [np.roll(frame, 2 * t, 1)[90:170, 60:140] for t, frame in enumerate(moving)]
    measurement = (masks * truth).sum(1, np.float32)
    measurement += noise * np.random.default_rng(0).standard_normal(measurement.shape)
    fused, whole = both_runners("fast", precision, masks, ceiling)
    stopped, solved = (psnr(run(measurement, ceiling)[0], truth, 1).mean() for run in (fused, whole))
    assert 0.1 < fused.solved_share < 0.4 and stopped > solved - 0.1


@pytest.mark.parametrize(
    ("network", "kind"), [("fast", "independent"), ("fast", "shifted"), ("fast-learned", "learned")]
)
@pytest.mark.parametrize(("radius", "speed", "contrast"), [(1.5, 3, 0.7), (4, 0.5, 0.5), (3, 2, -0.15)])
def test_one_small_moving_thing_is_not_taken_for_still(network, kind, radius, speed, contrast):
    time, rows, columns = np.indices((8, 128, 128), np.float32)
    ball = np.clip(radius + 0.5 - np.hypot(rows - 70, columns - 50 - speed * time), 0, 1)
    truth, masks = 0.2 + rows / 1000 + contrast * ball, np.float32(make_mask((8, 128, 128), kind))[None]
    path = artifact_path(network, "fp32")
    fused = FusedRunner(path, ArtifactInfo.from_metadata(providers.read_metadata(path), path), 1, masks)
    measurement, ceiling = (masks * truth).sum(1, np.float32), np.float32([1e4])
    solved = fused.run_window(0, np.s_[:128, :128], measurement[0], ceiling[0])
    stopped = fused(measurement, ceiling)[0]
    around = np.s_[:, 62:78, 44:78]
    stopped, solved = (psnr(x[around], truth[around], 1).mean() for x in (stopped, solved))
    assert 0 < fused.solved_share < 0.6 and stopped > solved - 0.5


@given(arrays(bool, (12, 8)), st.sampled_from([4, 8, 16]))
def test_boxes_cover_each_flag_once_and_keep_to_the_grid(flags, multiple):
    covered = np.zeros((48, 32), int)
    for box in covering_boxes(flags, 4, multiple):
        covered[box] += 1
        assert all(side.start % multiple == side.stop % multiple == 0 for side in box)
        assert flags.repeat(4, 0).repeat(4, 1)[box].any()
    assert covered.max() <= 1 and covered[::4, ::4][flags].all()


def test_distant_flags_get_boxes_of_their_own():
    flags = np.zeros((9, 9), bool)
    flags[0, 0] = flags[6, 5] = True
    boxes = covering_boxes(dilated(flags, 1), 1, 1)
    assert sorted(boxes) == [np.s_[0:2, 0:2], np.s_[5:8, 4:7]]
