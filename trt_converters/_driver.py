"""The NVIDIA driver: whether it is usable, and which GPUs it offers. Nothing here makes a context."""

import functools
import importlib
from types import ModuleType
from typing import Any, NamedTuple

from ._errors import ExecutionError

_FIRST_DRIVER = {12: 525, 13: 580}  # the release that each major version of CUDA needs


class Gpu(NamedTuple):
    name: str
    capability: int  # 90 is compute capability 9.0

    def __str__(self) -> str:
        return f"{self.name} (sm_{self.capability})"


@functools.cache
def driver() -> ModuleType:
    return importlib.import_module("cuda.bindings.driver")


def failure(name: str, status: Any) -> ExecutionError:
    return ExecutionError(f"{name} failed with {status.name}.")


def call(name: str, *arguments: Any) -> Any:
    """Call the driver, and return its result if it has one."""
    status, *results = getattr(driver(), name)(*arguments)
    if status:
        raise failure(name, status)
    return results[0] if results else None


@functools.cache
def missing_gpu() -> str | None:
    """Why the driver offers no GPU, or None if it offers one."""
    try:
        (status,) = driver().cuInit(0)
    except ImportError as error:
        return f"cuda-bindings cannot be imported ({error}); run `pip install cuda-bindings`"
    except (RuntimeError, OSError):
        return "no NVIDIA driver is installed (libcuda cannot be loaded)"
    if status:
        return f"the NVIDIA driver offers no GPU (cuInit returned {status.name})"
    return None


@functools.cache
def driver_problem() -> str | None:
    """Why this package cannot use a GPU, or None if it can."""
    return missing_gpu() or outdated_driver("cuda-bindings", bindings_major())


def bindings_major() -> int:
    """The major version of CUDA that cuda-bindings is for. It loads the NVRTC of the same one."""
    return driver().CUDA_VERSION // 1000


def driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports."""
    version = call("cuDriverGetVersion")
    return version // 1000, version % 1000 // 10


def outdated_driver(package: str, cuda_major: int) -> str | None:
    """What to do, if the driver is too old for a package that was built for this CUDA."""
    major, minor = driver_version()
    if major >= cuda_major:
        return None
    release = (
        f"release {_FIRST_DRIVER[cuda_major]} or later" if cuda_major in _FIRST_DRIVER else "a newer one"
    )
    other_way = ", or install for CUDA 12 (`pip install ./cu12` in a new environment)" if major == 12 else ""
    return (
        f"the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and {package} is for CUDA "
        f"{cuda_major}; update the driver to {release}{other_way}"
    )


def gpus() -> list[Gpu]:
    """By ordinal. Empty without a driver."""
    return [] if missing_gpu() else [_describe(ordinal) for ordinal in range(call("cuDeviceGetCount"))]


def _describe(ordinal: int) -> Gpu:
    handle, attributes = call("cuDeviceGet", ordinal), driver().CUdevice_attribute
    major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle)
    minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle)
    name = call("cuDeviceGetName", 256, handle).partition(b"\0")[0].decode()
    return Gpu(name, 10 * major + minor)
