"""Measurements and masks as people save them."""

import av
import h5py
import numpy as np
import pytest
import tifffile
from helpers import scene_frames, subframes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from subframes import Camera, InputError, make_mask, psnr, read_mask, reconstruct, simulate
from subframes.imaging.camera.bayer import BAYER_ORDERS
from subframes.imaging.files.inputs import InputSettings, open_input

MASK = make_mask((12, 70, 80))
MEASUREMENTS = np.random.default_rng(0).integers(0, 4096, (11, 70, 80)).astype(np.uint16)


def time_last(array):
    return np.moveaxis(array, 0, -1)


def save_hdf5(path, **variables):
    with h5py.File(path, "w") as file:
        for name, array in variables.items():
            file.create_dataset(f"session/{name}", data=array, compression="gzip")


def save_images(suffix):
    def save(path, array):
        path.mkdir()
        (path / "._frame 1.png").write_text("from a Mac")
        for number, image in enumerate(array, 1):
            Image.fromarray(image).save(path / f"frame {number}{suffix}")

    return save


def save_video(path, array, codec="ffv1"):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 30)
        grey = "gray16le" if array.dtype == np.uint16 else "gray"
        stream.height, stream.width, stream.pix_fmt = *array.shape[1:], grey
        for image in array:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, grey)))
        container.mux(stream.encode())


def save_lzw(path, array):
    first, *others = map(Image.fromarray, array)
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


FORMS = {
    "last.npy": lambda path, array: np.save(path, time_last(array)),
    "last.npz": lambda path, array: np.savez(path, data=time_last(array), fps=30),
    "first.mat": lambda path, array: savemat(path, {"Y": array, "note": "text"}),
    "first.h5": lambda path, array: save_hdf5(path, frames=array, times=np.arange(11)),
    "last.HDF5": lambda path, array: save_hdf5(path, frames=time_last(array)),
    "Größe 2.TIF": tifffile.imwrite,
    "imagej.tif": lambda path, array: tifffile.imwrite(path, array, imagej=True),
    "lzw.tiff": save_lzw,
    "pngs": save_images(".PNG"),
    "tiffs": save_images(".tif"),
    "lossless.mkv": save_video,
}


def read(path, camera=None, **settings):
    opened = open_input(path, {"mask": MASK} if camera is None else camera, InputSettings(**settings))
    return np.stack([item.data for item in opened.read()])


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_measurements_and_mask(tmp_path, name):
    FORMS[name](tmp_path / name, MEASUREMENTS)
    assert np.array_equal(read(tmp_path / name), MEASUREMENTS)
    FORMS[name](tmp_path / f"mask {name}", 255 * MASK)
    assert np.array_equal(Camera(read_mask(tmp_path / f"mask {name}")).mask, MASK)


@pytest.mark.parametrize("name", ["first.h5", "Größe 2.TIF", "imagej.tif", "lzw.tiff", "lossless.mkv"])
@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.8])
def test_a_cut_file_is_refused_by_name(tmp_path, name, share):
    FORMS[name](path := tmp_path / name, MEASUREMENTS)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        read(path)


def test_a_headerless_dump_needs_its_format_and_a_whole_number_of_frames(tmp_path):
    MEASUREMENTS.tofile(path := tmp_path / "dump.raw")
    assert np.array_equal(read(path, format="uint12"), MEASUREMENTS)
    for settings, message in [
        ({}, "state their `format`"),
        ({"format": "mipi12"}, "bytes more"),
        ({"format": "uint10"}, "10 bits"),
    ]:
        with pytest.raises(InputError, match=message):
            read(path, **settings)


def test_lossy_video_and_stray_images_are_refused(tmp_path):
    save_video(tmp_path / "a.mp4", MASK, "libx264")
    save_images(".png")(tmp_path / "frames", MEASUREMENTS)
    Image.fromarray(MEASUREMENTS[0]).save(tmp_path / "frames/dark.png")
    for name, message in [
        ("a.mp4", "lossy"),
        ("frames", "`dark.png` is not numbered"),
    ]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)


