import os
import shutil
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from foreword.workers.devices.cpu import Cpu
from foreword.workers.devices.cuda import Cuda

# Tests run side by side, where PyTorch's threads would spin waiting for a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def emulated():
    """The CUDA device, running its own kernels' source on the CPU."""
    if not shutil.which("g++"):
        pytest.skip("running the CUDA source on a CPU needs g++")
    from tests.emulator import cupy

    return Cuda(cupy)


@pytest.fixture(scope="session", params=["cpu", "emulated"])
def device(request):
    return Cpu() if request.param == "cpu" else request.getfixturevalue("emulated")
