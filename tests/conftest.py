import numpy as np
import pytest
from hypothesis import settings

from subframes import make_mask
from subframes.logs import show_logs

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")
show_logs()


@pytest.fixture
def folder(tmp_path):
    """A working folder that holds an 8x32x48 `mask.npy`."""
    np.save(tmp_path / "mask.npy", make_mask((8, 32, 48)))
    return tmp_path
