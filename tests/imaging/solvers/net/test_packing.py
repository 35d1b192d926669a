import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from subframes.imaging.camera.bayer import BAYER_ORDERS
from subframes.imaging.solvers.net.artifact import ArtifactInfo
from subframes.imaging.solvers.net.packing import Layout, rggb_mosaic

sides, orders = st.integers(1, 200), st.sampled_from([None, *BAYER_ORDERS])


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@given(sides, sides, st.sampled_from([1, 4, 16]), orders, st.booleans())
def test_tiles_put_every_pixel_back_once_without_a_copy(height, width, multiple, order, joint):
    info = ArtifactInfo(subframes=2, size_multiple=multiple, precision="fp32", bayer=joint and bool(order))
    planes = numbered(4 if order else 1, 1, 2, height, width)
    layout = Layout(planes.shape, info, order, 96)
    images = layout.mask(planes)
    assert all(side <= 96 and side % multiple == 0 for side in images.shape[2:])
    assert np.array_equal(layout.frames(images), planes[:, 0])
    assert np.array_equal(layout.measurement(planes[:, :, 1]), images[:, 1])
    tiles = layout.tiles(images)
    assert sum(tile.frames.size for tile in tiles) == planes.size
    assert all(np.may_share_memory(tile.frames, images) for tile in tiles)


@given(st.sampled_from(BAYER_ORDERS))
def test_a_joint_network_sees_an_rggb_mosaic_with_mirrored_padding(order):
    info = ArtifactInfo(subframes=2, size_multiple=4, precision="fp32", bayer=True, buckets=2)
    planes = numbered(4, 2, 2, 5, 6)
    images = Layout(planes.shape, info, order).mask(planes)[0]
    assert np.array_equal(images[..., :10, :], rggb_mosaic(planes, order))
    assert np.array_equal(images[..., 10:, :], images[..., 8:10, :])
