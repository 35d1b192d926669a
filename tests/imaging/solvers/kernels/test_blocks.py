import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.fft import dctn

from subframes.imaging.solvers.kernels.blocks import (
    block_dct,
    get,
    inverse_block_dct,
    product,
    put,
    transpose,
)


@numba.njit
def transform(blocks, results):
    put(results, 0, block_dct(get(blocks, 0)))
    put(results, 1, inverse_block_dct(get(results, 0)))
    put(results, 2, transpose(get(blocks, 0)))
    put(results, 3, product(blocks, 1, get(blocks, 0)))


@given(st.integers(0, 999))
def test_the_transforms_are_numpys_and_scipys(seed):
    block, matrix = blocks = np.random.default_rng(seed).standard_normal((2, 8, 8), np.float32)
    transform(blocks, results := np.empty((4, 8, 8), np.float32))
    assert np.allclose(results, [dctn(block, norm="ortho").T, block, block.T, matrix @ block], atol=1e-5)
