import numpy as np
import onnx
import pytest
from helpers import scene_frames

from subframes import Camera, InputError, Reconstructor, make_mask, psnr, reconstruct, simulate
from subframes.imaging.camera.bayer import BAYER_ORDERS
from subframes.imaging.models import SHIPPED_MODELS, artifact_path

SIZE = (96, 96)


def score(frames, camera, **settings):
    return psnr(reconstruct(simulate(frames, camera), camera, **settings), frames).mean()


@pytest.mark.parametrize(
    ("subframes", "kind", "sensor", "settings", "network"),
    [
        (4, "shifted", {}, {}, "fast"),
        (8, "independent", {}, {"model": "best"}, "best"),
        (9, "independent", {}, {"model": "best"}, "fast-long"),
        (8, "learned", {}, {}, "fast-learned"),
        (8, "independent", {"bayer": "BGGR"}, {}, "fast-colour"),
        (8, "independent", {"bayer": "BGGR"}, {"planes": "apart"}, "fast"),
        (16, "shifted", {"bayer": "RGGB"}, {}, "fast-colour"),
        (22, "shifted", {"bayer": "RGGB"}, {}, "fast-long"),
        (32, "independent", {"buckets": 2, "bayer": "RGGB"}, {"method": "net"}, "fast-two-bucket"),
    ],
)
def test_each_camera_gets_its_network(subframes, kind, sensor, settings, network):
    camera = Camera(make_mask((subframes, 21, 30), kind), **sensor)
    assert Reconstructor(camera, **settings).description.startswith(f"net, {network},")


@pytest.mark.parametrize("kind", ["one-hot", "sparse"])
def test_fast_is_well_above_gap_tv_where_a_pixel_opens_about_once(kind):
    turns = np.tile(np.arange(8).reshape(2, 4), (48, 24))
    mask = (
        turns == np.arange(8)[:, None, None]
        if kind == "one-hot"
        else make_mask((8, *SIZE), open_fraction=0.1)
    )
    frames, camera = scene_frames(8, SIZE), Camera(mask)
    assert score(frames, camera, method="net") > score(frames, camera, method="gap-tv") + 2


@pytest.mark.parametrize("model", SHIPPED_MODELS)
def test_nodes_have_the_distinct_names_that_an_old_runtime_needs(model):
    for precision in ("fp32", "fp16", "int8"):
        nodes = onnx.load(artifact_path(model, precision), load_external_data=False).graph.node
        names = [node.name for node in nodes if node.op_type in ("Slice", "Gather")]
        assert len(set(names)) == len(names)


def test_best_beats_fast():
    frames, camera = scene_frames(8, SIZE), Camera(make_mask((8, *SIZE)))
    assert score(frames, camera, model="best") > score(frames, camera) + 0.7


@pytest.mark.parametrize("order", BAYER_ORDERS)
def test_joint_colour_beats_planes_apart_in_every_order(order):
    frames, camera = scene_frames(8, (127, 150), colour=True), Camera(make_mask((8, 127, 150)), bayer=order)
    assert score(frames, camera) > score(frames, camera, planes="apart") + 0.7


def test_joint_colour_beats_planes_apart_on_a_long_exposure():
    frames = scene_frames(14, (128, 128), colour=True, per_exposure=14)
    camera = Camera(make_mask((14, 128, 128), "shifted"), bayer="RGGB")
    assert score(frames, camera) > score(frames, camera, planes="apart") + 0.7


def test_a_colour_network_refuses_a_monochrome_camera():
    with pytest.raises(InputError, match="for a Bayer camera"):
        Reconstructor(Camera(make_mask((8, 16, 16))), model="fast-colour")


@pytest.mark.parametrize("subframes", [16, 32])
def test_a_second_bucket_helps_whatever_its_levels(subframes):
    frames, mask = scene_frames(subframes, SIZE, per_exposure=subframes), make_mask((subframes, *SIZE))
    plain = score(frames, Camera(mask, buckets=2), method="net")
    assert plain > score(frames, Camera(mask), method="net") + 0.5
    levelled = Camera(mask, buckets=2, black=[10, 200], gain=[1, 0.6])
    assert score(frames, levelled, method="net") == pytest.approx(plain, abs=0.1)


@pytest.mark.parametrize("copies", [1, 4], ids=["cut", "repeated"])
def test_the_learned_mask_beats_a_random_one(copies):
    frames = np.tile(scene_frames(8, SIZE), copies)
    learned, random = (Camera(make_mask(frames.shape, kind)) for kind in ("learned", "independent"))
    assert score(frames, learned) > score(frames, random) + 1


def corner_moving(colour):
    moving = scene_frames(32, (160, 160), colour=colour)
    frames = np.repeat(moving[:1], 32, axis=0)
    frames[:, 50:100, 40:90] = moving[:, 50:100, 40:90]
    return frames


@pytest.mark.parametrize("bayer", [None, "GRBG"])
def test_still_regions_keep_their_frames_at_no_loss(bayer):
    frames, camera = corner_moving(bool(bayer)), Camera(make_mask((8, 160, 160)), bayer=bayer)
    measurements = simulate(frames, camera, noise=0.003)
    spared, whole = (reconstruct(measurements, camera, **x) for x in ({"still": 0.005}, {}))
    assert np.array_equal(spared[:8, 120:], spared[-8:, 120:])
    assert not np.array_equal(whole[:8, 120:], whole[-8:, 120:])
    assert psnr(spared, frames).mean() > psnr(whole, frames).mean() - 0.2


def test_sparing_follows_a_slow_drift_and_starts_afresh_after_a_gap():
    frames, camera = np.repeat(scene_frames(1, SIZE), 8, axis=0), Camera(make_mask((8, *SIZE)))
    measurement, sparing = simulate(frames, camera)[0], Reconstructor(camera, still=0.01)
    for sequence, brightness in enumerate(np.linspace(1, 0.9, 21)):
        latest = sparing(brightness * measurement, sequence)
    assert latest.mean() == pytest.approx(0.9 * frames.mean(), rel=0.03)
    assert np.array_equal(sparing(0.9 * measurement, 30), Reconstructor(camera)(0.9 * measurement))


def test_only_a_network_spares():
    with pytest.raises(InputError, match="only a network"):
        Reconstructor(Camera(make_mask((8, 16, 16))), method="bayes", still=0.01)
