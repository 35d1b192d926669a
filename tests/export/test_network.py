import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from subframes import make_mask
from subframes.export.network.layers import FakeQuantize, calibrate_ranges
from subframes.export.network.layout import depth_to_space, space_to_depth
from subframes.export.network.learned_mask import LearnedMask
from subframes.export.network.unrolled import UnrolledNetwork
from subframes.export.training.muon import orthogonalise
from subframes.imaging.solvers.net.interpolation import knot_basis, knot_mask
from subframes.imaging.solvers.net.settings import PRESETS


def random_network(preset, **changes):
    torch.manual_seed(0)
    network = UnrolledNetwork(PRESETS[preset].model_copy(update={"width": 8, "lower_width": 8, **changes}))
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network


def example(mask=None):
    mask = torch.tensor(make_mask((8, 12, 16)) if mask is None else mask, dtype=torch.float32)[None]
    return (mask * torch.rand(mask.shape)).sum(1), mask, torch.tensor([1e4])


@pytest.mark.parametrize("m", [0, 1, 2, 3])
@torch.no_grad()
def test_paper_is_algorithm_1(m):
    network = random_network("paper", stages=5, history=m)
    y, mask, ceiling = example()

    def denoise(i, x):
        for block in network.denoisers[i - 1].blocks:
            assert sum(isinstance(layer, torch.nn.Conv2d) for layer in block) == 5
            x = x + block(x)
        return x

    x, d = mask * y, [0]
    for i in range(1, 6):
        alpha, beta = network.steps[i - 1].alpha[:, None, None], network.steps[i - 1].beta
        v = denoise(i, x)
        z = x - sum(network.anderson[i - 1, j - 1] * d[i - j] for j in range(1, min(m, i) + 1))
        stepped = (1 - beta) * z - alpha * mask * (mask * z).sum(1) + alpha * mask * y + beta * v
        d.append(stepped - x)
        x = stepped
    assert torch.allclose(network(y, mask, ceiling), x, atol=1e-4)


@pytest.mark.parametrize("denoiser", ["paper", "unet"])
@pytest.mark.parametrize("data_step", ["gradient", "projection"])
def test_every_combination_can_learn(denoiser, data_step):
    network = random_network("fast", denoiser=denoiser, data_step=data_step, stages=3)
    network(*example()).square().mean().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in network.parameters())


@pytest.mark.parametrize("leak", [0, 0.5])
@torch.no_grad()
def test_the_projection_fits_the_measurement(leak):
    y, mask, ceiling = example(leak + (1 - leak) * make_mask((8, 12, 16)))
    frames = random_network("fast", denoiser="paper", stages=2)(y, mask, ceiling)
    assert torch.allclose((mask * frames).sum(1), y, atol=0.02)


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 4))
def test_cells(cell, rows, columns):
    pixels = torch.rand(2, rows * cell, columns * cell, 3)
    cells = space_to_depth(pixels, cell)
    assert torch.equal(cells[1, -1, 0], pixels[1, -cell:, :cell].flatten())
    assert torch.equal(depth_to_space(cells, cell), pixels)


@given(st.integers(2, 64), st.integers(0, 100))
def test_knots_see_the_same_measurement(subframes, seed):
    rng = np.random.default_rng(seed)
    basis, mask, knots = knot_basis(subframes, 8), rng.random((subframes, 3, 3)), rng.random((8, 3, 3))
    seen, gain = knot_mask(mask, basis)
    assert np.allclose((seen * knots).sum(0), gain * (mask * np.tensordot(basis, knots, 1)).sum(0))
    assert np.allclose(basis.sum(axis=1), 1) and seen.max() <= 1


@given(st.sampled_from([(8, 40), (40, 8)]), st.integers(0, 100))
def test_muon_evens_out_singular_values(shape, seed):
    matrices = (
        torch.randn(2, *shape, generator=torch.Generator().manual_seed(seed))
        * torch.tensor([1e-4, 10])[:, None, None]
    )
    singular = torch.linalg.svdvals(orthogonalise(matrices))
    assert singular.min() > 0.6 and singular.max() < 1.25


@pytest.mark.parametrize("leak", [0, 0.2])
@torch.no_grad()
def test_the_projection_fits_both_buckets(leak):
    code = torch.tensor(make_mask((8, 12, 16), "tiled"), dtype=torch.float32)
    mask = leak + (1 - 2 * leak) * torch.stack([code, 1 - code])[None]
    y = (mask * torch.rand(code.shape)).sum(2)
    frames = random_network("fast", stages=2, denoiser="paper", buckets=2)(y, mask, torch.full((1, 2), 1e4))
    assert torch.allclose((mask * frames[:, None]).sum(2), y, atol=0.03)


@given(st.integers(0, 100))
def test_rounding_keeps_to_256_levels_with_zero_among_them(seed):
    values = torch.randn(5000, generator=torch.Generator().manual_seed(seed)) + seed / 50
    values[0], rounding = 0, FakeQuantize()
    calibrate_ranges(rounding, lambda: rounding(values))
    rounded = rounding(values.requires_grad_())
    assert len(rounded.detach().round(decimals=4).unique()) <= 300 and rounded[0] == 0
    assert (rounded - values).abs().median() < 0.02
    assert torch.autograd.grad(rounded.sum(), values)[0].mean() > 0.99


@given(st.integers(8, 40), st.integers(8, 40), st.floats(0, 0.99), st.floats(0, 0.99))
def test_windows_of_a_learned_mask_keep_its_grid(height, width, row, column):
    mask = LearnedMask(2, height, width)
    mask.own.data.zero_(), mask.shared.data.normal_()
    window = mask.windows(torch.tensor([[row, column]]), 48)[0]
    assert torch.equal(window, mask()[:, :8, :8].repeat(1, 6, 6))
