"""The crops, sharpness figures and black-picture check, on arrays."""

import base64
import io

import numpy as np
import pytest
from helpers import scene_frames
from PIL import Image
from scipy.ndimage import gaussian_filter

from subframes import Camera, make_mask
from subframes.nodes import specs
from subframes.nodes.preview.focus import measurement_sharpness
from subframes.nodes.preview.views import is_black, view_of


@pytest.mark.parametrize("shift", [0, 3])
def test_each_figure_follows_its_own_lens(shift):
    scene, mask_sum = scene_frames(1, (160, 160))[0], make_mask((8, 160, 160)).sum(axis=0).astype(np.float32)

    def figures(scene_blur, mask_blur):
        seen = gaussian_filter(np.roll(mask_sum, shift, 1), mask_blur)
        return measurement_sharpness(gaussian_filter(scene, scene_blur) * seen, mask_sum)

    scenes, masks = np.transpose([figures(blur, 0) for blur in (0, 1, 2, 4)])
    assert (np.diff(scenes) < -0.1 * scenes[1:]).all() and masks == pytest.approx(1, abs=0.03)
    scenes, masks = np.transpose([figures(0, blur) for blur in (0, 0.5, 1, 2)])
    assert (np.diff(masks) < -0.1).all() and scenes == pytest.approx(scenes[0], rel=0.2)


def test_without_light_or_a_pattern_there_is_no_figure():
    ones = np.ones((40, 40), np.float32)
    assert measurement_sharpness(0 * ones, ones) == (None, None)
    assert measurement_sharpness(ones, ones) == (0, None)


@pytest.mark.parametrize(("x", "y", "corner"), [(0, 0, (0, 0)), (0.5, 0.5, (140, 340)), (1, 1, (280, 680))])
@pytest.mark.parametrize("bayer", [None, "GRBG"])
def test_a_crop_keeps_every_pixel(x, y, corner, bayer):
    camera = Camera(make_mask((2, 600, 1000)), bayer=bayer)
    counts = np.full(camera.size, 100, np.uint16)
    counts[corner[0] + 5, corner[1] + 7] = 0
    crop = view_of(specs.measurement_spec(camera, "uint16")).crop(counts, x, y)
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(crop["picture"].partition(",")[2]))))
    assert crop["corner"] == corner and pixels.shape == (320, 320)
    assert np.argwhere(pixels < 100).tolist() == [[5, 7]]


def test_a_covered_lens_is_black_and_a_spark_or_a_burnt_picture_is_not():
    camera = Camera(make_mask((8, 200, 200)), white=4095)
    dark = np.random.default_rng(0).normal(64, 4, camera.size).astype(np.uint16)
    dark[::70, ::70] = 4095
    assert is_black(dark, camera)
    assert is_black(0 * dark, Camera(camera.mask)) and is_black(0.0 * dark, Camera(camera.mask))
    dark[20:26, 20:26] = 900
    assert not is_black(dark, camera) and not is_black(np.full_like(dark, 4095), camera)
