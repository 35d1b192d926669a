"""The fused kernels against PyTorch's own operators, which double precision selects."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from subframes.export.network.aligned_stages import alignment_loss
from subframes.export.network.alignment import Alignment, motion_statistics, statistics_kernels
from subframes.export.network.layers import Conv
from subframes.export.network.motion import MotionEstimator
from subframes.export.network.smoothing import blur_kernels, smoothing_change
from subframes.imaging.solvers.net.settings import PRESETS

blocks, few = st.integers(1, 5), settings(max_examples=10, deadline=None)


def warp(frames, flow):
    return Alignment(flow).warp(frames) - 2 * Alignment(flow).warp(frames, back=True)


def filter_along_motion(frames, ahead, flow, weights):
    return Alignment(flow).filter(frames, ahead, weights)


def smooth(frames, ahead, gates):
    return smoothing_change(frames, ahead, gates, blur_kernels().to(frames.dtype))


def assert_same_values_and_gradients(function, *inputs):
    results = []
    for dtype in (torch.float32, torch.float64):
        given_inputs = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        out = function(*given_inputs)
        weights = torch.arange(out.numel(), dtype=torch.float64).sin().reshape(out.shape)
        results.append([out, *torch.autograd.grad((out * weights).sum(), given_inputs)])
    for fused, exact in zip(*results, strict=True):
        assert torch.allclose(fused.double(), exact, atol=1e-4 * max(1, float(exact.detach().abs().max())))


@few
@given(st.integers(2, 9), blocks, blocks, st.sampled_from([0.5, 4, 100]))
def test_warps_filters_and_statistics(subframes, rows, columns, reach):
    torch.manual_seed(rows)
    frames, ahead = torch.rand(2, 2, subframes, 4 * rows, 4 * columns)
    flow, weights = (
        reach * torch.randn(2, 2 * subframes, rows, columns),
        torch.rand(2, subframes**2, rows, columns),
    )
    assert_same_values_and_gradients(warp, frames, flow)
    assert_same_values_and_gradients(filter_along_motion, frames, ahead, flow, weights)
    assert_same_values_and_gradients(lambda x, *rest: filter_along_motion(x, x, *rest), frames, flow, weights)
    kernels = statistics_kernels(subframes)
    exact = motion_statistics(frames.double(), kernels.double())
    assert torch.allclose(motion_statistics(frames, kernels).double(), exact, atol=0.01)


@few
@given(st.integers(2, 9), blocks, blocks)
def test_smoothing_within_frames(subframes, rows, columns):
    torch.manual_seed(rows)
    frames, ahead = torch.rand(2, 2, subframes, 4 * rows, 4 * columns)
    gates, even = torch.rand(2, 4, rows, columns), torch.full_like(frames, 0.7)
    assert_same_values_and_gradients(smooth, frames, ahead, gates)
    assert smooth(even, even, gates).abs().max() < 1e-6


@pytest.mark.parametrize("shift", [float("nan"), float("inf"), -1e30])
def test_a_wild_flow_reads_nothing_outside_the_frames(shift):
    warped = warp(torch.ones(1, 2, 8, 8), torch.full((1, 4, 2, 2), shift))
    assert torch.all(warped.isnan() | (warped == -1))


@few
@given(st.integers(1, 23), st.integers(1, 23), st.sampled_from([16, 48]))
def test_winograd_is_a_convolution(height, width, outputs):
    torch.manual_seed(height)
    layer = Conv(32, outputs, 3, gain=1)

    def convolve(planes, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, planes)

    assert_same_values_and_gradients(
        convolve, torch.randn(2, 32, height, width), layer.weight.data, torch.randn(outputs)
    )


@torch.no_grad()
def test_even_an_untrained_estimate_follows_a_pan():
    rows, columns = torch.arange(48.0)[:, None], torch.arange(48.0)
    time = torch.arange(8.0)[:, None, None] - 3.5
    frames = (0.5 + 0.2 * ((columns - 0.5 * time) / 3).sin() + 0.2 * ((rows + 0.3 * time) / 2).sin())[None]
    flow = MotionEstimator(PRESETS["fast"], True)(motion_statistics(frames, statistics_kernels(8)), None).flow
    assert flow[0, [7, 15], 5, 5].tolist() == pytest.approx([0.5 * 3.5, -0.3 * 3.5], rel=0.2)
    assert alignment_loss([flow], frames) < alignment_loss([0 * flow], frames) - 2
