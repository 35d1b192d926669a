"""Against a small C library that answers as NVIDIA's driver does."""

import shutil
import subprocess
import threading

import pytest
from helpers import wait_for

from subframes.imaging.solvers.net import providers
from subframes.imaging.solvers.net.gpu import driver, late
from subframes.imaging.solvers.settings import SolverSettings

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="no compiler")

SOURCE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static int first_answer = -1;
int cuInit(int flags) {
    if (first_answer < 0) first_answer = atoi(getenv("CUDA_ANSWER"));
    if (first_answer == 11) abort();
    if (first_answer) { printf("NvRmMemInitNvmap failed"); fflush(stdout); }
    return first_answer;
}
int cuDriverGetVersion(int *version) { *version = 12060; return 0; }
int cuDeviceGet(int *device, int number) { return 0; }
int cuDeviceGetName(char *name, int length, int device) { strcpy(name, "Orin"); return 0; }
int cuGetErrorName(int code, const char **text) { *text = "CUDA_ERROR_NOT_SUPPORTED"; return 0; }
int cuGetErrorString(int code, const char **text) { *text = "operation not supported"; return 0; }
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "libcuda.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", path, "-"], input=SOURCE.encode(), check=True)
    return str(path)


@pytest.fixture
def answer(library, monkeypatch):
    monkeypatch.setattr(driver, "_LIBRARY", library)
    monkeypatch.setattr(late, "_POLL_SECONDS", 0.01)
    driver.find_gpu.cache_clear()
    yield lambda code: monkeypatch.setenv("CUDA_ANSWER", str(code))
    driver.find_gpu.cache_clear()


def test_cudas_own_reason_is_given_and_a_failure_does_not_stick(answer, monkeypatch):
    monkeypatch.setattr(providers.onnx_runtime(), "get_available_providers", providers.PROVIDERS.values)
    answer(801)
    with pytest.raises(providers.GpuMissingError, match=r"801 \(CUDA_ERROR_NOT_SUPPORTED: oper.*`render`"):
        providers.check_provider("cuda")
    answer(11)
    with pytest.raises(driver.NoGpuError, match="crashed"):
        driver.find_gpu()
    answer(0)
    assert driver.find_gpu() == ("Orin", 12060)


def test_a_late_gpu_is_taken_up_once(answer):
    answer(100)
    waiting = late.LateGpu(SolverSettings(), lambda: f"a solver on {driver.first_gpu_name()}")
    assert waiting.take() is None
    answer(0)
    assert wait_for(waiting.take) == "a solver on Orin" and waiting.take() is None


@pytest.mark.parametrize(
    ("code", "settings"), [(0, {}), (100, {"provider": "cpu"}), (100, {"method": "bayes"})]
)
def test_nothing_waits_for_a_gpu_that_is_there_or_not_wanted(answer, code, settings):
    answer(code)
    before = set(threading.enumerate())
    late.LateGpu(SolverSettings(**settings), dict)
    assert set(threading.enumerate()) <= before
