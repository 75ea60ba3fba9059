"""The array libraries whose arrays the direct calls take. None is imported before its arrays are met."""

import contextlib
import contextvars
import functools
import importlib
import math
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from .._dtypes import DType, as_dtype
from .._errors import ConversionError, ExecutionError
from . import device
from .emulator import Cpu
from .program import Shape, Spec

# A GPU's ordinal, a Cpu, or None for an empty array that is nowhere.
Place: TypeAlias = Any
# The address, and (shape, the library's own dtype, place). The second is hashable, and keys the plans.
View: TypeAlias = tuple[int, tuple[Shape, Any, Place]]

_cpu: contextvars.ContextVar[Cpu | None] = contextvars.ContextVar("cpu", default=None)


@contextlib.contextmanager
def on_cpu(**options: Any) -> Iterator[None]:
    """Make the direct calls take numpy arrays, and run the kernels' CPU build. The options are `Cpu`'s."""
    token = _cpu.set(Cpu(**options))
    try:
        yield
    finally:
        _cpu.reset(token)


def _strided(remedy: str) -> ConversionError:
    return ConversionError(f"its strides are not those of a C-contiguous array. Use {remedy}")


def _on_host(remedy: str) -> ConversionError:
    return ConversionError(f"it is in host memory, and kernels take device arrays. Use {remedy}")


class Library:
    """Any object with `__cuda_array_interface__`. The subclasses are faster, and can allocate."""

    def view(self, array: Any) -> View:
        interface = array.__cuda_array_interface__
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        strides = interface.get("strides") or ()
        for axis, stride in enumerate(strides if math.prod(shape) else ()):
            if shape[axis] > 1 and stride != math.prod(shape[axis + 1 :]) * dtype.itemsize:
                raise _strided("a contiguous copy")
        address = interface["data"][0] or 0
        return address, (shape, dtype, device.ordinal_of(address) if math.prod(shape) else None)

    def dtype(self, own: Any) -> DType:
        if not own.isnative:
            raise ConversionError("its bytes are not in the machine's order")
        return as_dtype(own)

    def current_stream(self, array: Any, place: Place) -> Any:
        return array.__cuda_array_interface__.get("stream") or 0

    def empty(self, spec: Spec, place: Place, stream: Any) -> Any:
        """`stream` is a handle, or None for the library's current stream."""
        raise ConversionError("Results can be allocated only for pycuda, CuPy and PyTorch arrays. Pass out=.")


class Numpy(Library):
    def view(self, array: Any) -> View:
        cpu = _cpu.get()
        if cpu is None:
            raise _on_host("pycuda.gpuarray.to_gpu, cupy.asarray or torch.as_tensor(..., device='cuda')")
        if not array.flags.c_contiguous:
            raise _strided("np.ascontiguousarray")
        return array.ctypes.data, (array.shape, array.dtype, cpu)

    def current_stream(self, array: Any, place: Place) -> Any:
        return None

    def empty(self, spec: Spec, place: Place, stream: Any) -> Any:
        return np.empty(spec.dims, spec.dtype)


class Pycuda(Library):
    def view(self, array: Any) -> View:
        # A GPUArray does not know its GPU, and asking the driver costs as much as a launch, so it is noted.
        noted = array.__dict__.get("_trt_converters_view")
        if noted is not None and noted[0] is array.gpudata and noted[1][1][0] is array.shape:
            return noted[1]
        if not array.size:
            return 0, (array.shape, array.dtype, None)
        if not array.flags.c_contiguous:
            raise _strided("a contiguous copy")
        address = int(array.gpudata)
        view = address, (array.shape, array.dtype, device.ordinal_of(address))
        array._trt_converters_view = array.gpudata, view
        return view

    def current_stream(self, array: Any, place: Place) -> Any:
        return None

    def empty(self, spec: Spec, place: Place, stream: Any) -> Any:
        gpu, gpuarray = device.get(place), importlib.import_module("pycuda.gpuarray")
        with gpu.current():
            return gpuarray.empty(
                spec.dims, spec.dtype, allocator=functools.partial(_allocation_class(), gpu)
            )


