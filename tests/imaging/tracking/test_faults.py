import numpy as np
import pytest
from helpers import raw_entries, running, scene_frames, subframes, write_config
from scipy.ndimage import gaussian_filter

from subframes import Camera, InputError, Reconstructor, make_mask, simulate

SIZE = (128, 128)
FRAMES = scene_frames(8, SIZE)
MASKS = {
    "independent": make_mask((8, *SIZE)),
    "shifted": make_mask((8, *SIZE), "shifted"),
    "grey": 0.1 + 0.8 * gaussian_filter(make_mask((8, *SIZE), "shifted") * 1.0, (0, 0.7, 0.7)),
    "even": make_mask((8, *SIZE), "tiled"),
}


def solve(measurement, mask, **camera):
    return Reconstructor(Camera(mask, **camera), method="gap-tv", steps=1)(measurement)


@pytest.mark.parametrize("kind", ["independent", "shifted", "grey"])
@pytest.mark.parametrize("bayer", [None, "RGGB"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda mask: mask[..., ::-1], "mirrored left to right;"),
        (lambda mask: mask.swapaxes(1, 2), "transposed;"),
        (lambda mask: 1 - mask, "inverted"),
        (lambda mask: np.roll(mask, (50, 60), (1, 2)), "another camera's"),
    ],
)
def test_the_likely_cause_is_named(kind, bayer, spoil, cause):
    camera = Camera(MASKS[kind], bayer=bayer)
    measurement = simulate(scene_frames(8, SIZE, bool(bayer)), camera, noise=0.02)[0]
    with pytest.raises(InputError, match=cause):
        solve(measurement, spoil(MASKS[kind]), bayer=bayer)


@pytest.mark.parametrize("kind", MASKS)
def test_no_false_alarm(kind):
    camera, rng = Camera(MASKS[kind]), np.random.default_rng(0)
    light, noise = simulate(FRAMES, camera)[0], rng.normal(size=SIZE)
    lit_early = FRAMES * (np.arange(8) < 2)[:, None, None]
    measurements = {
        "lit": light,
        "black": 0 * light,
        "dark": 3 * noise,
        "dark, clipped": noise.clip(0).round(),
        "dark, with an unstated black level": 10 + 3 * noise,
        "dim": light / 100 + 3 * noise,
        "dim, with an unstated black level": light / 50 + 64 + 3 * noise,
        "a few photons": rng.poisson(light / 500),
        "flat": simulate(np.full_like(FRAMES, 100), camera, noise=0.02)[0],
        "constant": np.full(SIZE, 255),
        "burnt out": np.minimum(light, 150),
        "a flash": simulate(lit_early, camera)[0],
        "fine texture": simulate(255 * rng.random((8, *SIZE)) ** 4, camera)[0],
        "a checkerboard": simulate(FRAMES * (np.indices(SIZE).sum(axis=0) % 2), camera)[0],
    }
    alarms = []
    for name, measurement in measurements.items():
        try:
            solve(measurement, MASKS[kind])
        except InputError as error:
            alarms.append(f"{name}: {error}")
    assert not alarms


def test_offline_it_stops_and_live_it_goes_on_recording(folder):
    np.save(folder / "y.npy", simulate(scene_frames(24, SIZE), Camera(MASKS["independent"])))
    np.save(folder / "mask.npy", MASKS["independent"][:, ::-1])
    command = ["reconstruct", "y.npy", "--mask", "mask.npy", "-o", "x.mp4"]
    assert "mirrored top to bottom" in subframes(*command, cwd=folder, status=2).stderr and not list(
        folder.glob("x*")
    )
    nodes = {"capture": {"type": "capture.file", "path": "y.npy", "realtime": True}}
    nodes["raw"] = {"type": "record.raw", "input": "capture", "directory": "raw"}
    nodes["solve"] = {"type": "reconstruct", "input": "capture"}
    with running("run", write_config(folder, nodes), cwd=folder) as run:
        assert run.status() == 0
    assert "mirrored" in run.events("unhealthy")[0]["problem"] and len(raw_entries(folder / "raw")) == 3
