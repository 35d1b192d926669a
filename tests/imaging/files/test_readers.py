"""Images, folders and videos as cameras' programs save them. Counts come in exactly as they were stored."""

import av
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from subframes import Camera, InputError, make_mask, open_frames, open_measurements, read_mask
from subframes.imaging.files.frame_writer import FrameFile
from subframes.imaging.files.inputs import InputSettings, open_input

MASK = make_mask((6, 20, 28))
CAMERA = Camera(MASK)
COUNTS = np.random.default_rng(0).integers(0, 1024, (6, 20, 28)).astype(np.uint16)
RGB = np.stack([COUNTS, COUNTS // 2, COUNTS // 3], axis=-1)


def each(suffix, encode):
    def save(path, frames):
        path.mkdir()
        (path / "settings.txt").write_text("gain=1")
        for number, frame in enumerate(frames, 8):
            (path / f"cam1_{number}.{suffix}").write_bytes(encode(frame))

    return save


def netpbm(frame, end=b"\n"):
    header = b"P%d\n# 1 2 3\n%d %d\n1023" % (frame.ndim + 3, *frame.shape[1::-1])
    return header.replace(b"\n", end) + end + frame.astype(">u2").tobytes()


def split_into(*names):
    def save(path, frames):
        path.mkdir()
        for name, part in zip(names, np.split(frames, [3, 5]), strict=True):
            tifffile.imwrite(path / name, part, photometric="minisblack")

    return save


def video(layout, codec="ffv1"):
    def save(path, frames):
        with av.open(path, "w") as container:
            stream = container.add_stream(codec, 30)
            stream.height, stream.width, stream.pix_fmt = 20, 28, layout
            for image in frames:
                frame = av.VideoFrame(28, 20, layout)
                planes = [image] if image.ndim == 2 else np.moveaxis(image, -1, 0)[[1, 2, 0]]
                for plane, values in zip(frame.planes, planes, strict=True):
                    plane.update(np.pad(values, ((0, 0), (0, plane.line_size // 2 - 28))))
                container.mux(stream.encode(frame))
            container.mux(stream.encode())

    return save


def tripled(frames):
    return np.stack([frames] * 3, axis=-1)


def npy_files(path, frames):
    path.mkdir()
    for number, frame in enumerate(frames):
        np.save(path / f"{number}.npy", frame)


GREY = {
    "pgm": each("pgm", netpbm),
    "pgm from Windows": each("PGM", lambda x: netpbm(x, b"\r\n")),
    "plain pgm": each("pgm", lambda x: b"P2 28 20 1023\n" + " ".join(map(str, x.ravel())).encode()),
    "ppm": each("ppm", lambda x: netpbm(tripled(x))),
    "many.pgm": lambda path, frames: path.write_bytes(b"".join(map(netpbm, frames))),
    "rgba png": each("png", lambda x: imagecodecs.png_encode(np.dstack([x, x, x, x | 65535]))),
    "grey and alpha png": each("png", lambda x: imagecodecs.png_encode(np.dstack([x, x | 65535]))),
    "npy": npy_files,
    "headless.tif": lambda path, x: tifffile.imwrite(path, x, imagej=True, truncate=True, byteorder=">"),
    "truncated.tif": lambda path, x: tifffile.imwrite(path, x, truncate=True),
    "big.tif": lambda path, x: tifffile.imwrite(path, tripled(x), bigtiff=True, compression="zlib"),
    "split": split_into("run.tif", "run_1.tif", "run_2.tif"),
    "split ome": split_into("a_Pos0.ome.tif", "a_Pos0_2.ome.tif", "a_Pos0_10.ome.tif"),
    "grey10.mkv": video("gray10le"),
    "equal10.mkv": lambda path, x: video("gbrp10le")(path, tripled(x)),
    "bayer.nut": video("bayer_rggb16le", "rawvideo"),
}
COLOUR = {
    "png": each("png", imagecodecs.png_encode),
    "ppm": each("ppm", netpbm),
    "a.tif": tifffile.imwrite,
    "planar.tif": lambda path, x: tifffile.imwrite(
        path, np.moveaxis(x, -1, 1), photometric="rgb", planarconfig="separate"
    ),
    "channels.tif": lambda path, x: tifffile.imwrite(path, np.moveaxis(x, -1, 1), imagej=True),
    "a.npy": np.save,
    "planar.npy": lambda path, x: np.save(path, np.moveaxis(x, -1, 1)),
    "a.mat": lambda path, x: savemat(path, {"meas": np.moveaxis(x, 0, -1)}),
    "a.mkv": video("gbrp12le"),
}


@pytest.mark.parametrize("name", GREY)
def test_counts_are_neither_rescaled_nor_cut(tmp_path, name):
    GREY[name](tmp_path / name, COUNTS)
    stack = open_measurements(tmp_path / name, CAMERA)
    assert stack.dtype == np.uint16 and np.array_equal(stack, COUNTS)


@pytest.mark.parametrize("name", COLOUR)
def test_rgb_measurements_and_frames_stay_in_colour(tmp_path, name):
    COLOUR[name](path := tmp_path / name, RGB)
    source = open_input(path, {"mask": MASK}, InputSettings())
    assert source.frame_shape == (20, 28, 3) and np.array_equal(source.as_array(), RGB)
    with pytest.raises(InputError, match="leave `bayer` out"):
        open_measurements(path, Camera(MASK, bayer="RGGB"))
    assert name in ("planar.npy", "a.mat") or np.array_equal(open_frames(path), RGB)


def test_three_planes_are_one_rgb_measurement_unless_time_is_known_to_be_last(tmp_path):
    np.save(tmp_path / "a.npy", RGB[0])
    np.savez(tmp_path / "b.npz", meas=RGB[0], mask=np.moveaxis(MASK, 0, -1))
    savemat(tmp_path / "c.mat", {"meas": RGB[0]})
    savemat(tmp_path / "d.mat", {"meas": RGB[0], "orig": np.moveaxis(RGB, 0, -1)})
    cases = {"a.npy": (1, 3), "b.npz": (3, 1), "c.mat": (3, 1), "d.mat": (1, 3)}
    for name, (usual, other) in cases.items():
        assert len(open_measurements(tmp_path / name, CAMERA)) == usual
        axes = "time-last" if other == 3 else "time-first"
        assert len(open_measurements(tmp_path / name, CAMERA, axes=axes)) == other


def test_a_lone_variable_is_not_taken_for_its_own_mask(tmp_path):
    np.savez(tmp_path / "a.npz", frames=COUNTS, fps=30)
    with pytest.raises(InputError, match="holds no mask"):
        open_measurements(tmp_path / "a.npz")


@pytest.mark.parametrize(("factor", "meta"), [(1, {"scene_white": 255}), (1 / 255, {}), (16, {})])
def test_an_8_bit_truth_gives_the_white_only_of_measurements_in_its_units(tmp_path, factor, meta):
    truth = np.uint8(COUNTS // 4)
    np.savez(tmp_path / "a.npz", mask=MASK, orig=truth, meas=factor * CAMERA.forward(truth))
    assert open_input(tmp_path / "a.npz", {}, InputSettings()).meta == meta


def test_a_false_colour_table_does_not_hide_the_counts(tmp_path):
    image = Image.fromarray(counts := np.uint8(COUNTS[0] // 4))
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    image.save(tmp_path / "a.bmp")
    assert np.array_equal(open_measurements(tmp_path / "a.bmp", CAMERA)[0], counts)


def test_two_buckets_as_the_channels_of_a_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pairs := COUNTS.reshape(3, 2, 20, 28), imagej=True)
    assert np.array_equal(open_measurements(tmp_path / "a.tif", Camera(MASK, buckets=2)), pairs)


def test_a_folder_of_headerless_frames(tmp_path):
    each("bin", np.ndarray.tobytes)(path := tmp_path / "frames", COUNTS)
    assert np.array_equal(open_measurements(path, CAMERA, format="uint10"), COUNTS)
    with pytest.raises(InputError, match="state their `format`"):
        open_measurements(path, CAMERA)


def test_a_frame_that_is_missing_from_a_folder_is_a_gap(tmp_path):
    GREY["pgm"](path := tmp_path / "frames", COUNTS)
    (path / "cam1_10.pgm").unlink()
    items = list(open_input(path, {"mask": MASK, "fps": 10}, InputSettings()).read())
    assert [(x.sequence, x.sensor_seconds) for x in items] == [(n, n / 10) for n in (0, 1, 3, 4, 5)]


@pytest.mark.parametrize(
    ("stray", "message"), [("dark_1.pgm", "not numbered like"), ("cam1_9.ppm", "several")]
)
def test_another_image_among_the_frames_is_named(tmp_path, stray, message):
    GREY["pgm"](path := tmp_path / "frames", COUNTS)
    (path / stray).write_bytes(netpbm(COUNTS[0]))
    with pytest.raises(InputError, match=message):
        open_measurements(path, CAMERA)


def test_jpeg_is_good_for_frames_but_not_for_measurements(tmp_path):
    each("jpg", lambda x: imagecodecs.jpeg_encode(np.uint8(x // 4)))(path := tmp_path / "clip", RGB)
    assert open_frames(path).shape == RGB.shape
    with pytest.raises(InputError, match="lossy"):
        open_measurements(path, CAMERA)


@pytest.mark.parametrize("across", [1, 3, 6])
@pytest.mark.parametrize("name", ["m.bmp", "m.png", "m.tif", "m.pbm"])
def test_a_mask_in_one_image_is_cut_by_the_size_of_the_frames(tmp_path, name, across):
    sheet = np.block([list(row) for row in MASK.reshape(-1, across, 20, 28)])
    Image.fromarray(sheet.astype(bool)).save(tmp_path / name)
    np.save(tmp_path / "y.npy", COUNTS)
    source = open_input(tmp_path / "y.npy", {"mask": read_mask(tmp_path / name)}, InputSettings())
    assert np.array_equal(source.camera.mask, MASK)
    assert np.array_equal(read_mask(tmp_path / name, size=(20, 28)), MASK)


@pytest.mark.parametrize("name", ["a.npy", "a.mat"])
def test_a_mask_may_be_longer_than_the_exposure(tmp_path, name):
    mask = np.random.default_rng(0).integers(0, 2, (96, 64, 64), np.uint8)
    np.save(tmp_path / "a.npy", mask)
    savemat(tmp_path / "a.mat", {"mask": np.moveaxis(mask, 0, -1)})
    assert np.array_equal(read_mask(tmp_path / name), mask)


@pytest.mark.parametrize("name", ["a.mat", "a.npy", "a.tif", "a.png", "a.mkv", "a.h5", "a.mcap", "a.raw"])
def test_a_git_lfs_pointer_is_named_as_one(tmp_path, name):
    (tmp_path / name).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    for opening in (open_frames, read_mask, open_measurements, lambda path: open_measurements(path, CAMERA)):
        with pytest.raises(InputError, match="Git LFS pointer"):
            opening(tmp_path / name)


@pytest.mark.parametrize("name", ["many.pgm", "headless.tif", "truncated.tif", "big.tif"])
@given(share=st.floats(0, 0.8))
def test_a_cut_stack_is_refused_or_ends_with_a_whole_frame(tmp_path_factory, name, share):
    GREY[name](path := tmp_path_factory.mktemp("cut") / name, COUNTS)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    try:
        frames = open_measurements(path, CAMERA)[:]
    except InputError as error:
        assert name in str(error)
    else:
        assert name == "many.pgm" and np.array_equal(frames, COUNTS[: len(frames)])


def test_recorded_measurements_bring_their_camera_keys_times_and_gaps(tmp_path):
    description = {"kind": "measurements", "frames_per_measurement": 1, **Camera(MASK, black=64).timing}
    file = FrameFile(tmp_path / "y.h5", (20, 28), description, "uint16")
    for sequence in (3, 5):
        file.append(COUNTS[sequence : sequence + 1], sequence, {"sensor_seconds": sequence, "host_ns": 7})
    file.close()
    source = open_input(file.path, {"mask": MASK}, InputSettings())
    labels = [(x.sequence, x.sensor_seconds, x.host_ns, x.notes["cycle"]) for x in source.read()]
    assert labels == [(0, 3, 7, 3), (2, 5, 7, 5)] and source.camera.black == 64


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((None,), {}),
        (("a\0.npy",), {}),
        (("x" * 999,), {}),
        (("y.npy", MASK), {}),
        (("y.npy", CAMERA), {"axis": 0}),
    ],
)
def test_the_api_raises_only_its_own_error(arguments, keywords):
    with pytest.raises(InputError):
        open_measurements(*arguments, **keywords)
