import pickle
from contextlib import closing

import numpy as np
import pytest
from helpers import scene_frames
from hypothesis import given
from hypothesis import strategies as st

from subframes import Camera, InputError, Reconstructor, make_mask, psnr, reconstruct, simulate
from subframes.imaging.decoding import unpack
from subframes.imaging.decoding.decoder import Decoder, numbered
from subframes.imaging.simulation.simulator import simulated_camera
from subframes.imaging.solvers.auto import AutoSolver
from subframes.imaging.solvers.base import Tile
from subframes.imaging.solvers.gap_tv import GapTvSolver
from subframes.imaging.solvers.settings import SolverSettings
from subframes.imaging.tracking.state import WrongMaskError

SIZE = (64, 96)
MASK, FRAMES = make_mask((8, *SIZE)), scene_frames(40, SIZE)
DMD = {"rig": "dmd", "bits": None}
QUICK = {"method": "gap-tv", "steps": 15, "threads": 1}


@pytest.mark.parametrize(("method", "drift"), [("auto", (0.3, 0.4)), ("bayes", (-2.3, 2.6))])
def test_drift_costs_little_and_the_sensors_own_faults_stay_put(method, drift):
    rig = DMD | {"gain_spread": 0.05, "hot_pixels": 0.01, "drift_over": 1, "lost": [0]}
    camera = simulated_camera(Camera(MASK), **rig)
    steady, moved = (simulate(FRAMES[:16], Camera(MASK), **rig, drift=x) for x in ((0, 0), drift))
    untracked = {"track": False, "check_mask": False}
    cases = (steady, untracked), (steady, {}), (moved, {}), (moved, untracked)
    best, tracked, followed, ignored = (
        psnr(reconstruct(x, camera, method=method, threads=1, **keys), FRAMES[8:16]).mean()
        for x, keys in cases
    )
    assert tracked == best and followed > best - 1.5 and ignored < followed - 1.5


def test_any_worker_in_any_order_agrees_with_one_process():
    design = Camera(make_mask((16, *SIZE)), subframes=8, order="cycle")
    rig = DMD | {"drift": (1, -1), "drift_over": 3, "lost": [0]}
    camera, settings = simulated_camera(design, **rig), SolverSettings(**QUICK)
    stream = list(numbered(simulate(FRAMES, design, **rig) + 100, camera))
    with closing(Decoder(camera, settings, parallel=2)) as pool:
        results = list(pool.decode(stream))
    client, worker = Decoder(camera, settings), Decoder(camera, settings, parallel=1)
    sent = pickle.loads(pickle.dumps([client.track(x) for x in stream]))
    for tracked, wanted in reversed(list(zip(sent, results, strict=True))):
        got = worker(tracked)
        assert got.notes == wanted.notes and np.array_equal(got.frames(), wanted.frames())
    assert len({str(x.notes["camera_state"]["shift"]) for x in results}) == 3
    assert [x.notes["camera_state"].get("position", 0) for x in results] == [1, 0, 1, 0]


def test_the_camera_can_change_within_a_stream():
    cameras = [Camera(MASK)] * 2 + [Camera(make_mask((8, *SIZE), seed=1), black=50)] * 2
    data = [simulate(FRAMES[:8], camera)[0] for camera in cameras]
    stream = [
        x._replace(camera=camera) for x, camera in zip(numbered(data, cameras[0]), cameras, strict=True)
    ]
    with closing(Decoder(cameras[0], SolverSettings(**QUICK), parallel=2)) as decoder:
        for result, counts, camera in zip(decoder.decode(stream), data, cameras, strict=True):
            assert np.array_equal(result.frames(), reconstruct(counts, camera, **QUICK))


def test_a_wrong_mask_stops_a_file_and_marks_a_live_stream():
    camera = Camera(MASK[:, ::-1])
    (measurement,) = numbered(simulate(FRAMES[:8], Camera(MASK)), camera)
    with pytest.raises(WrongMaskError, match="measurement 0: it seems to be mirrored") as caught:
        Decoder(camera, SolverSettings(**QUICK))(measurement)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert (
        "mirrored" in Decoder(camera, SolverSettings(**QUICK), is_live=True)(measurement).notes["wrong_mask"]
    )


@pytest.mark.parametrize("keys", [{}, {"bayer": "GRBG"}, {"buckets": 2, "gain": (1, 2)}])
def test_the_flat_field_is_divided_out(keys):
    camera = Camera(MASK, flat=np.linspace(0.6, 1.3, MASK[0].size).reshape(SIZE), black=30, **keys)
    frames = reconstruct(simulate(np.full((8, *SIZE), 100.0), camera), camera, method="gap-tv")
    assert np.abs(frames.mean(axis=(0, 2)) - 100).max() < 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x * 50,
        lambda x: x + np.random.default_rng(0).normal(0, 1, x.shape).astype(np.float32),
        lambda x: np.where(np.arange(x.size).reshape(x.shape) == 101, np.nan, x),
    ],
)
def test_a_diverged_result_is_never_given_out(monkeypatch, spoil):
    real = GapTvSolver.solve_tiles
    monkeypatch.setattr(
        GapTvSolver, "solve_tiles", lambda *x: [Tile(0, 0, 0, spoil(real(*x)[0].frames))], raising=False
    )
    with pytest.raises(InputError, match="diverged on measurement 0"):
        reconstruct(simulate(FRAMES[:8], Camera(MASK)), Camera(MASK), **QUICK)


