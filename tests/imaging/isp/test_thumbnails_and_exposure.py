"""What the preview and `doctor` make of measurements and of recorded clips."""

from contextlib import closing

import numpy as np
import pytest
from helpers import scene_frames

from subframes import Camera, InputError, make_mask
from subframes.imaging.analysis.exposure import exposure_of
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.isp.thumbnails import downsampled, measurement_thumbnail
from subframes.imaging.recordings.video.clip_reader import Clip, recent_clips
from subframes.imaging.tracking.monitor import MaskMonitor

MASK = make_mask((8, 64, 96))


def test_saturation_is_counted_by_bucket():
    counts = np.full((2, 64, 96), 500, np.uint16)
    counts[:, :16] = 1000
    exposure = exposure_of(counts, Camera(MASK, buckets=2, white=(1000, 4000)))
    assert (exposure.saturated, exposure.top, exposure.is_overexposed) == (0.125, 4000, True)
    assert {bin: share for bin, share in enumerate(exposure.histogram) if share} == {8: 0.75, 16: 0.25}


def test_floats_without_a_white_claim_no_saturation():
    counts = np.full((64, 96), 3, np.float32)
    counts[0, :2] = np.nan, np.inf
    exposure = exposure_of(counts, Camera(MASK))
    assert (exposure.saturated, exposure.top, sum(exposure.histogram)) == (None, 3, pytest.approx(1))


@pytest.mark.parametrize("settings", [{}, {"bayer": "GRBG"}, {"buckets": 2, "black": (10, 90)}])
def test_mask_health_tells_a_fit_from_a_fault_and_from_no_evidence(settings):
    camera = Camera(MASK, **settings)
    frames, watch = scene_frames(8, camera.size, "bayer" in settings), MaskMonitor(camera)
    assert watch.health(camera.counts_of(camera.forward(frames))).verdict == "fits"
    knocked = Camera(MASK[..., ::-1], **settings)
    assert "mirror" in MaskMonitor(camera).health(camera.counts_of(knocked.forward(frames))).cause
    dark = np.random.default_rng(0).normal(size=camera.measurement_shape)
    assert watch.health(camera.counts_of(dark)).verdict == "unknown"


def test_thumbnails_keep_colours_and_buckets_apart():
    camera = Camera(np.ones((2, 2, 5, 8)), bayer="BGGR", black=(10, 20))
    frames = np.broadcast_to(np.float32([1, 2, 3]), (2, 5, 8, 3))
    picture = measurement_thumbnail(camera.counts_of(camera.forward(frames)), camera)
    assert picture.shape == (3, 8, 3) and (picture == [2, 4, 6]).all()
    assert np.array_equal(
        measurement_thumbnail(frames[0], Camera(np.ones((2, 5, 8)), black=1)), frames[0] - 1
    )
    assert downsampled(np.zeros((2, 1080, 1920, 3), np.uint8)).shape == (2, 360, 640, 3)


@pytest.mark.parametrize(("name", "codec"), [("000001.mp4", "h264"), ("000001.mkv", "ffv1")])
def test_any_frame_of_a_clip_in_any_order(tmp_path, name, codec):
    frames = np.random.default_rng(0).integers(0, 255, (17, 8, 16, 16), np.uint8)
    file = FrameFile(tmp_path / name, (16, 16), {"subframe_seconds": 0.01}, video=VideoSettings(codec=codec))
    for number, run in enumerate(frames):
        if number == 3:
            file.sidecar.gap(3, 2, "reconstruct")
        file.append(run, number + 2 * (number >= 3), {"sensor_seconds": number})
    file.close()
    decoded = list(read_video(tmp_path / name, colour=True))
    with closing(Clip(tmp_path, name)) as clip:
        assert len(clip) == 136
        for index in (135, 120, 119, 0, 1, 121, 60):  # The second key frame is 120.
            assert np.abs(clip.frame(index).astype(int) - decoded[index]).max() <= 2
        origin = clip.origin(26)
    assert [origin[key] for key in ("sequence", "subframe", "sensor_seconds", "dropped_before")] == [
        5,
        2,
        3.02,
        2,
    ]


def test_a_clip_can_be_read_while_it_is_written(tmp_path):
    with closing(FrameFile(tmp_path / "000007.open.mp4", (32, 48), {}, video=VideoSettings())) as file:
        assert [(x["name"], x["is_open"]) for x in recent_clips(tmp_path, 5)] == [("000007.mp4", True)]
        with pytest.raises(InputError, match="no frame that can be read yet"):
            Clip(tmp_path, "000007.mp4")
        file.append(np.full((100, 32, 48), 200, np.uint8), 0, {})
        with closing(Clip(tmp_path, "000007.mp4")) as clip:
            assert len(clip) >= 30 and abs(clip.frame(len(clip) - 1).mean() - 200) < 3
