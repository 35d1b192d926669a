"""Every output format, as the tools of analysis read it and as the product reads it back."""

import json
import math
import resource

import av
import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageSequence
from scipy.io import loadmat

from subframes import InputError, RunError, open_frames
from subframes.imaging.files import array_writer
from subframes.imaging.files.frame_times import FrameClock
from subframes.imaging.files.frame_writer import FrameFile, claim_partial
from subframes.imaging.files.outputs import check_frame_output, output_format
from subframes.imaging.files.sidecar import read_sidecar, sidecar_path
from subframes.imaging.files.stacks import tiff
from subframes.imaging.files.video.reader import read_video
from subframes.imaging.files.video.settings import VideoSettings
from subframes.imaging.isp.srgb import srgb_to_linear
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper

# Four subframes fill the first half of each exposure, and the third measurement is lost.
DESCRIPTION = {"kind": "subframes", "subframes": 4, "subframe_seconds": 0.0025, "camera": {"fps": 50}}
SEQUENCES, START = (0, 1, 3), 1_800_000_000
TIMES = np.add.outer(np.multiply(SEQUENCES, 0.02), np.arange(4) * 0.0025).ravel()
SHAPES = [(5, 7), (5, 7, 3)]


def scene(shape, brightness=(900, 1000, 1100)):
    frames = np.random.default_rng(0).random((3, 4, *shape))
    return np.float32(np.concatenate([x * level for x, level in zip(frames, brightness, strict=True)]))


def start(folder, name, frames, description=DESCRIPTION, **keywords):
    partial = claim_partial(folder / name, output_format(name) == "images")
    file = FrameFile(partial, frames.shape[1:], description, frames.dtype.name, **keywords)
    for sequence, part in zip(SEQUENCES, np.split(frames, 3), strict=True):
        clocks = {"sensor_seconds": 77 + sequence / 50, "host_ns": START * 10**9 + sequence * 2 * 10**7}
        file.append(part[:1], sequence, clocks)
        file.append(part[1:], None, {})
    return file


def write(folder, name, frames, overwrite=False, **keywords):
    start(folder, name, frames, **keywords).move_to(folder / name, overwrite)
    return folder / name


@pytest.mark.parametrize("shape", SHAPES)
def test_a_tiff_stack_has_its_scale_interval_and_times(tmp_path, shape):
    path = write(tmp_path, "a.tif", frames := scene(shape))
    with tifffile.TiffFile(path) as file:
        stored, facts, axes = file.asarray(), file.imagej_metadata, file.series[0].axes
    assert (stored.dtype, axes) == (np.uint16, "TCYX" if shape[2:] else "TYX")
    assert facts["scale"] == facts["c1"] == read_sidecar(sidecar_path(path))[0]["scale"] == 1 / 16
    values = (np.moveaxis(stored, 1, -1) if shape[2:] else stored) / 16
    assert np.abs(values - frames).max() <= 1 / 32 and np.array_equal(open_frames(path)[:], values)
    assert facts["Ranges"][-1] == pytest.approx(stored.max(), abs=1)
    assert (facts["finterval"], facts["start"]) == (0.005, "2027-01-15T08:00:00.000000Z")
    assert np.allclose([float(x[:-2]) for x in facts["Labels"][:: math.prod(shape[2:])]], TIMES, atol=1e-7)
    with Image.open(path) as image:  # It knows nothing of ImageJ, and needs a page for each image.
        assert np.array_equal(
            [np.asarray(x) for x in ImageSequence.Iterator(image)], stored.reshape(-1, 5, 7)
        )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("limit", [4500, 5000])
def test_a_long_tiff_stack_takes_the_layout_of_imagej(tmp_path, monkeypatch, shape, limit):
    whole = tifffile.imread(write(tmp_path, "short.tif", scene(shape)))
    monkeypatch.setattr(tiff, "MOST_TIFF_BYTES", limit)
    with tifffile.TiffFile(path := write(tmp_path, "long.tif", scene(shape))) as file:
        assert len(file.pages) == 1 and np.array_equal(file.asarray(), whole)
    assert np.array_equal(open_frames(path)[:], open_frames(tmp_path / "short.tif")[:])


@pytest.mark.parametrize("name", ["a.tif", "images/"])
@given(exponents=st.lists(st.none() | st.floats(-8, 8), min_size=3, max_size=3))
def test_16_bits_hold_any_brightness_on_one_scale(tmp_path_factory, name, exponents):
    frames = scene((5, 7), [0 if x is None else 10**x for x in exponents])
    values = open_frames(write(tmp_path_factory.mktemp("bright"), name, frames))[:]
    assert np.abs(values - frames).max() <= frames.max() / 2**13


def test_values_below_black_are_counted_and_never_wrap(tmp_path):
    path = write(tmp_path, "a.tif", frames := scene((5, 7)) - 300)
    assert np.abs(open_frames(path)[:] - frames.clip(0)).max() < 0.04
    assert read_sidecar(sidecar_path(path))[0]["negative_values"] == np.sum(frames < 0)
    with pytest.raises(InputError, match="hold nan"):
        write(tmp_path, "b.tif", frames * np.nan)


