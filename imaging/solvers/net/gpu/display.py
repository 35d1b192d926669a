"""Turns a network's frames into 8-bit video on the device that holds them, so that no floats come back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from subframes.imaging.isp.tone_mapping import CURVE_STEPS, DisplaySettings, ToneMapper
from subframes.imaging.solvers.base import DeviceFrames, Tile
from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.packing import Layout

# `frames` has the subframes that the knots stand for.
_START = """
<ir_version: 8, opset_import: ["" : 17]>
display (float[1, K, H, W] knots, float[T, K, 1, 1] basis{inputs}) => ({outputs}) {{
    frames = Conv(knots, basis)
    {nodes}
}}
"""
# The sum shows any NaN. The sample's step is odd, so as not to keep time with a tiled mask.
_SAMPLE = _START.format(
    inputs="",
    outputs="float[1, T, h, w] sample, float total",
    nodes="""
    first = Constant<value_ints = [0, 0]>()
    end = Constant<value_ints = [1000000, 1000000]>()
    axes = Constant<value_ints = [2, 3]>()
    steps = Constant<value_ints = [7, 7]>()
    sample = Slice(frames, first, end, axes, steps)
    total = ReduceSum<keepdims = 0>(frames)
    """,
)
# Two frames tell `sample_of` all that it asks: each pixel's peak, and whether that lasts.
_HIGHLIGHTS = _START.format(
    inputs="",
    outputs="float[1, 2, H, W] highlights",
    nodes="""
    time = Constant<value_ints = [1]>()
    half = Constant<value_float = 0.5>()
    once = Constant<value_float = 1.5>()
    zero = Constant<value_float = 0.0>()
    peaks = ReduceMax<axes = [1]>(frames)
    halves = Mul(peaks, half)
    is_lit = Greater(frames, halves)
    lit = Cast<to = 1>(is_lit)
    count = ReduceSum(lit, time)
    lasts = Greater(count, once)
    lasting = Where(lasts, peaks, zero)
    highlights = Concat<axis = 1>(peaks, lasting)
    """,
)
_ENCODE = _START.format(
    inputs=", float[1] gain, uint8[S] curve",
    outputs="uint8[1, T, H, W] encoded",
    nodes=f"""
    half = Constant<value_float = 0.5>()
    zero = Constant<value_float = 0.0>()
    last = Constant<value_float = {CURVE_STEPS}.0>()
    scaled = Mul(frames, gain)
    shifted = Add(scaled, half)
    places = Clip(shifted, zero, last)
    indices = Cast<to = 6>(places)
    encoded = Gather(curve, indices)
    """,
)


class DeviceDisplay(DeviceFrames):
    """Reads `images`, which are a runner's outputs `(1, K, H', W')`, wherever they are after each run.

    It raises `ProviderError` unless the device maps a test picture as the host does.
    """

    def __init__(self, provider: str, threads: int, images: Sequence[Any], layout: Layout) -> None:
        self._layout, self._basis = layout, np.ascontiguousarray(layout.basis[..., None, None], np.float32)
        provider = "cpu" if provider == "cpu" else "cuda"  # These few operators are not worth an engine.
        self._sample, self._highlights, self._encode = (
            providers.open_session(onnx.parser.parse_model(text).SerializeToString(), provider, threads, {})
            for text in (_SAMPLE, _HIGHLIGHTS, _ENCODE)
        )
        self._check(providers.DEVICES[provider], images[0].shape()[1])
        self._images = images

    def look(self) -> None:
        """Takes the `sample` of the latest run."""
        samples, totals = zip(*self._run(self._sample, self._images), strict=True)
        self.sample = np.concatenate(samples, axis=2)[0]
        if not np.isfinite(totals).all():
            self.sample[...] = np.nan

    def highlights(self) -> list[Tile]:
        return self._layout.tiles_of_subframes([x[0] for (x,) in self._run(self._highlights, self._images)])

    def encoded(self, gain: float, curve: np.ndarray) -> list[Tile]:
        parts = self._run(self._encode, self._images, gain=np.full(1, gain, np.float32), curve=curve)
        return self._layout.tiles_of_subframes([x[0] for (x,) in parts])

    def _run(self, session: Any, images: Sequence[Any], **inputs: np.ndarray) -> list[list[np.ndarray]]:
        results = []
        for image in images:
            binding = session.io_binding()
            binding.bind_ortvalue_input("knots", image)
            for name, values in (inputs | {"basis": self._basis}).items():
                binding.bind_cpu_input(name, values)
            for output in session.get_outputs():
                binding.bind_output(output.name, "cpu")
            session.run_with_iobinding(binding)
            results.append([value.numpy() for value in binding.get_outputs()])
        return results

    def _check(self, device: str, knots: int) -> None:
        picture = np.random.default_rng(0).uniform(-0.1, 1.1, (1, knots, 32, 32)).astype(np.float32)
        images = [providers.onnx_runtime().OrtValue.ortvalue_from_numpy(picture, device, 0)]
        frames, display = (
            np.tensordot(self._layout.basis, picture[0], 1),
            ToneMapper(DisplaySettings(), "linear"),
        )
        ((encoded,),) = self._run(self._encode, images, gain=display.gains[:1], curve=display.curve)
        ((highlights,),), ((sample, _),) = (self._run(x, images) for x in (self._highlights, self._sample))
        pairs = (
            (encoded[0] / 255, display.encode(frames) / 255),
            (highlights[0, 0], frames.max(axis=0)),
            (sample[0], frames[:, ::7, ::7]),
        )
        if not all(np.allclose(own, right, rtol=0, atol=2 / 255) for own, right in pairs):
            raise providers.ProviderError("its 8-bit frames differ from the host's")
