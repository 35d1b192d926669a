import av
import h5py
import numpy as np
import pytest
from helpers import scene_frames
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from subframes import Camera, InputError, make_mask, open_frames, open_measurements, psnr, read_mask
from subframes.imaging.files.array_writer import ArrayWriter, save_arrays
from subframes.imaging.files.video.reader import count_video_frames, read_video
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.files.video.writer import VideoWriter

MASK = make_mask((4, 6, 10))
MEASUREMENTS = np.random.default_rng(0).integers(0, 4096, (3, 6, 10)).astype(np.uint16)


def save_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def save_matlab_7_3(path, array):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["meas"] = array.transpose(0, 2, 1)


FORMS = {
    "plain.npy": save_npy,
    "Größe 2.NPY": save_npy,
    "fortran.npy": lambda path, array: save_npy(path, np.asfortranarray(array)),
    "big-endian.npy": lambda path, array: save_npy(path, array.astype(">u2")),
    "named.npz": lambda path, array: np.savez(path, meas=array, mask=MASK),
    "unnamed.npz": lambda path, array: np.savez_compressed(path, array),
    "v5.mat": lambda path, array: savemat(path, {"meas": np.moveaxis(array, 0, -1), "mask": 1}),
    "v7.3.mat": save_matlab_7_3,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_the_same(tmp_path, name):
    FORMS[name](tmp_path / name, MEASUREMENTS)
    stack = open_measurements(tmp_path / name, Camera(MASK))
    assert stack.dtype == np.uint16 and np.array_equal(list(stack), MEASUREMENTS)


@pytest.mark.parametrize("name", ["plain.npy", "named.npz", "v5.mat", "v7.3.mat"])
@given(share=st.floats(0, 0.6))
def test_a_cut_file_is_refused_by_name(tmp_path_factory, name, share):
    path = tmp_path_factory.mktemp("cut") / name
    FORMS[name](path, MEASUREMENTS)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match=name):
        open_measurements(path, Camera(MASK))[:]


def test_one_measurement_may_lack_its_first_axis(tmp_path):
    savemat(tmp_path / "a.mat", {"meas": MEASUREMENTS[0]})
    assert np.array_equal(open_measurements(tmp_path / "a.mat", Camera(MASK))[:], MEASUREMENTS[:1])


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (MEASUREMENTS.swapaxes(1, 2), "transposed"),
        (MEASUREMENTS[:, :4], "is 4x10, but the mask is for 6x10"),
        (np.stack([MEASUREMENTS] * 2, axis=1), "buckets: 2"),
        (MEASUREMENTS[:0], "no images"),
        (MEASUREMENTS * 1j, "real numbers"),
        (np.array([[{}]]), "not a .npy"),
    ],
)
def test_wrong_contents_name_their_cause(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        open_measurements(tmp_path / "a.npy", Camera(MASK))


@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_two_bucket_colour_bundles_come_back(tmp_path, suffix):
    rng, path = np.random.default_rng(0), tmp_path / f"a{suffix}"
    saved = {
        "mask": rng.random((2, 4, 6, 10)),
        "meas": rng.random((3, 2, 6, 10)),
        "orig": rng.random((12, 6, 10, 3)),
    }
    save_arrays(path, saved)
    assert np.array_equal(read_mask(path), saved["mask"])
    assert np.array_equal(open_measurements(path, Camera(saved["mask"]))[:], saved["meas"])
    assert np.array_equal(open_frames(path)[:], saved["orig"])


def test_an_array_is_valid_after_every_append(tmp_path):
    writer = ArrayWriter(tmp_path / "a.npy", (2,), "float32")
    for length in (1, 9, 99_990):
        writer.append(np.full((length, 2), length))
        assert np.load(tmp_path / "a.npy")[-length:].tolist() == [[length] * 2] * length
    writer.close()
    assert len(np.load(tmp_path / "a.npy")) == 100_000


def write_video(path, frames, **settings):
    writer = VideoWriter(path, frames.shape[1:], VideoSettings(**settings), threads=1)
    writer.append(frames)
    writer.close()


@pytest.mark.parametrize("shape", [(5, 33, 47), (5, 33, 47, 3)])
@pytest.mark.parametrize("bits", [8, 16])
def test_ffv1_is_lossless(tmp_path, shape, bits):
    frames = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    write_video(tmp_path / "a.mkv", frames, codec="ffv1", bits=bits)
    assert np.array_equal(list(read_video(tmp_path / "a.mkv", colour=len(shape) == 4)), frames)


@pytest.mark.parametrize("colour", [(200, 40, 30), (20, 180, 60), (0, 0, 0), 255, 128, 0])
@pytest.mark.parametrize(("size", "layout"), [((34, 48), "yuv420p"), ((33, 47), "yuv444p")])
def test_h264_keeps_colours_and_size_and_is_what_players_expect(tmp_path, colour, size, layout):
    path, frames = tmp_path / "take:2 %d.mp4", np.full((5, *size, *np.shape(colour)), colour, np.uint8)
    write_video(path, frames)
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.colorspace) == ("h264", layout, 1)
        assert (codec.height, codec.width) == size
        assert container.streams.video[0].frames == count_video_frames(path) == 5
    assert np.abs(np.stack(list(read_video(path, colour=True))).astype(int) - colour).max() <= 3


def test_video_is_scaled_and_cropped_to_a_size(tmp_path):
    frames = scene_frames(2, (64, 128)).astype(np.uint8)
    write_video(tmp_path / "a.mkv", frames, codec="ffv1")
    expected = frames[:, :, 32:96].reshape(2, 32, 2, 32, 2).mean(axis=(2, 4))
    assert psnr(np.stack(list(read_video(tmp_path / "a.mkv", False, (32, 32)))), expected).min() > 35