@pytest.mark.parametrize("name", ["a.tif", "images/", "a.h5", "a.mat", "a.npy"])
def test_counts_are_stored_untouched(tmp_path, name):
    counts = np.uint16(scene((5, 7)) * 59)
    back = open_frames(write(tmp_path, name, counts))
    assert back.dtype == np.uint16 and np.array_equal(back, counts)


@pytest.mark.parametrize("shape", SHAPES)
def test_numbered_images_carry_their_scale_and_time(tmp_path, shape):
    paths = sorted(write(tmp_path, "take.1/", frames := scene(shape, (1, 900, 900))).iterdir())
    assert len(paths) == 12
    for path, frame, time in zip(paths, frames, TIMES, strict=True):
        with tifffile.TiffFile(path) as file:
            facts, stored = json.loads(file.pages.first.description), file.asarray()
        assert stored.dtype == np.uint16 and np.abs(stored * facts["scale"] - frame).max() < 0.04
        assert facts["time"] == pytest.approx(time)


@pytest.mark.parametrize("shape", SHAPES)
def test_hdf5_is_exact_and_has_each_time(tmp_path, shape):
    with h5py.File(path := write(tmp_path, "a.h5", frames := scene(shape) - 5)) as file:
        assert np.array_equal(file["frames"], frames) and np.allclose(file["time"], TIMES, atol=1e-9)
        assert np.allclose(file["unix_time"][:] - START, TIMES, atol=1e-6)
        assert file.attrs["frame_interval"] == 0.005
    assert np.array_equal(open_frames(path), frames)


@pytest.mark.parametrize("shape", SHAPES)
def test_matlab_is_exact_and_time_last_in_both_versions(tmp_path, monkeypatch, shape):
    variables = loadmat(short := write(tmp_path, "a.mat", frames := scene(shape) - 5))
    assert np.array_equal(variables["frames"], np.moveaxis(frames, 0, -1))
    assert np.allclose(variables["time"][:, 0], TIMES) and variables["frame_interval"] == 0.005
    monkeypatch.setattr(array_writer, "MAX_BUNDLE_BYTES", frames.nbytes // 2)
    with h5py.File(long := write(tmp_path, "b.mat", frames)) as file:
        assert np.array_equal(file["frames"][:].T, variables["frames"]) and np.allclose(file["time"], TIMES)
        assert file["frames"].attrs["MATLAB_class"] == b"single"
    with pytest.raises(NotImplementedError, match=r"v7\.3"):  # SciPy knows it by its header.
        loadmat(long)
    assert np.array_equal(open_frames(short), frames) and np.array_equal(open_frames(long), frames)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("name", ["a.tif", "a.h5", "a.mat"])
def test_what_a_crash_leaves_can_be_read(tmp_path, name):
    file = start(tmp_path, name, frames := scene((5, 7)))
    file.sync()
    (copy := tmp_path / f"copy-{name}").write_bytes(file.path.read_bytes())
    file.remove()
    assert np.abs(open_frames(copy)[:] - frames).max() < 0.04 and list(tmp_path.iterdir()) == [copy]


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.h5", "a.mat", "long.mat"])
def test_a_full_disk_is_an_os_error_and_leaves_nothing(tmp_path, monkeypatch, name):
    monkeypatch.setattr(array_writer, "MAX_BUNDLE_BYTES", 10**5 if name == "long.mat" else 10**9)
    file = FrameFile(claim_partial(tmp_path / name), (256, 256), DESCRIPTION)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**23, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            for sequence in range(99):
                file.append(np.ones((4, 256, 256), "f4"), sequence, {})
        file.remove()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("shape", SHAPES)
def test_lossless_video_keeps_16_bits_and_counts_what_it_clips(tmp_path, shape):
    display, frames = ToneMapper(DisplaySettings(scale=1000), "linear"), scene((33, 47, *shape[2:]))
    path = write(tmp_path, "a.mkv", frames, video=VideoSettings(codec="ffv1"), display=display)
    assert np.abs(1000 * srgb_to_linear(open_frames(path)[:] / 65535) - frames.clip(0, 1000)).max() < 0.02
    clipped = [line.get("clipped") for line in read_sidecar(sidecar_path(path))[1:]]
    assert clipped == [None, None, np.sum(frames[8] > 999.99)]


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_lossless_video_of_measurements_holds_their_counts(tmp_path, dtype):
    counts, raw = (scene((33, 47)) / 5).astype(dtype), DESCRIPTION | {"kind": "measurements"}
    path = write(tmp_path, "a.mkv", counts, description=raw, video=VideoSettings(codec="ffv1"))
    assert np.array_equal(open_frames(path), counts)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("a.mov", "h264"), ("a.mkv", "ffv1")])
