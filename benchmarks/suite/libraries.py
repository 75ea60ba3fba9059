"""PyTorch, CuPy and pycuda behind one interface: their arrays over our memory, their streams, their ops.

In a dry run PyTorch works on the CPU, and numpy takes the place of CuPy, whose functions it shares.
"""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from trt_converters._cuda import arrays, device
from trt_converters._dtypes import UINT8, as_dtype

from . import machine as machines
from .machine import Buffer, Host
from .tasks import Options, Skip


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Skip(f"{module} cannot be imported ({error})") from error


class Library:
    """The peers add `range`, `row_peaks`, `cast`, `round`, `clip`, `pad` and `linspace`, for workloads."""

    version: str

    def __init__(self, machine: Host) -> None:
        self.machine = machine

    def wrap(self, buffer: Buffer) -> Any:
        raise NotImplementedError

    def unwrap(self, array: Any) -> Buffer:
        raise NotImplementedError

    def new_stream(self) -> Any:
        raise NotImplementedError

    def launching(self) -> contextlib.AbstractContextManager[None]:
        """Within it, our kernels take this library's arrays."""
        return contextlib.nullcontext()

    def release(self) -> None:
        """Return cached memory to the driver."""

    def _bytes(self, buffer: Buffer) -> Any:
        return buffer if self.machine.real else buffer.window(0, (buffer.nbytes,), UINT8).on_host()

    def _buffer(self, address: int, array: Any, dtype: Any) -> Buffer:
        buffer = Buffer(address, tuple(array.shape), as_dtype(dtype), self.machine.place, array)
        return buffer if self.machine.real else self.machine.upload(buffer.on_host())


class Torch(Library):
    def __init__(self, machine: Host) -> None:
        super().__init__(machine)
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # a pool costs more than a few kernels
        self.torch = require("torch")
        self.version, self.device = self.torch.__version__, "cuda:0" if machine.real else "cpu"
        if machine.real and not self.torch.cuda.is_available():
            raise Skip(f"torch {self.version} sees no GPU")

    def wrap(self, buffer: Buffer) -> Any:
        raw = self.torch.as_tensor(self._bytes(buffer), device=self.device)
        return raw.view(getattr(self.torch, buffer.dtype.name)).reshape(buffer.shape).detach()

    def unwrap(self, array: Any) -> Buffer:
        array = array.contiguous()
        return self._buffer(array.data_ptr(), array, str(array.dtype).removeprefix("torch."))

    def new_stream(self) -> Any:
        return self.torch.cuda.Stream() if self.machine.real else 0

    def launching(self) -> contextlib.AbstractContextManager[None]:
        if not self.machine.real:
            raise Skip("the kernels take PyTorch's tensors only on a GPU")
        return super().launching()

    def release(self) -> None:
        self.torch.cuda.empty_cache()

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self.torch.compiler.reset()  # or it would fall back to eager after eight shapes
        return self.torch.compile(function, fullgraph=True, dynamic=False)

    def range(self, x: Any) -> tuple[Any, Any]:
        low, high = self.torch.aminmax(x)
        return low.float(), high.float()

    def row_peaks(self, x: Any) -> Any:
        return self.torch.linalg.vector_norm(x, float("inf"), dim=-1, keepdim=True).float()

    def cast(self, x: Any, dtype: str) -> Any:
        return x.to(getattr(self.torch, dtype))

    def round(self, x: Any) -> Any:
        return x.round()

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        return x.clamp(low, high)

    def pad(self, x: Any, widths: Any, mode: str) -> Any:
        return self.torch.nn.functional.pad(x, (*widths[2], *widths[1]), mode)

    def linspace(self, start: float, stop: float, num: int, dtype: str) -> Any:
        return self.torch.linspace(start, stop, num, dtype=getattr(self.torch, dtype), device=self.device)


class Cupy(Library):
    def __init__(self, machine: Host) -> None:
        super().__init__(machine)
        self.xp = require("cupy") if machine.real else np
        self.version = self.xp.__version__ if machine.real else f"numpy {np.__version__} in its place"

    def wrap(self, buffer: Buffer) -> Any:
        return self.xp.asarray(self._bytes(buffer)).view(buffer.dtype).reshape(buffer.shape)

    def unwrap(self, array: Any) -> Buffer:
        array = self.xp.asarray(array, order="C")
        return self._buffer(array.data.ptr if self.machine.real else array.ctypes.data, array, array.dtype)

    def new_stream(self) -> Any:
        return self.xp.cuda.Stream(non_blocking=True) if self.machine.real else 0

    def launching(self) -> contextlib.AbstractContextManager[None]:
        return super().launching() if self.machine.real else arrays.on_cpu()

    def release(self) -> None:
        if self.machine.real:
            self.xp.get_default_memory_pool().free_all_blocks()

    def range(self, x: Any) -> tuple[Any, Any]:
        return self.cast(x.min(), "float32"), self.cast(x.max(), "float32")

    def row_peaks(self, x: Any) -> Any:
        return self.cast(self.xp.abs(x).max(axis=-1, keepdims=True), "float32")

    def cast(self, x: Any, dtype: str) -> Any:
        return x.astype(dtype, copy=False)

    def round(self, x: Any) -> Any:
        return self.xp.rint(x)

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        return x.clip(low, high)

    def pad(self, x: Any, widths: Any, mode: str) -> Any:
        return self.xp.pad(x, widths, mode)

    def linspace(self, start: float, stop: float, num: int, dtype: str) -> Any:
        return self.xp.linspace(start, stop, num, dtype=dtype)


class Pycuda(Library):
    def __init__(self, machine: Host) -> None:
        super().__init__(machine)
        if not isinstance(machine, machines.Gpu):
            raise Skip("pycuda has no CPU build")
        self.driver, self.gpuarray = device.pycuda(), require("pycuda.gpuarray")
        self.version = require("pycuda").VERSION_TEXT

    def wrap(self, buffer: Buffer) -> Any:
        return self.gpuarray.GPUArray(buffer.shape, buffer.dtype, gpudata=buffer.address, base=buffer)

    def unwrap(self, array: Any) -> Buffer:
        return self._buffer(int(array.gpudata), array, array.dtype)

    def new_stream(self) -> Any:
        with device.get(0).current_in_pycuda():
            return self.driver.Stream()


LIBRARIES = {"pycuda": Pycuda, "torch": Torch, "cupy": Cupy}


@functools.cache
def _make(name: str, machine: Host) -> Any:
    return LIBRARIES[name](machine)


def get(options: Options, name: str) -> Any:
    return _make(name, machines.get(options))
