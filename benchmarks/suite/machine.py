"""Memory, copies and events: on a GPU through cuda-bindings alone, or on the CPU for a dry run."""

import ctypes
import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trt_converters._cuda import arrays, device, emulator
from trt_converters._cuda.device import call
from trt_converters._driver import failure
from trt_converters._dtypes import Array, DType

from .tasks import Options, Row, Skip

POISON = 0xA5
ALIGNMENT = 256
_VENDORS_WORDS = ("NVIDIA", "Tesla", "Quadro", "GeForce", "GRID", "Orin")


@dataclass(frozen=True)
class Buffer:
    """An array in a machine's memory, which the kernels take like any device array."""

    address: int
    shape: tuple[int, ...]
    dtype: DType
    place: Any
    owner: Any = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def window(self, offset: int, shape: tuple[int, ...], dtype: DType) -> "Buffer":
        return replace(self, address=self.address + offset, shape=shape, dtype=dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """As bytes: the protocol has no name for bfloat16 or fp8."""
        data = (self.address, False)
        return {"shape": (self.nbytes,), "strides": None, "typestr": "|u1", "data": data, "version": 3}

    def on_host(self) -> Array:
        """The same memory as a numpy array. Only a dry run's buffers have one."""
        raw = np.frombuffer((ctypes.c_char * self.nbytes).from_address(self.address), np.uint8)
        return raw.view(self.dtype).reshape(self.shape)


class _Buffers(arrays.Library):
    def view(self, array: Buffer) -> arrays.View:
        return array.address, (array.shape, array.dtype, array.place)

    def current_stream(self, array: Buffer, place: Any) -> int:
        return 0


arrays.LIBRARIES[Buffer] = _Buffers()


class Host:
    """The CPU in a GPU's place. Kernels run in their CPU build, and every call has ended when it returns."""

    place: Any = emulator.Cpu()
    l2_bytes = 2**12
    real = False

    def describe(self) -> Row:
        if reason := emulator.unavailable_reason():
            raise Skip(reason)
        return {"device": "none: the kernels' CPU build"}

    def allocate(self, nbytes: int) -> Buffer:
        raw = np.empty(nbytes + ALIGNMENT, np.uint8)
        return Buffer(raw.ctypes.data + -raw.ctypes.data % ALIGNMENT, (nbytes,), raw.dtype, self.place, raw)

    def write(self, address: int, array: Array) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def read(self, address: int, array: Array) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, nbytes: int, stream: int = 0) -> None:
        ctypes.memmove(target, source, nbytes)

    def poison(self, buffer: Buffer) -> None:
        ctypes.memset(buffer.address, POISON, buffer.nbytes)

    def synchronize(self) -> None:
        pass

    def new_stream(self) -> int:
        return 0

    def record(self, stream: int) -> Any:
        return time.perf_counter()

    def has_passed(self, event: Any) -> bool:
        return True

    def seconds_between(self, start: Any, end: Any) -> float:
        return end - start

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Buffer:
        buffer = self.allocate(math.prod(shape) * dtype.itemsize).window(0, shape, dtype)
        self.poison(buffer)
        return buffer

    def upload(self, array: Array, skew: int = 0) -> Buffer:
        """A copy that starts `skew` elements past an aligned address."""
        offset = skew * array.itemsize
        buffer = self.allocate(offset + array.nbytes).window(offset, array.shape, array.dtype)
        self.write(buffer.address, np.ascontiguousarray(array))
        return buffer

    def download(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype)
        self.synchronize()
        self.read(buffer.address, array)
        return array


class _Allocation:
    def __init__(self, nbytes: int) -> None:
        self.address = 0
        status, address = device.driver().cuMemAlloc(max(nbytes, 1))
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise Skip(f"the GPU has no room for another {nbytes / 2**20:.0f} MB")
        if status:
            raise failure("cuMemAlloc", status)
        self.address = int(address)

    def __del__(self) -> None:
        if self.address:
            device.driver().cuMemFree(self.address)


class Gpu(Host):
    def __init__(self) -> None:
        self._device = device.get(0)
        call("cuCtxPushCurrent", self._device.context)  # for the life of the process
        self.place, self._handle = 0, call("cuDeviceGet", 0)
        self.name = call("cuDeviceGetName", 256, self._handle).partition(b"\0")[0].decode().strip()
        self.real = any(word in self.name for word in _VENDORS_WORDS)
        cache = device.driver().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
        if self.real:
            self.l2_bytes = call("cuDeviceGetAttribute", cache, self._handle)

    def describe(self) -> Row:
        return {
            "device": self.name,
            "arch": self._device.arch,
            "multiprocessors": self._device.multiprocessors,
            "l2_bytes": self.l2_bytes,
            "free_bytes": call("cuMemGetInfo"),
            "driver": call("cuDriverGetVersion"),
        }

    def allocate(self, nbytes: int) -> Buffer:
        allocation = _Allocation(nbytes)
        return Buffer(allocation.address, (nbytes,), np.dtype(np.uint8), self.place, allocation)

    def write(self, address: int, array: Array) -> None:
        if array.nbytes:
            call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)
            self.synchronize()  # from pageable memory it may return early, and not every stream waits for it

    def read(self, address: int, array: Array) -> None:
        if array.nbytes:
            call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, nbytes: int, stream: int = 0) -> None:
        call("cuMemcpyDtoDAsync", target, source, nbytes, stream)

    def poison(self, buffer: Buffer) -> None:
        if buffer.nbytes:
            call("cuMemsetD8", buffer.address, POISON, buffer.nbytes)
            self.synchronize()

    def synchronize(self) -> None:
        call("cuCtxSynchronize")

    def new_stream(self) -> int:
        return int(call("cuStreamCreate", 0))

    def record(self, stream: int) -> Any:
        event = call("cuEventCreate", 0)
        call("cuEventRecord", event, stream)
        return event

    def has_passed(self, event: Any) -> bool:
        return not device.driver().cuEventQuery(event)[0]

    def seconds_between(self, start: Any, end: Any) -> float:
        """Waits for the events, and uses them up."""
        call("cuEventSynchronize", end)
        milliseconds = call("cuEventElapsedTime", start, end)
        call("cuEventDestroy", start)
        call("cuEventDestroy", end)
        return milliseconds / 1000


_machines: dict[bool, Host] = {}


def get(options: Options) -> Host:
    """A dry run uses a driver only if that is a stand-in, and any other run only if it is not."""
    if options.dry_run not in _machines:
        problem = device.driver_problem()
        if problem and not options.dry_run:
            raise Skip(problem)
        machine = Host() if problem else Gpu()
        if options.dry_run and machine.real:
            machine = Host()
        if isinstance(machine, Gpu) and not (machine.real or options.dry_run):
            raise Skip(f"the driver's device, {machine.name!r}, is not an NVIDIA GPU; use --dry-run")
        _machines[options.dry_run] = machine
    return _machines[options.dry_run]


def still_works() -> bool:
    """After a fault in a kernel, every later CUDA call in the process fails."""
    try:
        for machine in _machines.values():
            machine.synchronize()
    except RuntimeError:
        return False
    return True