def test_a_video_says_when_and_how_fast_it_was_filmed(tmp_path, name, codec):
    path = write(tmp_path, name, np.zeros((12, 33, 48), np.uint8), video=VideoSettings(codec=codec))
    with av.open(path) as container:
        tags, stream = {k.lower(): v for k, v in container.metadata.items()}, container.streams.video[0]
        assert tags["creation_time"] == "2027-01-15T08:00:00.000000Z"
        assert "at 200 frames per second" in tags["comment"]
        assert (stream.codec_context.color_trc, stream.codec_context.color_primaries) == (13, 1)
    assert open_frames(path).shape == (12, 33, 48)


def test_the_time_in_the_picture_changes_only_a_corner(tmp_path):
    frames, video = np.full((12, 120, 200), 99, np.uint8), VideoSettings(codec="ffv1", bits=8, show_time=True)
    shown = np.stack(list(read_video(write(tmp_path, "a.mkv", frames, video=video), colour=False)))
    assert np.all(shown[:, 30:] == 99) and np.all(frames == 99) and shown.max() > 200
    assert len({x[:13].tobytes() for x in shown}) == len({x[13:].tobytes() for x in shown}) == 12


@pytest.mark.parametrize(
    ("sensor", "host", "expected"),
    [
        ([5, 5.021, 5.06], [9, 1, 2], [0, 0.021, 0.06]),  # The wall clock jumps.
        ([5, 5.02, 0.3], [1, 1.02, 61.02], [0, 0.02, 60.02]),  # The sensor's clock starts again.
        ([None] * 3, [1, 1.001, 1.07], [0, 0.01, 0.07]),  # Two arrive together.
        ([None] * 3, [9, 9.02, 1], [0, 0.02, 0.06]),
        ([None] * 3, [0, 0, 0], [0, 0.02, 0.06]),
    ],
)
def test_every_frame_has_a_time_that_never_runs_backwards(sensor, host, expected):
    clock, times = FrameClock(DESCRIPTION), []
    for sequence, seconds, moment in zip(SEQUENCES, sensor, host, strict=True):
        notes = clock.begin(sequence, {"sensor_seconds": seconds, "host_ns": round(moment * 1e9)})
        assert notes.get("sensor_seconds", seconds) is not None
        times.append(clock.next_frames(4).elapsed)
    assert np.allclose(np.array(times)[:, 0], expected) and np.diff(np.ravel(times)).min() > 0.0024


def test_overwriting_spares_what_the_product_did_not_write(tmp_path):
    folder = write(tmp_path, "out/", frames := scene((5, 7)))
    with pytest.raises(InputError, match="already holds images"):
        check_frame_output(folder, "images", overwrite=False)
    (folder / "notes.txt").write_text("mine")
    write(tmp_path, "out/", np.tile(frames, (2, 1, 1)), overwrite=True)
    write(tmp_path, "out/", frames, overwrite=True)
    assert len(open_frames(folder)) == 12 and (folder / "notes.txt").read_text() == "mine"
    (folder / "00000012.tif").write_text("mine")
    (tmp_path / "a.npy.jsonl").write_text('{"mine": 1}\n')
    for name, message in [("out/", "other images"), ("a.npy", "in the way")]:
        with pytest.raises(RunError, match=message):
            write(tmp_path, name, frames, overwrite=True)
    assert (folder / "00000012.tif").read_text() == "mine" and "mine" in (
        tmp_path / "a.npy.jsonl"
    ).read_text()


def test_a_sidecar_without_its_output_is_not_replaced_unasked(tmp_path):
    write(tmp_path, "a.npy", scene((5, 7))).unlink()
    with pytest.raises(InputError, match=r"a\.npy\.jsonl already exists"):
        check_frame_output(tmp_path / "a.npy", "npy", overwrite=False)
    check_frame_output(tmp_path / "a.npy", "npy", overwrite=True)


VERSION_1_SIDECAR = b"""{"subframes_sidecar": 1, "frame_shape": [4, 4], "kind": "subframes", "subframes": 8}
{"sequence": 0, "first_frame": 0, "method": "gap-tv", "sensor_seconds": null}
{"gap": 1, "length": 2, "dropped_at": "recording"}
{"sequence": 3, "first_frame": 8, "method": "gap-tv", "sensor_seconds": 0.1}
"""


@given(st.integers(0, len(VERSION_1_SIDECAR)), st.sampled_from([0, 9, 999]), st.booleans())
def test_a_sidecar_is_read_up_to_the_damage_of_a_power_cut(tmp_path_factory, cut, zeros, goes_on):
    path, rest = tmp_path_factory.mktemp("cut") / "a.jsonl", VERSION_1_SIDECAR[cut + zeros :]
    path.write_bytes(VERSION_1_SIDECAR[:cut] + bytes(zeros) + (rest if goes_on and zeros else b""))
    end = cut + (not zeros)  # A line that lacks only its line feed is whole.
    whole = [json.loads(x) for x in VERSION_1_SIDECAR[:end].split(b"\n")[:-1]]
    if whole:
        assert read_sidecar(path) == whole
    else:
        with pytest.raises(InputError, match="damaged"):
            read_sidecar(path)
