import pytest

from tests.cuda.harness import CpuTarget, GpuTarget
from trt_converters._cuda import device, emulator


@pytest.fixture(scope="session")
def cpu():
    if reason := emulator.unavailable_reason():
        pytest.skip(reason)
    return CpuTarget()


@pytest.fixture(scope="session")
def gpu():
    if reason := device.unavailable_reason():
        pytest.skip(reason)
    return GpuTarget()


@pytest.fixture(scope="session", params=["on_cpu", "on_gpu"])
def target(request):
    return request.getfixturevalue(request.param.removeprefix("on_"))
