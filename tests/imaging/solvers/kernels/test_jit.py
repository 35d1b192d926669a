import numba
import pytest

from subframes.imaging.jit import kernel


def doubled(value):
    return 2 * value


@pytest.mark.parametrize("damaged", ["*.nbi", "*.nbc"])
def test_a_cache_that_a_power_cut_emptied_is_made_again(tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert kernel(doubled)(2) == 4
    (path,) = tmp_path.rglob(damaged)
    path.write_bytes(b"")
    assert kernel(doubled)(3) == 6
    assert (mended := kernel(doubled))(4) == 8 and mended.stats.cache_hits