@functools.cache
def _allocation_class() -> type:
    """pycuda frees its own allocations only on the thread that made their context, and else leaks them."""
    holder: Any = device.pycuda().PointerHolderBase

    class Allocation(holder):
        address = 0

        def __init__(self, gpu: device.Device, size: int) -> None:
            super().__init__()
            self.gpu = gpu
            with gpu.current():
                status, address = device.driver().cuMemAlloc(size)
            if status:
                raise ExecutionError(
                    f"Cannot allocate a result of {size} bytes: cuMemAlloc failed with {status.name}."
                )
            self.address = int(address)

        def get_pointer(self) -> int:
            return self.address

        __int__ = __index__ = get_pointer

        def free(self) -> None:
            address, self.address = self.address, 0
            if address:
                with self.gpu.current():
                    device.call("cuMemFree", address)

        def __del__(self) -> None:
            if not sys.is_finalizing():
                self.free()

    return Allocation


class Cupy(Library):
    def view(self, array: Any) -> View:
        if not array.flags.c_contiguous:
            raise _strided("cupy.ascontiguousarray")
        data = array.data
        return data.ptr, (array.shape, array.dtype, data.device_id if array.size else None)

    def current_stream(self, array: Any, place: Place) -> Any:
        return sys.modules["cupy"].cuda.get_current_stream(place).ptr

    def empty(self, spec: Spec, place: Place, stream: Any) -> Any:
        cupy = sys.modules["cupy"]
        # The pool hands out memory that is free in the order of the current stream, so that must be ours.
        ordered = contextlib.nullcontext() if stream is None else cupy.cuda.ExternalStream(stream)
        with cupy.cuda.Device(place), ordered:
            return cupy.empty(spec.dims, spec.dtype)


class Torch(Library):
    def view(self, array: Any) -> View:
        if not array.is_cuda:
            raise _on_host(".cuda()")
        if not array.is_contiguous():
            raise _strided(".contiguous()")
        return array.data_ptr(), (array.shape, array.dtype, array.get_device())

    def dtype(self, own: Any) -> DType:
        return as_dtype(str(own).removeprefix("torch."))

    def current_stream(self, array: Any, place: Place) -> Any:
        torch = sys.modules["torch"]
        try:
            return torch._C._cuda_getCurrentRawStream(place)  # the public way takes several microseconds
        except AttributeError:
            return torch.cuda.current_stream(place).cuda_stream

    def empty(self, spec: Spec, place: Place, stream: Any) -> Any:
        torch = sys.modules["torch"]
        options = {"dtype": getattr(torch, spec.dtype.name), "device": torch.device("cuda", place)}
        if stream is None:
            return torch.empty(spec.dims, **options)
        # As in CuPy. ExternalStream refuses the handle of the default stream.
        own = torch.cuda.ExternalStream(stream, place) if stream else torch.cuda.default_stream(place)
        with torch.cuda.stream(own):
            return torch.empty(spec.dims, **options)


NUMPY, PYCUDA = Numpy(), Pycuda()
_BY_BASE = {
    "numpy.ndarray": NUMPY,
    "pycuda.GPUArray": PYCUDA,
    "cupy.ndarray": Cupy(),
    "torch.Tensor": Torch(),
}
# None stands for a number. The direct calls read this table first, and `library_of` fills it.
LIBRARIES: dict[type, Library | None] = {}


def library_of(operand: Any) -> Library | None:
    kind = type(operand)
    names = (f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in kind.__mro__)
    library = next((_BY_BASE[name] for name in names if name in _BY_BASE), None)
    if library is None and not isinstance(operand, int | float | np.generic):
        if not hasattr(operand, "__cuda_array_interface__"):
            raise ConversionError(f"a {kind.__name__} is neither a device array nor a number")
        library = Library()
    LIBRARIES[kind] = library
    return library


def default_home() -> tuple[Library, Place]:
    """Where a result goes when no argument is an array."""
    cpu = _cpu.get()
    return (PYCUDA, device.get().ordinal) if cpu is None else (NUMPY, cpu)


def is_pycuda_stream(stream: Any) -> bool:
    module = sys.modules.get("pycuda.driver")
    return module is not None and isinstance(stream, module.Stream)


def stream_handle(stream: Any) -> int:
    if type(stream) is int and 0 <= stream < 2**64:
        return stream
    for name in ("cuda_stream", "ptr", "handle"):
        if (handle := getattr(stream, name, None)) is not None:
            return int(handle)
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        return int((protocol() if callable(protocol) else protocol)[1])
    if type(stream).__name__ in ("CUstream", "cudaStream_t"):
        return int(stream)
    raise ConversionError(f"{stream!r} is not a stream of pycuda, CuPy or PyTorch, nor a stream's handle.")
