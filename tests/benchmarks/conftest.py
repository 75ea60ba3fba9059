import pytest

from trt_converters._cuda import emulator


@pytest.fixture(autouse=True)
def compiler():
    if reason := emulator.unavailable_reason():
        pytest.skip(reason)
