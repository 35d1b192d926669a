"""A whole graph on the CPU stands for one on a GPU: its frames stay in ONNX Runtime's values."""

import numpy as np
import pytest
from helpers import scene_frames

from subframes import Camera, make_mask, simulate
from subframes.imaging.decoding.decoder import Decoder, numbered
from subframes.imaging.isp.tone_mapping import DisplaySettings, ToneMapper
from subframes.imaging.solvers.net import gpu, runner, solver
from subframes.imaging.solvers.net.gpu import display
from subframes.imaging.solvers.settings import SolverSettings

on_gpu = pytest.param("cuda", marks=pytest.mark.skipif(not gpu.first_gpu_name(), reason="no GPU"))


def filmed(subframes, size, provider="cpu", **keys):
    camera = Camera(make_mask((subframes, *size)), **keys)
    settings = SolverSettings(precision="fp16", provider=provider, track=False, check_mask=False)
    measurements = simulate(scene_frames(2 * subframes, size), camera)
    return Decoder(camera, settings, parallel=1), measurements


def shown(decoder, measurement, tone_mapper):
    solution = decoder.solve(decoder.track(measurement), for_display=True)
    frames = np.zeros(decoder.camera.solved_shape, np.uint8)
    for _, top, left, values in solution.encoded(tone_mapper):
        frames[:, top : top + values.shape[1], left : left + values.shape[2]] = values
    return frames, solution


def tone_mappers():
    return [ToneMapper(DisplaySettings(), "linear") for _ in range(2)]


@pytest.mark.parametrize("provider", ["cpu", on_gpu])
@pytest.mark.parametrize(("subframes", "size"), [(5, (21, 150)), (19, (20, 24))])
def test_the_device_gives_the_hosts_picture(monkeypatch, provider, subframes, size):
    monkeypatch.setattr(solver, "MOST_SIDE", 112)
    decoder, measurements = filmed(subframes, size, provider, order="alternate")
    measurements[:, 9, 11] *= 6  # A hot pixel must not dim the video.
    own, hosts = tone_mappers()
    for measurement in numbered(measurements, decoder.camera):
        frames, solution = shown(decoder, measurement, own)
        assert solution.on_device
        assert np.abs(frames.astype(int) - decoder(measurement).frames(hosts)).max() <= 1
        assert own.scale == pytest.approx(hosts.scale, rel=1e-3)


def test_one_nan_on_the_device_is_noticed(monkeypatch):
    decoder, measurements = filmed(8, (16, 16))
    run = runner.BoundRunner.run

    def spoilt(self, *arguments):
        run(self, *arguments)
        frames = self.outputs[0].numpy().copy()
        frames[0, 3, 5, 5] = np.nan
        self.outputs[0].update_inplace(frames)

    decoder.prepare()
    monkeypatch.setattr(runner.BoundRunner, "run", spoilt)
    frames, solution = shown(decoder, next(numbered(measurements, decoder.camera)), tone_mappers()[0])
    assert solution.method.startswith("bayes") and "NaN" in solution.method and frames.std() > 10


def test_a_device_that_maps_wrongly_leaves_it_to_the_host(monkeypatch):
    monkeypatch.setattr(display, "_ENCODE", display._ENCODE.replace("Mul(frames", "Add(frames"))
    decoder, measurements = filmed(8, (16, 16))
    measurement, (own, hosts) = next(numbered(measurements, decoder.camera)), tone_mappers()
    frames, solution = shown(decoder, measurement, own)
    assert not solution.on_device and np.array_equal(frames, decoder(measurement).frames(hosts))