def test_other_variable_names(tmp_path):
    savemat(tmp_path / "a.mat", {"Phi": time_last(MASK), "b": time_last(MEASUREMENTS)})
    assert np.array_equal(read(tmp_path / "a.mat", {}), MEASUREMENTS)
    np.savez(tmp_path / "b.npz", day=MEASUREMENTS, night=MEASUREMENTS // 2)
    with pytest.raises(InputError, match="day, night; name it with `variable`"):
        read(tmp_path / "b.npz")
    assert np.array_equal(read(tmp_path / "b.npz", variable="night"), MEASUREMENTS // 2)


def test_axes_that_the_shape_does_not_tell_are_asked_for(tmp_path):
    save_hdf5(tmp_path / "a.h5", y=(cube := MEASUREMENTS[:, :11, :11]))
    with pytest.raises(InputError, match="does not tell which axis is time"):
        read(tmp_path / "a.h5", {"mask": MASK[:, :11, :11]})
    assert np.array_equal(
        time_last(read(tmp_path / "a.h5", {"mask": MASK[:, :11, :11]}, axes="time-last")), cube
    )


def test_a_mask_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("mask", (8, 10**5, 10**5), "u1", chunks=True)
    with pytest.raises(InputError, match="at most"):
        read_mask(tmp_path / "a.h5")


def test_the_frames_tell_the_axes_of_a_small_mask(tmp_path):
    np.save(tmp_path / "y.npy", MEASUREMENTS[:, :32, :40])
    save_hdf5(tmp_path / "m.h5", code=time_last(mask := MASK[:, :32, :40]))
    assert np.array_equal(read_mask(tmp_path / "m.h5"), mask)
    assert np.array_equal(
        open_input(tmp_path / "y.npy", {"mask": time_last(mask)}, InputSettings()).camera.mask, mask
    )


def test_a_small_tile_is_repeated(tmp_path):
    np.save(tmp_path / "y.npy", MEASUREMENTS)
    camera = open_input(tmp_path / "y.npy", {"mask": MASK[:, :8, :8]}, InputSettings()).camera
    assert np.array_equal(camera.mask, np.tile(MASK[:, :8, :8], (9, 10))[:, :70])


def test_depth_and_black_level_change_only_the_scale(tmp_path):
    camera = Camera(make_mask((8, 64, 64)))
    np.save(tmp_path / "mask.npy", camera.mask.astype(bool))
    light = simulate(scene_frames(8, (64, 64)) / 8, camera, bits=8)[0]
    expected = reconstruct(light.astype(float), camera)
    Image.fromarray(light.astype(np.uint16) * 16 + 200).save(tmp_path / "y.png")
    subframes("reconstruct", "y.png", "--mask", "mask.npy", "--black", 200, "-o", "x.npy", cwd=tmp_path)
    for frames in (
        np.load(tmp_path / "x.npy") / 16,
        reconstruct(light.astype(np.uint16) * 257, camera) / 257,
    ):
        assert psnr(frames, expected, peak=32).min() > 45


@given(
    st.sampled_from(BAYER_ORDERS),
    st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(2, 6), st.integers(2, 6)),
    st.sampled_from(["none", "horizontal", "vertical", "both"]),
)
def test_crop_and_mirror_move_the_mask_and_the_bayer_phase(order, crop, mirror):
    mask, frames = MASK[:4, :9, :10], np.random.default_rng(0).random((4, 9, 10, 3))
    flip = np.s_[
        ..., :: -1 if mirror in ("vertical", "both") else 1, :: -1 if mirror in ("horizontal", "both") else 1
    ]
    camera, (top, left, height, width) = Camera(mask, bayer=order, crop=crop, mirror=mirror), crop
    delivered = Camera(mask, bayer=order).forward(frames)[flip]
    in_view = frames[:, top : top + height, left : left + width][(*flip, slice(None))]
    assert np.allclose(camera.readout(delivered), camera.forward(in_view))
    whole, whole_order = camera.readout.on_sensor(camera.mask, camera.bayer)
    assert whole_order == order and np.array_equal(Camera(whole, crop=crop, mirror=mirror).mask, camera.mask)


@pytest.mark.parametrize(
    ("layout", "join"),
    [
        ("side-by-side", np.hstack),
        ("top-bottom", np.vstack),
        ("alternate-columns", lambda pair: np.stack(pair, axis=2).reshape(70, 160)),
        ("alternate-rows", lambda pair: np.stack(pair, axis=1).reshape(140, 80)),
    ],
)
def test_two_buckets_in_one_frame(tmp_path, layout, join):
    np.save(tmp_path / "y.npy", join(MEASUREMENTS[:2]))
    assert np.array_equal(
        read(tmp_path / "y.npy", {"mask": MASK, "buckets": 2, "bucket_layout": layout})[0], MEASUREMENTS[:2]
    )