def test_auto_falls_back_from_a_diverged_result_and_says_so(monkeypatch):
    solve = Reconstructor(Camera(MASK), threads=1)
    monkeypatch.setattr(AutoSolver, "solve_tiles", lambda *_: [Tile(0, 0, 0, -np.ones(MASK.shape, "f4"))])
    assert psnr(solve(simulate(FRAMES[:8], Camera(MASK))[0]), FRAMES[:8]).mean() > 20
    assert solve.notes["method"].startswith("gap-tv") and solve.notes["method"].endswith("diverged")


@pytest.mark.parametrize("method", ["auto", "bayes", "gap-tv"])
def test_noise_around_black_is_not_taken_for_divergence(method):
    solve = Reconstructor(simulated_camera(Camera(MASK), rig="piezo"), method=method, threads=1)
    rng = np.random.default_rng(0)
    for dark in (rng.normal(0, 3, SIZE), rng.normal(0, 1, SIZE).clip(0).round(), rng.poisson(0.02, SIZE)):
        solve(dark)
        assert "diverged" not in solve.description


@given(
    st.sampled_from([1, -1, 2, -2, 3]),
    st.sampled_from([1, -1]),
    st.integers(1, 70),
    st.integers(0, 70),
    st.booleans(),
)
def test_tiles_of_any_strides_are_unpacked(step, direction, left, right, streams):
    source = np.random.default_rng(left).normal(size=(2, 3, 5, 3 * (left + right))).astype(np.float32)
    whole = source[:, ::direction, ::direction, ::step][..., : left + right]
    tiles = [
        Tile(p, 0, x.start, whole[p][..., x]) for p in (1, 0) for x in (slice(0, left), slice(left, None))
    ]
    out, scales = np.zeros(31 * (left + right), np.float32)[left + right :], np.float32([2, 3])
    out = out.reshape(3, 2, 5, -1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unpack, "_LEAST_STREAMED_BYTES", 0 if streams else 2**30)
        assert unpack.unpack(tiles, scales, out)
        assert np.array_equal(out, (whole * scales[:, None, None, None]).swapaxes(0, 1))
        whole[1, 2, 3, (7 * right) % (left + right)] = np.nan if streams else -np.inf
        assert not unpack.unpack(tiles, scales, out)


def test_rgb_measurements_are_solved_channel_by_channel():
    camera, gains = Camera(MASK), np.float32([1, 0.5, 0.25])
    grey = simulate(FRAMES[:8], camera)[0]
    wanted = reconstruct(grey, camera, **QUICK)[..., None] * gains
    assert np.allclose(reconstruct(grey[..., None] * gains, camera, **QUICK), wanted, atol=0.01)


def test_a_reconstructor_numbers_its_measurements_unless_told():
    camera = Camera(MASK, order="alternate")
    measurements, solve = simulate(FRAMES[:16], camera), Reconstructor(camera, **QUICK)
    frames = np.concatenate([solve(x) for x in measurements])
    assert np.array_equal(frames, reconstruct(measurements, camera, **QUICK))
    assert (
        np.array_equal(solve(measurements[1], 7), frames[8:]) and solve.notes["camera_state"]["position"] == 1
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda camera: Reconstructor(camera, method="bayse"), "method: .* did you mean `bayes`"),
        (lambda camera: Reconstructor(camera, step=3), "step: unknown key; did you mean `steps`"),
        (lambda camera: reconstruct(np.zeros(SIZE), camera, threads=0), "threads: should be"),
        (lambda camera: reconstruct(np.zeros(SIZE), MASK), "should be a `subframes.Camera"),
        (lambda camera: reconstruct(np.zeros(SIZE)), "should be a `subframes.Camera"),
        (lambda camera: reconstruct("y.npy", camera), "array of real numbers"),
        (lambda camera: reconstruct([np.zeros(SIZE), np.zeros(3)], camera), "one shape"),
        (lambda camera: reconstruct(np.zeros(SIZE[::-1]), camera), "transposed"),
        (lambda camera: reconstruct(np.full(SIZE, np.inf), camera, **QUICK), "NaN or infinite"),
        (lambda camera: Reconstructor(camera, **QUICK).with_posterior(np.zeros(SIZE)), "no posterior"),
    ],
)
def test_the_api_raises_only_its_own_errors(call, message):
    with pytest.raises(InputError, match=message):
        call(Camera(MASK))
