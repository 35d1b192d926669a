import numpy as np
from helpers import run_nodes
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate

from subframes import Camera, make_mask, simulate
from subframes.imaging.camera.bayer import BAYER_ORDERS, mosaic_of, split_planes
from subframes.imaging.isp.demosaic import demosaic
from subframes.imaging.isp.srgb import linear_to_srgb, srgb_to_linear
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.jit import Threads
from subframes.nodes import specs


def planes_of(rgb, order):
    return split_planes(mosaic_of(rgb, order), order).swapaxes(0, 1)


def malvar(mosaic, order):
    """The published filters, applied plainly."""

    def apply(corner):
        kernel = np.pad(np.array(corner) / 8, (0, 2), "reflect")
        return correlate(mosaic, kernel)

    green = apply([[0, 0, -1], [0, 0, 2], [-1, 2, 4]])
    along_row = apply([[0, 0, 0.5], [0, -1, 0], [-1, 4, 5]])
    along_column = apply([[0, 0, -1], [0, -1, 4], [0.5, 0, 5]])
    diagonal = apply([[0, 0, -1.5], [0, 2, 0], [-1.5, 0, 6]])
    site = mosaic_of(np.broadcast_to([0, 1, 2], (*mosaic.shape, 3)), order)

    def colour(channel):
        in_its_row = (site == channel).any(axis=1, keepdims=True)
        return np.select(
            [site == channel, site != 1, in_its_row], [mosaic, diagonal, along_row], along_column
        )

    return np.stack([colour(0), np.where(site == 1, mosaic, green), colour(2)], axis=-1)


@given(st.sampled_from(BAYER_ORDERS), st.integers(6, 21), st.integers(6, 21), st.integers(0, 100))
def test_demosaic_is_malvar(order, height, width, seed):
    rgb = np.random.default_rng(seed).random((1, height, width, 3))
    result = demosaic(planes_of(rgb, order), order, (height, width))[0]
    assert np.allclose(result[2:-2, 2:-2], malvar(mosaic_of(rgb[0], order), order)[2:-2, 2:-2], atol=1e-5)


@given(st.sampled_from(BAYER_ORDERS), st.integers(2, 7), st.integers(2, 7))
def test_a_plain_colour_holds_up_to_the_edges(order, height, width):
    rgb = np.broadcast_to([0.8, 0.4, 0.1], (2, height, width, 3))
    assert np.allclose(demosaic(planes_of(rgb, order), order, (height, width)), rgb, atol=1e-6)


@given(
    st.sampled_from(BAYER_ORDERS), st.integers(6, 9), st.integers(6, 150), st.sampled_from(["linear", "srgb"])
)
def test_for_a_display_the_curve_comes_before_the_filters(order, height, width, transfer):
    # Many values are black or white, which takes the integer sums to their limits.
    rgb = np.random.default_rng(width).normal(1, 3, (1, height, width, 3))
    display = ToneMapper(DisplaySettings(scale=3, white_balance=(2, 1, 1.5)), transfer)
    light = (rgb[0] * (2, 1, 1.5) / 3).clip(0, 1)
    expected = malvar(
        mosaic_of(255 * (linear_to_srgb(light) if transfer == "linear" else light), order), order
    )
    result = demosaic(planes_of(rgb, order), order, (height, width), display=display)[0]
    assert np.abs(result - expected.clip(0, 255))[2:-2, 2:-2].max() < 1


def test_a_plain_area_gives_back_every_level_and_nonsense_is_clipped():
    light = np.array([*srgb_to_linear(np.arange(256) / 255), np.nan, -np.inf, np.inf])
    planes = np.broadcast_to(light[:, None, None, None], (259, 4, 2, 40))
    frames = demosaic(planes, "RGGB", (4, 80), display=ToneMapper(DisplaySettings(scale=1), "linear"))
    assert np.all([*range(256), 0, 0, 255] == frames.T)


def test_threads_change_nothing():
    planes = np.random.default_rng(0).random((7, 4, 256, 256))
    assert np.array_equal(
        demosaic(planes, "BGGR", (512, 512), threads=Threads(2)), demosaic(planes, "BGGR", (512, 512))
    )


def test_a_graph_shows_a_grey_card_even_and_grey_at_the_scale_of_its_brightest_part(tmp_path, monkeypatch):
    monkeypatch.setattr(specs, "PART_BYTES", 2 * 4 * 3 * 48 * 48)
    mask, flat = make_mask((8, 48, 48)), np.linspace(0.5, 1, 48 * 48).reshape(48, 48)
    keys = {"bayer": "GRBG", "white_balance": [1.8, 1, 1.4]}
    # The light rises, so a scale that is set on the first part would burn out the last.
    card = np.linspace(100, 240, 8)[:, None, None, None] * np.ones((48, 48, 3))
    np.save(tmp_path / "y.npy", simulate(card, Camera(mask, flat=flat, **keys)))
    np.save(tmp_path / "mask.npy", mask)
    np.save(tmp_path / "flat.npy", flat)
    nodes = {
        "capture": {"type": "capture.file", "path": "y.npy"},
        "split": {"type": "bayer_split", "input": "capture"},
        "solve": {"type": "reconstruct", "input": "split", "method": "bayes"},
        "colour": {"type": "demosaic", "input": "solve", "output": "display"},
        "keep": {"type": "record.array", "input": "colour", "path": "x.npy"},
    }
    run_nodes(tmp_path, nodes, flat="flat.npy", **keys)
    patches = np.load(tmp_path / "x.npy").reshape(8, 3, 16, 3, 16, 3).mean(axis=(2, 4))
    assert np.ptp(patches[3]) < 0.03 * patches[3].mean()
    assert np.all(np.diff(patches.mean(axis=(1, 2, 3))) > 2) and patches.max() < 254
